// The CPU's working copy of a run of rows' windows: wide, padded, and with channels last.
#if defined(DIFFOPS_CONV1D_STRIP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_CONV1D_STRIP_INL_H_
#undef DIFFOPS_CONV1D_STRIP_INL_H_
#else
#define DIFFOPS_CONV1D_STRIP_INL_H_
#endif

#include <vector>

#include "tf_ops/conv1d/winograd.h"
#include "tf_ops/core/buffer.h"
#include "tf_ops/core/matrix-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::HWY_NAMESPACE {

// Where `count` positions, `step` apart from `first` on, meet [0, width).
struct Inside {
  int64_t begin, end;

  Inside(int64_t first, int64_t step, int64_t count, int64_t width)
      : begin(std::min(CeilDiv(std::max<int64_t>(-first, 0), step), count)),
        end(std::clamp(CeilDiv(std::max<int64_t>(width - first, 0), step), begin, count)) {}
};

template <class T>
Strided<T> PositionsOf(const Sequences& of, T* data, int64_t example, int64_t first, int64_t step,
                       int group) {
  return {data + of.Offset(example, first, int64_t{group} * of.channels), step * of.position_step,
          of.channel_step};
}

// The rows of all examples form one list. A strip holds up to `capacity()` consecutive ones.
template <class A>
class Strip {
 public:
  // The rows of one example.
  struct Segment {
    int64_t example;
    int first, rows;
    const A* windows;
  };

  // It holds from `least` to `most` rows.
  Strip(const Windows& windows, int channels, int least, int most, Winograd winograd)
      : windows_(windows),
        channels_(channels),
        // Positions a power of two apart would share few of the cache's sets.
        pitch_(channels % 64 ? channels : channels + 16),
        capacity_(std::max<int64_t>(least, Capacity(most))),
        by_tap_(!winograd.is_used() && Positions(capacity_) > int64_t{capacity_} * windows.taps),
        winograd_(winograd),
        slack_(winograd.size * pitch_ + kPanel<A>),
        size_(RoundUp(
            (by_tap_ ? int64_t{capacity_} * windows.taps : Positions(capacity_)) * pitch_ + slack_,
            16)),
        buffer_(winograd.is_used() ? 2 * size_ : size_) {}

  int capacity() const { return capacity_; }
  const std::vector<Segment>& segments() const { return segments_; }
  int64_t row_step() const { return by_tap_ ? pitch_ : int64_t{windows_.stride} * pitch_; }
  int64_t tap_step() const { return int64_t{by_tap_ ? capacity_ : windows_.dilation} * pitch_; }

  template <class T>
  void Fill(const Sequences& from, const T* data, int group, int64_t begin, int64_t end) {
    segments_.clear();
    A* to = buffer_.data();
    const auto copy = [&](int64_t example, int64_t first, int64_t step, int64_t count, A* to) {
      const Inside inside(first, step, count, from.width);
      std::fill(to, to + inside.begin * pitch_, A(0));
      CopyMatrix(PositionsOf(from, data, example, first + inside.begin * step, step, group),
                 inside.end - inside.begin, channels_,
                 Strided<A>{to + inside.begin * pitch_, pitch_, 1});
      std::fill(to + inside.end * pitch_, to + count * pitch_, A(0));
    };
    while (begin < end) {
      const int64_t example = begin / windows_.rows, first = begin % windows_.rows;
      const int rows = std::min(windows_.rows - first, end - begin);
      const int64_t start = first * windows_.stride - windows_.pad;
      const int64_t count = by_tap_ ? rows : int64_t{rows - 1} * windows_.stride + Span();
      for (int64_t tap = 0; tap < (by_tap_ ? windows_.taps : 1); ++tap) {
        copy(example, start + tap * windows_.dilation, by_tap_ ? windows_.stride : 1, count,
             to + tap * tap_step());
      }
      segments_.push_back({example, int(first), rows, to});
      to += count * pitch_, begin += rows;
    }
    std::fill_n(to + (by_tap_ ? (windows_.taps - 1) * tap_step() : 0), slack_, A(0));
    if (winograd_.is_used()) FillDifferences();
  }

  // From a position of the strip to its d of winograd.h.
  int64_t to_differences() const { return size_; }

 private:
  void FillDifferences() const {
    using V = Lanes<A>;
    const int64_t m = winograd_.size, pitch = pitch_;
    for (const Segment& segment : segments_) {
      const A* from = segment.windows;
      A* to = buffer_.data() + size_ + (from - buffer_.data());
      for (int left = CeilDiv(segment.rows, m) + winograd_.runs - 1; left > 0; --left) {
        for (int64_t i = 0; i < m; ++i, from += pitch, to += pitch) {
          for (int64_t c = 0; c < channels_; c += V::kCount) {
            V sum = V::Load(from + i * pitch + c);
            for (int64_t j = 0; j < i; ++j) sum = sum - V::Load(from + j * pitch + c);
            for (int64_t j = i + 1; j < m; ++j) sum = sum - V::Load(from + j * pitch + c);
            sum.Store(to + c);
          }
        }
      }
    }
  }

  int64_t Span() const { return int64_t{windows_.taps - 1} * windows_.dilation + 1; }

  // At most, for `rows` rows whose windows share positions.
  int64_t Positions(int64_t rows) const {
    return rows * windows_.stride + (CeilDiv(rows - 1, windows_.rows) + 1) * Span();
  }

  // As many rows as leave most of L2 to the kernel.
  int Capacity(int rows) const {
    while (rows > 24 && std::min<int64_t>(Positions(rows), int64_t{rows} * windows_.taps) >
                            (160 << 10) / (pitch_ * int64_t{sizeof(A)} + 1)) {
      rows /= 2;
    }
    return rows;
  }

  const Windows windows_;
  const int channels_, pitch_, capacity_;
  const bool by_tap_;  // Whether windows share so few positions that each tap has its own copy.
  const Winograd winograd_;
  const int64_t slack_;  // Whole vectors, and whole sets of outputs, read this far past the end.
  const int64_t size_;
  const Buffer<A> buffer_;
  std::vector<Segment> segments_;
};

}  // namespace diffops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
