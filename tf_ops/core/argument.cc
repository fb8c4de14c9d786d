#include "tf_ops/core/argument.h"

#include <algorithm>
#include <map>

#include "tf_ops/core/base.h"

namespace diffops {
namespace {

Operand MakeOperand(const std::string& schema, std::string_view axes, std::string_view label) {
  const std::string name = schema.substr(0, schema.find(':'));
  return {name, label.empty() ? name : std::string(label), Axes(axes)};
}

}  // namespace

Axes::Axes(std::string_view text) {
  if (text[0] != '[') {
    like = text.substr(text.find(' ') + 1);
    return;
  }
  std::istringstream list{std::string(text.substr(1, text.size() - 2))};
  for (std::string name; std::getline(list >> std::ws, name, ',');) names.push_back(name);
  const std::map<std::string, Batch> marks = {{"B", Batch::kEqual},
                                              {"B?", Batch::kBroadcast},
                                              {"B!", Batch::kFull},
                                              {"...", Batch::kLeading}};
  if (names.empty() || !marks.count(names[0])) return;
  batch = marks.at(names[0]);
  names.erase(names.begin());
}

bool Axes::IsOpen() const {
  return std::any_of(names.begin(), names.end(),
                     [](const auto& name) { return name.back() == '.'; });
}

Argument::Argument(std::string schema, std::string_view axes, std::string_view label)
    : schema_(std::move(schema)), usual_(MakeOperand(schema_, axes, label)), other_(usual_) {
  const size_t start = schema_.find(' ') + 1, star = schema_.find(" * ");
  if (star != std::string::npos) length_attribute_ = schema_.substr(start, star - start);
}

Argument Argument::Or(bool (*condition)(const Attributes&), std::string_view axes,
                      std::string_view label) const {
  Argument result = *this;
  result.condition_ = condition;
  result.other_ = MakeOperand(schema_, axes, label);
  return result;
}

Argument Argument::Times(int length) const {
  Argument result = *this;
  result.length_ = length;
  return result;
}

Argument Argument::PaddedWith(int value) const {
  Argument result = *this;
  result.usual_.padding = result.other_.padding = value;
  return result;
}

Argument Argument::ForGradient() const {
  Argument result = *this;
  result.usual_.is_checked = result.other_.is_checked = false;
  return result;
}

void Argument::Expand(const Attributes& attributes, std::vector<const Operand*>& operands) const {
  const int64_t length = length_attribute_.empty() ? 1 : attributes.Int(length_attribute_);
  if (length != 0 && length != length_) {
    Refuse("`", usual_.name, "` must be a list of 0 or ", length_, " tensors, got ", length, ".");
  }
  operands.insert(operands.end(), length, condition_ && condition_(attributes) ? &other_ : &usual_);
}

}  // namespace diffops
