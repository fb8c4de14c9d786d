// A tensor's shape, which may be partly unknown.
#pragma once

#include <cstdint>
#include <ostream>
#include <vector>

namespace diffops {

constexpr int64_t kUnknown = -1;

struct Shape {
  std::vector<int64_t> sizes;
  bool has_rank = true;

  static Shape Unknown() { return {{}, false}; }
  int rank() const { return has_rank ? static_cast<int>(sizes.size()) : -1; }
  // Negative axes count from the end.
  int64_t operator[](int axis) const { return sizes[axis < 0 ? rank() + axis : axis]; }
  int64_t elements() const;
};

std::ostream& operator<<(std::ostream& out, const Shape& shape);

// Whether the two are the same in all that is known of both.
bool Agree(const Shape& a, const Shape& b);

}  // namespace diffops
