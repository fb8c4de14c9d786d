// Runs a Slide on the CPU, one strip of rows at a time. Vectors run along the columns.
#include "tf_ops/core/simd.h"

#include "tf_ops/conv1d/cpu.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/conv1d/slide_cpu.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/activation/activation-inl.h"
#include "tf_ops/conv1d/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::HWY_NAMESPACE {
namespace {

// The packed kernel is [group][panel][tap][source channel][kPanel]. If depthwise, it is
// [phase][tap][channel].
template <class T, class A = Wide<T>>
void PackKernel(const Cpu& cpu, const Slide& slide, bool depthwise, const T* kernel, A* packed) {
  const int64_t taps = slide.windows.taps, sources = slide.source.channels, targets = slide.target.channels;
  const auto kernel_tap = [&](int64_t phase, int64_t tap) -> const T* {
    const int64_t index = slide.first_tap + phase + tap * slide.tap_step;
    if (index < 0 || index >= slide.kernel_taps) return nullptr;
    return kernel + index * targets * (depthwise ? 1 : sources * slide.groups);
  };
  if (depthwise) {
    std::fill_n(packed, slide.columns() * taps + kPanel<A>, A(0));
    for (int64_t i = 0; i < slide.phases * taps; ++i) {
      if (const T* from = kernel_tap(i / taps, i % taps)) Convert(from, targets, packed + i * targets);
    }
    return;
  }
  const int64_t panels = CeilDiv(slide.columns(), kPanel<A>), size = taps * sources * kPanel<A>;
  cpu.ParallelRanges(slide.groups * panels, (1 << 16) / (size + 1), [&](int64_t i, int64_t end) HWY_ATTR {
    for (; i < end; ++i) {
      const int64_t group = i / panels, first = i % panels * kPanel<A>;
      const int64_t last = std::min<int64_t>(first + kPanel<A>, slide.columns());
      std::fill_n(packed + i * size, size, A(0));
      for (int64_t column = first, count; column < last; column += count) {
        count = std::min(targets - column % targets, last - column);
        for (int64_t tap = 0; tap < taps; ++tap) {
          const T* from = kernel_tap(column / targets, tap);
          if (!from) continue;
          const auto matrix = slide.transposed ? Strided<const T>{from + group * sources, 1, slide.groups * sources}
                                               : Strided<const T>{from + group * targets, slide.groups * targets, 1};
          CopyMatrix(matrix.From(0, column % targets), sources, count,
                     Strided<A>{packed + i * size + tap * sources * kPanel<A> + column - first, kPanel<A>, 1});
        }
      }
    }
  });
}

template <class T>
class Slider {
 public:
  Slider(const Slide& slide, bool depthwise, const T* source, const Wide<T>* packed, Epilogue<T> epilogue, T* target)
      : slide_(slide),
        depthwise_(depthwise),
        source_(source),
        packed_(packed),
        epilogue_(epilogue),
        target_(target),
        strip_(slide.windows, slide.source.channels, 4 * slide.overlap),
        pitch_(RoundUp(depthwise ? slide.target.channels : std::min(slide.columns(), kMostColumns), kPanel<A>) + kPanel<A>),
        sums_(int64_t{strip_.capacity() + kBlockRows} * pitch_) {}

  void Run(int64_t begin, int64_t end) {
    const int64_t all = slide_.source.batch * slide_.windows.rows;
    const int64_t most = strip_.capacity() - slide_.overlap;
    for (int rows; begin < end; begin += rows) {
      rows = std::min(end - begin, most);
      for (int group = 0; group < slide_.groups; ++group) {
        strip_.Fill(slide_.source, source_, group, begin, std::min(begin + rows + slide_.overlap, all));
        ListRows();
        for (int first = 0, count; first < slide_.columns(); first += count) {
          count = depthwise_ ? slide_.target.channels : std::min(kMostColumns, slide_.columns() - first);
          depthwise_ ? MultiplyChannels(first) : Multiply(group, first, count);
          slide_.overlap ? SumPhases(group, rows) : Write(group, first, count);
        }
      }
    }
  }

 private:
  using A = Wide<T>;
  using V = Lanes<A>;
  static constexpr int kMostColumns = 128;  // No fewer than a Slide with overlap has.

