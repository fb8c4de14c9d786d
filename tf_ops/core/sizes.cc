#include "tf_ops/core/sizes.h"

#include <cctype>
#include <string>

#include "tf_ops/core/base.h"

namespace diffops {
namespace {

using Batch = Axes::Batch;
constexpr std::string_view kBatch = "B";

bool Broadcasts(const Axes& axes) {
  return axes.batch == Batch::kBroadcast || axes.batch == Batch::kFull;
}

std::string Describe(const Axes& axes) {
  const auto after = [&](std::string text) {
    for (const std::string& name : axes.names) text += (text.empty() ? "" : ", ") + name;
    return "[" + text + "]";
  };
  if (Broadcasts(axes)) return after("B") + " or " + after("");
  return after(axes.batch == Batch::kEqual ? "B" : axes.batch == Batch::kLeading ? "..." : "");
}

}  // namespace

Sizes::Sizes(const std::vector<const Operand*>& inputs, const std::vector<Shape>& shapes)
    : inputs_(inputs), shapes_(shapes), is_matched_(inputs.size()) {
  if (inputs.size() != shapes.size()) {
    Refuse("The attributes call for ", inputs.size(), " inputs, got ", shapes.size(), ".");
  }
}

void Sizes::Match(int input) {
  const Operand& operand = *inputs_[input];
  const Axes& axes = operand.axes;
  const Shape& shape = shapes_[input];
  if (is_matched_[input] || !operand.is_checked) return;
  is_matched_[input] = true;
  if (axes.IsOpen()) return;
  if (!shape.has_rank) {
    if (Broadcasts(axes)) unknown_rank_ = unknown_batch_ = true;
    return;
  }
  const auto refuse = [&](const auto&... need) {
    Refuse("`", operand.label, "` must have shape ", Describe(axes), need..., ", got ", shape, ".");
  };
  const auto match = [&](std::string_view name, int64_t size) {
    if (size == kUnknown) return;
    if (std::isdigit(name[0])) {
      if (name != std::to_string(size)) refuse();
    } else if (const Binding* bound = Find(name); bound && bound->size != size) {
      refuse(" with ", name, " = ", bound->size, " (from `", bound->source, "`)");
    } else {
      Bind(name, size, operand.label);
    }
  };
  const int batch_rank = shape.rank() - static_cast<int>(axes.names.size());
  if (batch_rank < (axes.batch == Batch::kEqual)) refuse();
  if (axes.batch == Batch::kLeading) {
    const Shape leading = {{shape.sizes.begin(), shape.sizes.begin() + batch_rank}};
    if (!Agree(leading, leading_))
      refuse(" with ... = ", leading_, " (from `", leading_source_, "`)");
    BindLeading(leading, operand.label);
  } else if (batch_rank > (axes.batch != Batch::kNone)) {
    refuse();
  }
  if (axes.batch == Batch::kEqual) match(kBatch, shape[0]);
  for (size_t i = 0; i < axes.names.size(); ++i) match(axes.names[i], shape[batch_rank + i]);
  if (Broadcasts(axes) && batch_rank) MatchBroadcastBatch(operand.label, shape);
}

void Sizes::MatchBroadcastBatch(std::string_view label, const Shape& shape) {
  has_batch_ = true;
  unknown_batch_ |= shape[0] == kUnknown;
  if (shape[0] == kUnknown || shape[0] == 1) return;
  const Binding* batch = Find(kBatch);
  if (batch && batch->size != shape[0]) {
    Refuse("`", label, "` must have a batch size of 1 or ", batch->size, " (from `", batch->source,
           "`), got shape ", shape, ".");
  }
  Bind(kBatch, shape[0], label);
}

void Sizes::MatchAll() {
  for (size_t i = 0; i < inputs_.size(); ++i) Match(i);
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Operand& operand = *inputs_[i];
    if (operand.axes.batch != Batch::kFull || !operand.is_checked) continue;
    if (const Shape needed = ShapeOf(operand.axes); !Agree(shapes_[i], needed)) {
      Refuse("`", operand.label, "` must have shape ", needed, ", got ", shapes_[i], ".");
    }
  }
}

void Sizes::Bind(std::string_view name, int64_t size, std::string_view source) {
  if (size != kUnknown && !Find(name)) bindings_.push_back({name, source, size});
}

void Sizes::BindLeading(const Shape& leading, std::string_view source) {
  if (!leading_.has_rank) leading_ = leading, leading_source_ = source;
}

void Sizes::RequireAtMost(std::string_view name, int64_t limit, std::string_view meaning) const {
  if (const Binding* bound = Find(name); bound && bound->size > limit) {
    Refuse("`", bound->source, "` may have at most ", limit, " ", meaning, ", got ", bound->size,
           ".");
  }
}

int64_t Sizes::operator[](std::string_view name) const {
  if (std::isdigit(name[0])) return std::stoll(std::string(name));
  const Binding* bound = Find(name);
  return bound ? bound->size : kUnknown;
}

Shape Sizes::BatchAxes(Batch batch) const {
  if (batch == Batch::kNone) return {};
  if (batch == Batch::kLeading) return leading_;
  if (batch == Batch::kEqual || Find(kBatch)) return {{(*this)[kBatch]}};
  if (has_batch_) return {{unknown_batch_ ? kUnknown : 1}};
  return unknown_rank_ ? Shape::Unknown() : Shape{};
}

Shape Sizes::ShapeOf(const Axes& output) const {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i]->name == output.like) return shapes_[i];
  }
  Shape shape = BatchAxes(output.batch);
  if (!shape.has_rank) return shape;
  for (const std::string& name : output.names) shape.sizes.push_back((*this)[name]);
  return shape;
}

const Sizes::Binding* Sizes::Find(std::string_view name) const {
  for (const Binding& binding : bindings_) {
    if (binding.name == name) return &binding;
  }
  return nullptr;
}

}  // namespace diffops
