#include "tf_ops/core/attributes.h"

#include <charconv>

#include "tf_ops/core/base.h"

namespace diffops {
namespace {

// Removes and returns what comes before the first `separator`.
std::string_view Take(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + 1));
  return head;
}

template <class T>
T Parse(std::string_view text) {
  T value{};
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

}  // namespace

void Attributes::AddString(std::string_view name, std::string_view value) {
  text_.append(name).append("=").append(value).append(";");
}

void Attributes::AddInts(std::string_view name, const std::vector<int64_t>& values) {
  std::string list;
  for (const int64_t value : values) list += std::to_string(value) + ",";
  AddString(name, list);
}

void Attributes::AddFloat(std::string_view name, float value) {
  char digits[32];
  AddString(name, std::string(digits, std::to_chars(digits, std::end(digits), value).ptr));
}

std::string_view Attributes::String(std::string_view name) const {
  for (std::string_view rest = text_; !rest.empty();) {
    std::string_view entry = Take(rest, ';');
    if (Take(entry, '=') == name) return entry;
  }
  Refuse("The attribute `", name, "` is missing.");
}

std::vector<int64_t> Attributes::Ints(std::string_view name) const {
  std::vector<int64_t> values;
  for (std::string_view rest = String(name); !rest.empty();) {
    values.push_back(Parse<int64_t>(Take(rest, ',')));
  }
  return values;
}

double Attributes::Float(std::string_view name) const { return Parse<double>(String(name)); }

}  // namespace diffops
