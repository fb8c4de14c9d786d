// Divides a slice's backward pass among the CPU's threads.
#pragma once

#include <cstdint>
#include <utility>

namespace diffops::sampling {

// A part has a share of the queries and of each level's pixels, since small levels get as many
// points as large ones.
struct SlicePart {
  int index = 0, count = 1;

  // Of `size` things, the first that is this part's, and the first after those.
  std::pair<int, int> Of(int64_t size) const {
    return {size * index / count, size * (index + 1) / count};
  }
};

}  // namespace diffops::sampling
