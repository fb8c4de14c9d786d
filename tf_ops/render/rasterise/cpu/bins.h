// Lists of the faces that may touch each tile of an image, for the CPU, in memory of a fixed size.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tf_ops/core/device.h"
#include "tf_ops/render/common/scene.h"

namespace diffops::render::rasterise {

// A tile's depths and face ids fit the second-level cache.
constexpr int kTileWidth = 256, kTileHeight = 64;

// The bins of one run of an image's faces. Each tile has a linked list, and one more list, which
// every tile reads, takes the faces that would overflow the entries. So no face is ever dropped.
class Bins {
 public:
  struct Entry {
    PixelBox box;
    int32_t face, next;
  };

  Bins(int32_t* heads, Entry* entries, int tiles_across, int tiles)
      : heads_(heads), entries_(entries), tiles_across_(tiles_across), tiles_(tiles) {}

  // `spare` is the number of entries beyond one for each face to come.
  void Clear(int spare) {
    std::fill_n(heads_, tiles_ + 1, kEnd);
    spare_ = spare;
  }

  DIFFOPS_INLINE void Add(int face, PixelBox box) {
    const int left = box.left / kTileWidth, right = box.right / kTileWidth;
    const int top = box.top / kTileHeight, bottom = box.bottom / kTileHeight;
    const int extra = (right - left + 1) * (bottom - top + 1) - 1;
    if (extra > spare_) return Link(tiles_, face, box);
    spare_ -= extra;
    for (int y = top; y <= bottom; ++y) {
      for (int x = left; x <= right; ++x) Link(y * tiles_across_ + x, face, box);
    }
  }

  // In no particular order. The overflow list may bring faces that miss the tile.
  template <class Body>
  DIFFOPS_INLINE void ForEach(int tile, Body body) const {
    for (const int list : {tile, tiles_}) {
      for (int at = heads_[list]; at != kEnd; at = entries_[at].next) body(entries_[at]);
    }
  }

 private:
  static constexpr int32_t kEnd = -1;

  DIFFOPS_INLINE void Link(int list, int face, PixelBox box) {
    entries_[used_] = {box, face, heads_[list]};
    heads_[list] = used_++;
  }

  int32_t* heads_;
  Entry* entries_;
  int tiles_across_, tiles_, used_ = 0, spare_ = 0;
};

// Divides a call into passes over a few images, whose bins reuse the same warm memory, and each
// image's faces into runs that threads bin side by side.
struct BinPlan {
  int tiles_across, tiles, runs, run_length, spare;
  int64_t images_per_pass, heads_bytes, run_bytes;
  // Each run's heads, and then its entries. Every face writes a head, so heads that lay side by
  // side would pass from core to core.
  char* memory;

  BinPlan(const ImageSizes& sizes, int face_count, Arena& arena) {
    tiles_across = CeilDiv(sizes.width, kTileWidth);
    tiles = tiles_across * CeilDiv(sizes.height, kTileHeight);
    runs = std::min(CeilDiv(face_count, 4096), 32);
    run_length = runs ? CeilDiv(face_count, runs) : 0;
    spare = tiles == 1 || !runs ? 0
                                : run_length / 2 + std::min(sizes.pixels() / 64 / runs,
                                                            int64_t{run_length} * tiles);
    images_per_pass = std::min<int64_t>((1 << 20) / (face_count + tiles) + 1, sizes.batch);
    heads_bytes = RoundUp((tiles + 1) * sizeof(int32_t), sizeof(Bins::Entry));
    run_bytes = heads_bytes + (int64_t{run_length} + spare) * sizeof(Bins::Entry);
    memory = arena.Take<char>(images_per_pass * runs * run_bytes);
  }

  // `slot` counts images within the pass.
  Bins BinsOf(int64_t slot, int run) const {
    char* heads = memory + (slot * runs + run) * run_bytes;
    return {reinterpret_cast<int32_t*>(heads), reinterpret_cast<Bins::Entry*>(heads + heads_bytes),
            tiles_across, tiles};
  }
};

}  // namespace diffops::render::rasterise
