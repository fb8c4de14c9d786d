// The CPU's working copy of a run of rows' windows: wide, padded, and with channels last.
#if defined(DIFFOPS_CONV1D_CPU_STRIP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DIFFOPS_CONV1D_CPU_STRIP_INL_H_
#undef DIFFOPS_CONV1D_CPU_STRIP_INL_H_
#else
#define DIFFOPS_CONV1D_CPU_STRIP_INL_H_
#endif

#include "tf_ops/conv1d/cpu/winograd.h"
#include "tf_ops/core/cpu/buffer.h"
#include "tf_ops/core/cpu/matrix-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::conv1d::HWY_NAMESPACE {
using namespace diffops::HWY_NAMESPACE;

// A strip is multiplied kBlockRows rows at a time, by panels of two vectors' width.
constexpr int kBlockRows = HWY_TARGET == HWY_AVX3 ? 8 : 6;
template <class A>
constexpr int kPanel = 2 * Lanes<A>::kCount;
template <class A, int kVectors>
using StripBlock = Block<A, kVectors, kBlockRows, kPanel<A>>;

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
        buffer_((1 + CeilDiv(PlaceOperands(), winograd.size)) * size_) {}

  int capacity() const { return capacity_; }
  const PrivateVector<Segment>& segments() const { return segments_; }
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

  // From the first position of a set or a run to the inputs' sum for one of Winograd's products.
  int64_t operand(int product) const { return operands_[product]; }

 private:
  // Differences fill further arrays of the strip's size, each with one in every position. Returns
  // how many a set has.
  int PlaceOperands() {
    if (!winograd_.is_used()) return 0;
    const int m = winograd_.size;
    int count = 0;
    for (const auto& [terms, members] : winograd_.products()) {
      if (terms.size() == 1) {
        operands_.push_back(int64_t{terms[0].position} * pitch_);
      } else {
        operands_.push_back((1 + count / m) * size_ + int64_t{count % m} * pitch_);
        ++count;
      }
    }
    return count;
  }

  template <int kTerms>
  void FillDifference(const Winograd::Product& product, int64_t operand, A* set, int sets) const {
    using V = Lanes<A>;
    const int64_t channels = channels_, step = int64_t{winograd_.size} * pitch_;
    int64_t offsets[kTerms];
    V signs[kTerms];
    for (int i = 0; i < kTerms; ++i) {
      offsets[i] = int64_t{product.terms[i].position} * pitch_;
      signs[i] = V(product.terms[i].sign);
    }
    for (; sets > 0; --sets, set += step) {
      for (int64_t c = 0; c < channels; c += V::kCount) {
        V sum = signs[0] * V::Load(set + offsets[0] + c);
        DIFFOPS_UNROLL
        for (int i = 1; i < kTerms; ++i) sum = MulAdd(signs[i], V::Load(set + offsets[i] + c), sum);
        StoreNarrow(sum, set + operand + c, channels - c);
      }
    }
  }

  void FillDifferences() const {
    const auto& products = winograd_.products();
    for (const Segment& segment : segments_) {
      A* const first = buffer_.data() + (segment.windows - buffer_.data());
      const int sets = CeilDiv(segment.rows, winograd_.size) + winograd_.runs - 1;
      for (size_t i = 0; i < products.size(); ++i) {
        WithConstant<2, 3, 4, 5, 6, 7, 8>(products[i].terms.size(), [&](auto terms) HWY_ATTR {
          if constexpr (terms > 0) FillDifference<terms>(products[i], operands_[i], first, sets);
        });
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
  PrivateVector<int64_t> operands_;
  const Buffer<A> buffer_;
  PrivateVector<Segment> segments_;
};

}  // namespace diffops::conv1d::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
