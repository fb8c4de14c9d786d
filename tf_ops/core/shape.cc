#include "tf_ops/core/shape.h"

#include <algorithm>
#include <string>

namespace diffops {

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

bool Agree(const Shape& a, const Shape& b) {
  const auto agree = [](int64_t x, int64_t y) { return x == y || x == kUnknown || y == kUnknown; };
  return !a.has_rank || !b.has_rank ||
         std::equal(a.sizes.begin(), a.sizes.end(), b.sizes.begin(), b.sizes.end(), agree);
}

}  // namespace diffops
