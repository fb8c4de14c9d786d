// How the windows of many consecutive outputs lie in a GPU block's shared memory.
//
// The outputs of all examples form one list of rows, and a tile is a run of those. It holds each
// position that its windows cover once, padding included, as units of 16 bytes of channels. The
// positions are grouped in frames, one for each step of the stride, so that a row's window starts
// at a frame. Frames are an odd number of units apart, which keeps eight rows in different banks.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tf_ops/conv1d/conv1d.h"
#include "tf_ops/core/fast_divmod.h"

namespace diffops::conv1d {

struct Tile {
  Windows windows;
  int rows;         // In a tile.
  int advance;      // From one tile's first row to the next's. Less than `rows`, if they overlap.
  int taps, units;  // Held at once.
  int halo;         // The frames that a window covers after its first.
  int pitch;        // The units from one frame to the next.
  int64_t size;     // In units, at most.
  FastDivmod by_example_rows, by_example_frames, by_frame_positions, by_units;

  Tile() = default;
  // An example takes `example_rows` rows, of which those beyond `windows.rows` are idle.
  Tile(Windows windows, int example_rows, int rows, int taps, int units)
      : windows(windows), rows(rows), advance(rows), taps(taps), units(units) {
    const int span = (taps - 1) * windows.dilation + 1, frame = std::min(windows.stride, span);
    halo = (span - 1) / frame;
    pitch = std::min<int64_t>(int64_t{frame} * units, 1 << 20) | 1;
    const int later_examples = example_rows % rows == 0   ? 0
                               : rows % example_rows == 0 ? rows / example_rows - 1
                                                          : CeilDiv(rows - 1, example_rows);
    size = (rows + int64_t{halo} * (later_examples + 1)) * pitch;
    by_example_rows = FastDivmod(example_rows), by_example_frames = FastDivmod(example_rows + halo);
    by_frame_positions = FastDivmod(frame), by_units = FastDivmod(units);
  }

  int64_t Count(int64_t batch) const { return CeilDiv(batch * by_example_rows.value(), advance); }

  // The frame of a tile's row, given the row in its example at which the tile starts.
  DIFFOPS_INLINE int FrameOf(int first_row, int row) const {
    int examples = first_row + row;
    by_example_rows.Divmod(examples);
    return row + examples * halo;
  }

  // From the start of a window, in units. `index` counts the units of one tap after another.
  DIFFOPS_INLINE int OffsetOf(int index) const {
    const int unit = by_units.Divmod(index);
    int frame = index * windows.dilation;
    const int position = by_frame_positions.Divmod(frame);
    return frame * pitch + position * units + unit;
  }
};

// The rows that an example takes. A few idle ones spare the tiles a second long halo.
inline int ExampleRows(const Windows& windows, int tile_rows) {
  const int whole = RoundUp(windows.rows, tile_rows);
  const int halo = (windows.taps - 1) * windows.dilation / windows.stride;
  return halo > tile_rows / 4 && whole - windows.rows <= windows.rows / 16 ? whole : windows.rows;
}

}  // namespace diffops::conv1d