  // Taps outside [begin, end) meet only padding in these rows.
  struct Rows {
    const A* windows[kBlockRows];
    int begin, end;
  };

  void ListRows() {
    const Windows& w = slide_.windows;
    const int reach = (w.taps - 1) * w.dilation;
    blocks_.clear();
    int index = 0;
    for (const auto& segment : strip_.segments()) {
      for (int i = 0; i < segment.rows; ++i, index = index + 1 == kBlockRows ? 0 : index + 1) {
        const A* window = segment.windows + i * strip_.row_step();
        if (index == 0) {
          Rows& added = blocks_.emplace_back(Rows{{}, w.taps, 0});
          std::fill_n(added.windows, kBlockRows, window);
        }
        Rows& rows = blocks_.back();
        rows.windows[index] = window;
        const int start = (segment.first + i) * w.stride - w.pad;
        if (start >= 0 && start + reach < slide_.source.width) {
          rows.begin = 0, rows.end = w.taps;
        } else if (const Inside inside(start, w.dilation, w.taps, slide_.source.width); inside.begin < inside.end) {
          rows.begin = std::min<int>(rows.begin, inside.begin), rows.end = std::max<int>(rows.end, inside.end);
        }
      }
    }
  }

  template <int kVectors>
  HWY_NOINLINE void MultiplyPanel(const A* panel, A* to) const {
    const int64_t channels = slide_.source.channels, tap_step = strip_.tap_step(), pitch = pitch_;
    for (const Rows& rows : blocks_) {
      Block<A, kVectors> block;
      const int64_t joined = tap_step == channels ? rows.end - rows.begin : 1;
      for (int64_t tap = rows.begin; tap < rows.end; tap += joined) {
        block.Add(rows.windows, tap * tap_step, 1, panel + tap * channels * kPanel<A>, joined * channels);
      }
      block.ForEach([&](int i, int j, V sum) HWY_ATTR { sum.Store(to + i * pitch + j); });
      to += kBlockRows * pitch;
    }
  }

  void Multiply(int group, int first, int count) const {
    const int64_t depth = int64_t{slide_.windows.taps} * slide_.source.channels;
    const A* panels = packed_ + (int64_t{group} * RoundUp(slide_.columns(), kPanel<A>) + first) * depth;
    for (int j = 0; j < count; j += kPanel<A>) {
      WithPanelVectors<A>(count - j, [&](auto vectors) HWY_ATTR {
        MultiplyPanel<vectors>(panels + j * depth, sums_.data() + j);
      });
    }
  }

  void MultiplyChannels(int64_t first) const {
    const int64_t channels = slide_.source.channels, tap_step = strip_.tap_step();
    const A* weights = packed_ + first * slide_.windows.taps;
    A* to = sums_.data();
    for (const Rows& rows : blocks_) {
      for (int64_t j = 0; j < channels; j += V::kCount) {
        Block<A, 1> block;
        for (int64_t tap = rows.begin; tap < rows.end; ++tap) {
          const V weight = V::Load(weights + tap * channels + j);
          block.ForEach([&](int i, int, V& sum) HWY_ATTR {
            sum = MulAdd(V::Load(rows.windows[i] + tap * tap_step + j), weight, sum);
          });
        }
        block.ForEach([&](int i, int, V sum) HWY_ATTR { sum.Store(to + i * pitch_ + j); });
      }
      to += int64_t{kBlockRows} * pitch_;
    }
  }

  // Takes `rows` rows of `count` sums through the epilogue, to positions `step` apart.
  void Finish(A* sums, int64_t rows, int count, int64_t example, int64_t position, int step, int group, int channel) const {
    const Strided<T> to = PositionsOf(slide_.target, target_, example, position, step, group).From(0, channel);
    const T* bias = epilogue_.bias ? epilogue_.bias + group * slide_.target.channels + channel : nullptr;
    if (to.column_step == 1) {
      return ActivateRows(sums, pitch_, bias, epilogue_.activation, rows, count, to.data, to.row_step);
    }
    if (bias || epilogue_.activation != Activation::kLinear) {
      ActivateRows(sums, pitch_, bias, epilogue_.activation, rows, count, sums, pitch_);
    }
    CopyMatrix(Strided<const A>{sums, pitch_, 1}, rows, count, to);
  }

