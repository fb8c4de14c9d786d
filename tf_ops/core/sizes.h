// Matches the shapes of a call against the axes that its op describes.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "tf_ops/core/argument.h"
#include "tf_ops/core/shape.h"

namespace diffops {

// Binds the names of axes to sizes, and throws InvalidArgument when two inputs disagree. Of two,
// the one that is matched later is blamed. Names are not copied, so they must be literals.
class Sizes {
 public:
  // Both must outlive it.
  Sizes(const std::vector<const Operand*>& inputs, const std::vector<Shape>& shapes);

  const Shape& input(int index) const { return shapes_[index]; }

  void Match(int input);
  // Matches those that have not been. Nothing may set the size of the batch afterwards.
  void MatchAll();

  // Binds a size that comes from an attribute or from arithmetic.
  void Bind(std::string_view name, int64_t size, std::string_view source);
  // Binds the axes that "..." stands for.
  void BindLeading(const Shape& leading, std::string_view source);

  void RequireAtMost(std::string_view name, int64_t limit, std::string_view meaning) const;

  // kUnknown if nothing has told.
  int64_t operator[](std::string_view name) const;

  Shape ShapeOf(const Axes& output) const;

 private:
  struct Binding {
    std::string_view name, source;
    int64_t size;
  };

  const Binding* Find(std::string_view name) const;
  void MatchBroadcastBatch(std::string_view label, const Shape& shape);
  Shape BatchAxes(Axes::Batch batch) const;

  const std::vector<const Operand*>& inputs_;
  const std::vector<Shape>& shapes_;
  std::vector<bool> is_matched_;
  std::vector<Binding> bindings_;
  Shape leading_ = Shape::Unknown();
  std::string_view leading_source_;
  bool has_batch_ = false, unknown_batch_ = false, unknown_rank_ = false;
};

}  // namespace diffops
