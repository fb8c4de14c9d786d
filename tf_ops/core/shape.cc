#include "tf_ops/core/shape.h"

#include <algorithm>
#include <cctype>
#include <string>

#include "tf_ops/core/base.h"

namespace diffops {
namespace {

constexpr std::string_view kBatch = "B";

std::string Describe(Sizes::Pattern pattern, bool broadcast) {
  std::string axes;
  for (const std::string_view name : pattern) axes += Concat(axes.empty() ? "" : ", ", name);
  return broadcast ? Concat("[B, ", axes, "] or [", axes, "]") : Concat("[", axes, "]");
}

}  // namespace

int64_t Shape::elements() const {
  uint64_t product = 1;  // Unsigned, as the sizes before a zero may overflow.
  for (const int64_t size : sizes) product *= size;
  return product;
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  if (!shape.has_rank) return out << "an unknown shape";
  out << "[";
  for (int axis = 0; axis < shape.rank(); ++axis) {
    out << (axis ? ", " : "") << (shape[axis] == kUnknown ? "None" : std::to_string(shape[axis]));
  }
  return out << "]";
}

void RequireShape(std::string_view argument, const Shape& shape, const Shape& needed) {
  const auto agree = [](int64_t a, int64_t b) { return a == b || a == kUnknown || b == kUnknown; };
  if (shape.has_rank && needed.has_rank &&
      !std::equal(shape.sizes.begin(), shape.sizes.end(), needed.sizes.begin(), needed.sizes.end(),
                  agree)) {
    Refuse("`", argument, "` must have shape ", needed, ", got ", shape, ".");
  }
}

void Sizes::Match(std::string_view argument, const Shape& shape, Pattern pattern) {
  if (shape.has_rank) MatchAxes(argument, shape, pattern, false);
}

void Sizes::MatchBroadcast(std::string_view argument, const Shape& shape, Pattern pattern) {
  if (!shape.has_rank) {
    unknown_rank_ = unknown_batch_ = true;
    return;
  }
  MatchAxes(argument, shape, pattern, true);
  if (shape.sizes.size() == pattern.size()) return;
  has_batch_ = true;
  unknown_batch_ |= shape[0] == kUnknown;
  if (shape[0] == kUnknown || shape[0] == 1) return;
  const Binding* batch = Find(kBatch);
  if (batch && batch->size != shape[0]) {
    Refuse("`", argument, "` must have a batch size of 1 or ", batch->size, " (from `",
           batch->source, "`), got shape ", shape, ".");
  }
  Bind(kBatch, shape[0], argument);
}

void Sizes::MatchAxes(std::string_view argument, const Shape& shape, Pattern pattern,
                      bool broadcast) {
  const auto refuse = [&](const auto&... need) {
    Refuse("`", argument, "` must have shape ", Describe(pattern, broadcast), need..., ", got ",
           shape, ".");
  };
  int axis = shape.rank() - static_cast<int>(pattern.size());
  if (axis != 0 && !(broadcast && axis == 1)) refuse();
  for (const std::string_view name : pattern) {
    const int64_t size = shape[axis++];
    if (size == kUnknown) continue;
    if (std::isdigit(name[0])) {
      if (name != std::to_string(size)) refuse();
    } else if (const Binding* bound = Find(name); bound && bound->size != size) {
      refuse(" with ", name, " = ", bound->size, " (from `", bound->source, "`)");
    } else {
      Bind(name, size, argument);
    }
  }
}

void Sizes::Bind(std::string_view name, int64_t size, std::string_view source) {
  if (size != kUnknown && !Find(name)) bindings_.push_back({name, source, size});
}

void Sizes::RequireAtMost(std::string_view name, int64_t limit, std::string_view meaning) const {
  if (const Binding* bound = Find(name); bound && bound->size > limit) {
    Refuse("`", bound->source, "` may have at most ", limit, " ", meaning, ", got ", bound->size,
           ".");
  }
}

int64_t Sizes::operator[](std::string_view name) const {
  const Binding* bound = Find(name);
  return bound ? bound->size : kUnknown;
}

Shape Sizes::Broadcast(std::vector<int64_t> sizes) const {
  if (!has_batch_) return unknown_rank_ ? Shape::Unknown() : Shape{std::move(sizes)};
  const Binding* batch = Find(kBatch);
  sizes.insert(sizes.begin(), batch ? batch->size : unknown_batch_ ? kUnknown : 1);
  return {std::move(sizes)};
}

const Sizes::Binding* Sizes::Find(std::string_view name) const {
  for (const Binding& binding : bindings_) {
    if (binding.name == name) return &binding;
  }
  return nullptr;
}

}  // namespace diffops