  void Write(int group, int first, int columns) const {
    const int channels = slide_.target.channels;
    A* sums = sums_.data();
    for (const auto& segment : strip_.segments()) {
      for (int j = 0, count; j < columns; j += count) {
        const int64_t phase = (first + j) / channels, channel = (first + j) % channels;
        count = std::min<int>(channels - channel, columns - j);
        const int64_t start = int64_t{segment.first} * slide_.row_step + phase * slide_.phase_step - slide_.shift;
        const Inside inside(start, slide_.row_step, segment.rows, slide_.target.width);
        Finish(sums + inside.begin * pitch_ + j, inside.end - inside.begin, count, segment.example,
               start + inside.begin * slide_.row_step, slide_.row_step, group, channel);
      }
      sums += int64_t{segment.rows} * pitch_;
    }
  }

  // Row q's sum replaces its first columns. No later row needs those.
  void SumPhases(int group, int rows) const {
    const int channels = slide_.target.channels, step = channels - slide_.phase_step * pitch_;
    A* sums = sums_.data();
    for (const auto& segment : strip_.segments()) {
      const int count = std::min({segment.rows, rows, slide_.target.width - segment.first});
      for (int i = 0; i < count; ++i) {
        for (int j = 0; j < channels; j += V::kCount) {
          const A* product = sums + (i + slide_.overlap) * pitch_ + j;
          V sum(0);
          for (int phase = 0; phase < slide_.phases; ++phase) sum = sum + V::Load(product + phase * step);
          sum.Store(sums + i * pitch_ + j);
        }
      }
      if (count > 0) Finish(sums, count, channels, segment.example, segment.first, 1, group, 0);
      sums += segment.rows * pitch_, rows -= segment.rows;
    }
  }

  const Slide& slide_;
  const bool depthwise_;
  const T* const source_;
  const A* const packed_;
  const Epilogue<T> epilogue_;
  T* const target_;
  Strip<A> strip_;
  const int pitch_;
  const Buffer<A> sums_;
  std::vector<Rows> blocks_;
};

template <class T>
void SlideAll(const Cpu& cpu, const Slide& slide, bool depthwise, const T* source, const T* kernel,
              Epilogue<T> epilogue, T* target) {
  auto* packed = static_cast<Wide<T>*>(cpu.scratch);
  PackKernel(cpu, slide, depthwise, kernel, packed);
  if (!slide.covers_target) std::fill_n(target, slide.target.batch * slide.target.example_step, T{});
  const int64_t rows = slide.source.batch * slide.windows.rows;
  const double row_cost = (slide.windows.taps * (depthwise ? 4.0 : slide.source.channels) + 16) * slide.groups * slide.columns();
  const int64_t grain = std::max<int64_t>((1 << 21) / row_cost, CeilDiv(rows, 8 * cpu.threads + 1));
  cpu.ParallelRanges(rows, RoundUp(grain, 24), [&](int64_t begin, int64_t end) HWY_ATTR {
    Slider<T>(slide, depthwise, source, packed, epilogue, target).Run(begin, end);
  });
}

}  // namespace
}  // namespace diffops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops {

template <class T>
int64_t SlideScratch(const Slide& slide, bool depthwise) {
  const int64_t columns = RoundUp(slide.columns(), kWidestPanel);
  const int64_t depth = int64_t{slide.windows.taps} * (depthwise ? 1 : slide.source.channels);
  return (slide.groups * columns * depth + kWidestPanel) * sizeof(Wide<T>);
}

template <class T>
void RunSlide(const Cpu& cpu, const Slide& slide, bool depthwise, const T* source, const T* kernel,
              Epilogue<T> epilogue, T* target) {
  DIFFOPS_DISPATCH(SlideAll<T>)(cpu, slide, depthwise, source, kernel, epilogue, target);
}

#define DIFFOPS_DEFINE(T)                               \
  template int64_t SlideScratch<T>(const Slide&, bool); \
  template void RunSlide(const Cpu&, const Slide&, bool, const T*, const T*, Epilogue<T>, T*);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops
#endif
