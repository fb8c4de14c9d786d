// fprop and dgrad on the CPU, for every shape: an implicit GEMM with a packed kernel and register
// blocking, one strip of rows at a time. Vectors run along the columns.
#include "tf_ops/core/cpu/simd.h"

#include <tuple>

#include "tf_ops/conv1d/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/conv1d/cpu/gemm.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/activation/cpu/activation-inl.h"
#include "tf_ops/conv1d/cpu/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::conv1d::HWY_NAMESPACE {
using namespace activation::HWY_NAMESPACE;
namespace {

// Writes the shared products' weights by [product][run], for `count` numbers of each tap.
template <class A>
void AddTaps(Winograd winograd, int64_t tap_size, int64_t count, const A* taps, A* to) {
  using V = Lanes<A>;
  const auto& products = winograd.products();
  for (size_t p = winograd.size; p < products.size(); ++p) {
    for (int run = 0; run < winograd.runs; ++run, to += tap_size) {
      const A* first = taps + run * winograd.size * tap_size;
      for (int64_t k = 0; k < count; k += V::kCount) {
        V sum(0);
        for (const int tap : products[p].members) sum = sum + V::Load(first + tap * tap_size + k);
        sum.Store(to + k);
      }
    }
  }
}

// The packed kernel is [group][panel][tap][source channel][kPanel]. If depthwise, it is
// [phase][tap][channel].
template <class T, class A = Wide<T>>
void PackKernel(const Cpu& cpu, const CpuGemm& gemm, const T* kernel, A* packed) {
  const int64_t taps = gemm.windows.taps, sources = gemm.source.channels,
                targets = gemm.target.channels;
  const auto kernel_tap = [&](int64_t phase, int64_t tap) -> const T* {
    const int64_t index = gemm.first_tap + phase + tap * gemm.tap_step;
    if (index < 0 || index >= gemm.kernel_taps) return nullptr;
    return kernel + index * targets * (gemm.depthwise ? 1 : sources * gemm.groups);
  };
  if (gemm.depthwise) {
    std::fill_n(packed, gemm.columns() * taps + kPanel<A>, A(0));
    for (int64_t i = 0; i < gemm.phases * taps; ++i) {
      if (const T* from = kernel_tap(i / taps, i % taps))
        Convert(from, targets, packed + i * targets);
    }
    return;
  }
  const int64_t panels = CeilDiv(gemm.columns(), kPanel<A>), tap_size = sources * kPanel<A>,
                size = gemm.packed_taps() * tap_size;
  constexpr int64_t kSourcesAtOnce = 64;
  const int64_t blocks = CeilDiv(sources, kSourcesAtOnce);
  const auto pack = [&](int64_t panel, int64_t source) HWY_ATTR {
    const int64_t group = panel / panels, first = panel % panels * kPanel<A>;
    const int64_t last = std::min<int64_t>(first + kPanel<A>, gemm.columns());
    const int64_t rows = std::min(kSourcesAtOnce, sources - source);
    A* const to = packed + panel * size + source * kPanel<A>;
    for (int64_t tap = 0; tap < taps; ++tap) {
      std::fill_n(to + tap * tap_size, rows * kPanel<A>, A(0));
      for (int64_t column = first, count; column < last; column += count) {
        count = std::min(targets - column % targets, last - column);
        const T* from = kernel_tap(column / targets, tap);
        if (!from) continue;
        const auto matrix =
            gemm.transposed ? Strided<const T>{from + group * sources, 1, gemm.groups * sources}
                            : Strided<const T>{from + group * targets, gemm.groups * targets, 1};
        CopyMatrix(matrix.From(source, column % targets), rows, count,
                   Strided<A>{to + tap * tap_size + column - first, kPanel<A>, 1});
      }
    }
    AddTaps(gemm.winograd, tap_size, rows * kPanel<A>, to, to + taps * tap_size);
  };
  cpu.ParallelRanges(gemm.groups * panels * blocks, (1 << 16) * blocks / (size + 1),
                     [&](int64_t i, int64_t end) {
                       for (; i < end; ++i) pack(i / blocks, i % blocks * kSourcesAtOnce);
                     });
}

// Neighbouring strips both multiply the rows of the overlap. Wide rows make do with shorter strips.
int LeastRows(const CpuGemm& gemm) {
  return (gemm.source.channels <= 1024 ? 12 : 4) * gemm.overlap;
}

template <class T>
class GemmTask {
 public:
  GemmTask(const CpuGemm& gemm, const T* source, const Wide<T>* packed, Epilogue<T> epilogue,
           T* target)
      : gemm_(gemm),
        source_(source),
        packed_(packed),
        epilogue_(epilogue),
        target_(target),
        strip_(gemm.windows, gemm.source.channels, LeastRows(gemm),
               gemm.winograd.is_used() ? 600
               : gemm.columns() > 128  ? 96
                                       : 192,
               gemm.winograd),
        pitch_(
            RoundUp(gemm.depthwise ? gemm.target.channels : std::min(gemm.columns(), kMaxColumns),
                    kPanel<A>) +
            kPanel<A>),
        // Each example's rows are rounded up to whole sets, which adds at most a quarter.
        sums_(int64_t{strip_.capacity() * (gemm.winograd.is_used() ? 5 : 4) / 4 +
                      3 * gemm.winograd.size} *
              pitch_) {}

  void Run(int64_t begin, int64_t end, int first_column, int end_column) {
    const int64_t all = gemm_.source.batch * gemm_.windows.rows;
    int64_t most = strip_.capacity() - gemm_.overlap;
    if (const int block = gemm_.winograd.size * kBlockRows;
        gemm_.winograd.is_used() && most > block)
      most -= most % block;
    for (int rows; begin < end; begin += rows) {
      rows = std::min(end - begin, most);
      for (int group = 0; group < gemm_.groups; ++group) {
        strip_.Fill(gemm_.source, source_, group, begin,
                    std::min(begin + rows + gemm_.overlap, all));
        ListRows();
        for (int first = first_column, count; first < end_column; first += count) {
          count =
              gemm_.depthwise ? gemm_.target.channels : std::min(kMaxColumns, end_column - first);
          gemm_.depthwise ? MultiplyChannels(first) : Multiply(group, first, count);
          gemm_.overlap ? SumPhases(group, rows) : Write(group, first, count);
        }
      }
    }
  }

 private:
  using A = Wide<T>;
  using V = Lanes<A>;
  static constexpr int kMaxColumns = 512;  // No fewer than an ImplicitGemm with overlap has.

  // A row, or Winograd's set of rows. Taps outside [begin, end) meet only padding there.
  struct Row {
    const A* window;
    A* sums;
    int begin, end;
  };

  struct Rows {
    const A* windows[kBlockRows];
    A* sums[kBlockRows];
    int begin, end;
  };

  void ListRows() {
    const Windows& w = gemm_.windows;
    const int m = gemm_.winograd.size, width = gemm_.source.width,
              reach = (w.taps - 1) * w.dilation;
    rows_.clear(), blocks_.clear();
    A* sums = sums_.data();
    for (const auto& segment : strip_.segments()) {
      for (int i = 0; i < segment.rows; i += m, sums += int64_t{m} * pitch_) {
        Row row = {segment.windows + i * strip_.row_step(), sums, 0, w.taps};
        const int start = (segment.first + i) * w.stride - w.pad;
        if (start + m - 1 < 0) row.begin = Inside(start + m - 1, w.dilation, w.taps, width).begin;
        if (start + reach >= width) row.end = Inside(start, w.dilation, w.taps, width).end;
        rows_.push_back(row);
      }
    }
    // Sets are far apart, so only those at like places of their examples skip the same taps.
    if (m > 1) {
      std::sort(rows_.begin(), rows_.end(), [](const Row& a, const Row& b) {
        return std::tie(a.begin, a.end, a.sums) < std::tie(b.begin, b.end, b.sums);
      });
    }
    for (size_t first = 0; first < rows_.size(); first += kBlockRows) {
      Rows& block = blocks_.emplace_back(Rows{{}, {}, w.taps, 0});
      for (size_t i = 0; i < kBlockRows; ++i) {
        const Row& row = rows_[std::min(first + i, rows_.size() - 1)];
        block.windows[i] = row.window, block.sums[i] = first + i < rows_.size() ? row.sums : sums;
        block.begin = std::min(block.begin, row.begin), block.end = std::max(block.end, row.end);
      }
    }
  }

  template <int kVectors>
  HWY_NOINLINE void MultiplyDirectly(const A* panel, int64_t column) const {
    const int64_t channels = gemm_.source.channels, tap_step = strip_.tap_step();
    for (const Rows& rows : blocks_) {
      StripBlock<A, kVectors> block;
      const int64_t joined = tap_step == channels ? rows.end - rows.begin : 1;
      for (int64_t tap = rows.begin; tap < rows.end; tap += joined) {
        block.Add(rows.windows, tap * tap_step, 1, panel + tap * channels * kPanel<A>,
                  joined * channels);
      }
      block.ForEach([&](int i, int j, V sum) HWY_ATTR { sum.Store(rows.sums[i] + column + j); });
    }
  }

  // A product of one member starts that row's sums, and takes the taps left over as well.
  template <int kVectors>
  HWY_NOINLINE void MultiplyProduct(int product, const A* panel, int64_t column) const {
    const int64_t channels = gemm_.source.channels, step = strip_.tap_step(),
                  tap_size = channels * kPanel<A>, operand = strip_.operand(product);
    const int m = gemm_.winograd.size, runs = gemm_.winograd.runs;
    const bool own = product < m;
    const A* weights =
        panel + (own ? product : gemm_.windows.taps + (product - m) * runs) * tap_size;
    const int64_t run_step = (own ? m : 1) * tap_size;
    const std::vector<int>& members = gemm_.winograd.products()[product].members;
    for (const Rows& rows : blocks_) {
      const Rows& next = &rows == &blocks_.back() ? rows : (&rows)[1];
      StripBlock<A, kVectors> block;
      for (int run = 0, tap = 0; run < runs && tap < rows.end; ++run, tap += m) {
        if (tap + m <= rows.begin) continue;
        const int64_t first = operand + tap * step;
        // Consecutive sets share their runs, so the two at the ends of a block cover most of it.
        for (const A* window : {next.windows[0], next.windows[kBlockRows - 1]}) {
          __builtin_prefetch(window + first), __builtin_prefetch(window + first + 64 / sizeof(A));
        }
        block.Add(rows.windows, first, 1, weights + run * run_step, channels);
      }
      if (own) {
        for (int tap = runs * m; tap < rows.end; ++tap) {
          block.Add(rows.windows, (tap + product) * step, 1, panel + tap * tap_size, channels);
        }
        const int64_t at = int64_t{product} * pitch_ + column;
        block.ForEach([&](int row, int k, V sum) HWY_ATTR { sum.Store(rows.sums[row] + at + k); });
        continue;
      }
      for (const int64_t member : members) {
        const int64_t at = member * pitch_ + column;
        block.ForEach([&](int row, int k, V sum) HWY_ATTR { AddTo(rows.sums[row] + at + k, sum); });
      }
    }
  }

  void Multiply(int group, int first, int count) const {
    const int64_t depth = gemm_.packed_taps() * gemm_.source.channels;
    const A* panels =
        packed_ + (int64_t{group} * RoundUp(gemm_.columns(), kPanel<A>) + first) * depth;
    for (int j = 0; j < count; j += kPanel<A>) {
      WithPanelVectors<A, kPanel<A>>(count - j, [&](auto vectors) HWY_ATTR {
        const A* panel = panels + j * depth;
        const Winograd& form = gemm_.winograd;
        if (!form.is_used()) return MultiplyDirectly<vectors>(panel, j);
        for (size_t i = 0; i < form.products().size(); ++i) MultiplyProduct<vectors>(i, panel, j);
      });
    }
  }

  void MultiplyChannels(int64_t first) const {
    const int64_t channels = gemm_.source.channels, tap_step = strip_.tap_step();
    const A* weights = packed_ + first * gemm_.windows.taps;
    for (const Rows& rows : blocks_) {
      for (int64_t j = 0; j < channels; j += V::kCount) {
        StripBlock<A, 1> block;
        for (int64_t tap = rows.begin; tap < rows.end; ++tap) {
          const V weight = V::Load(weights + tap * channels + j);
          block.ForEach([&](int i, int, V& sum) HWY_ATTR {
            sum = MulAdd(V::Load(rows.windows[i] + tap * tap_step + j), weight, sum);
          });
        }
        block.ForEach([&](int i, int, V sum) HWY_ATTR { sum.Store(rows.sums[i] + j); });
      }
    }
  }

  // Takes `rows` rows of `count` sums through the epilogue, to positions `step` apart.
  void Finish(A* sums, int64_t rows, int count, int64_t example, int64_t position, int step,
              int group, int channel) const {
    const Strided<T> to =
        PositionsOf(gemm_.target, target_, example, position, step, group).From(0, channel);
    const T* bias =
        epilogue_.bias ? epilogue_.bias + group * gemm_.target.channels + channel : nullptr;
    if (to.column_step == 1) {
      return ActivateRows(sums, pitch_, bias, epilogue_.activation, rows, count, to.data,
                          to.row_step);
    }
    if (bias || epilogue_.activation != Activation::kLinear) {
      ActivateRows(sums, pitch_, bias, epilogue_.activation, rows, count, sums, pitch_);
    }
    CopyMatrix(Strided<const A>{sums, pitch_, 1}, rows, count, to);
  }

  void Write(int group, int first, int columns) const {
    const int channels = gemm_.target.channels;
    A* sums = sums_.data();
    for (const auto& segment : strip_.segments()) {
      for (int j = 0, count; j < columns; j += count) {
        const int64_t phase = (first + j) / channels, channel = (first + j) % channels;
        count = std::min<int>(channels - channel, columns - j);
        const int64_t start =
            int64_t{segment.first} * gemm_.row_step + phase * gemm_.phase_step - gemm_.shift;
        const Inside inside(start, gemm_.row_step, segment.rows, gemm_.target.width);
        Finish(sums + inside.begin * pitch_ + j, inside.end - inside.begin, count, segment.example,
               start + inside.begin * gemm_.row_step, gemm_.row_step, group, channel);
      }
      sums += int64_t{RoundUp(segment.rows, gemm_.winograd.size)} * pitch_;
    }
  }

  // Row q's sum replaces its first columns. No later row needs those.
  void SumPhases(int group, int rows) const {
    const int channels = gemm_.target.channels, step = channels - gemm_.phase_step * pitch_;
    A* sums = sums_.data();
    for (const auto& segment : strip_.segments()) {
      const int count = std::min({segment.rows, rows, gemm_.target.width - segment.first});
      for (int i = 0; i < count; ++i) {
        for (int j = 0; j < channels; j += V::kCount) {
          const A* product = sums + (i + gemm_.overlap) * pitch_ + j;
          V sum(0);
          for (int phase = 0; phase < gemm_.phases; ++phase)
            sum = sum + V::Load(product + phase * step);
          sum.Store(sums + i * pitch_ + j);
        }
      }
      if (count > 0) Finish(sums, count, channels, segment.example, segment.first, 1, group, 0);
      sums += segment.rows * pitch_, rows -= segment.rows;
    }
  }

  const CpuGemm& gemm_;
  const T* const source_;
  const A* const packed_;
  const Epilogue<T> epilogue_;
  T* const target_;
  Strip<A> strip_;
  const int pitch_;
  const Buffer<A> sums_;
  PrivateVector<Row> rows_;
  PrivateVector<Rows> blocks_;
};

// All of them, unless their weights would not stay in the cache.
int TaskColumns(const CpuGemm& gemm) {
  const int64_t column_weights = gemm.packed_taps() * gemm.source.channels * gemm.groups;
  const int64_t units = kCachedWeights / kMinTaskColumns / std::max<int64_t>(column_weights, 1);
  if (gemm.depthwise || gemm.overlap) return gemm.columns();
  return std::min<int64_t>(std::max<int64_t>(units, 1) * kMinTaskColumns, gemm.columns());
}

template <class T>
void MultiplyAll(const Cpu& cpu, const CpuGemm& gemm, const T* source, const T* kernel,
                 Epilogue<T> epilogue, T* target) {
  auto* packed = static_cast<Wide<T>*>(cpu.scratch);
  PackKernel(cpu, gemm, kernel, packed);
  if (!gemm.covers_target) std::fill_n(target, gemm.target.batch * gemm.target.example_step, T{});
  const int64_t rows = gemm.source.batch * gemm.windows.rows;
  const int columns = TaskColumns(gemm), parts = CeilDiv(gemm.columns(), columns);
  const double row_cost = (gemm.windows.taps * (gemm.depthwise ? 4.0 : gemm.source.channels) + 16) *
                          gemm.groups * columns;
  // Enough that a thread seldom waits long for another's last task. Winograd's sets start with a
  // task, so there the threads have no say, or they would change the rounding.
  const int tasks =
      gemm.winograd.is_used() ? 64 : std::max(8 * cpu.threads + 1, cpu.threads > 1 ? 64 : 0);
  const int64_t grain =
      RoundUp(std::max<int64_t>((1 << 21) / row_cost, CeilDiv(rows * parts, tasks)),
              gemm.winograd.is_used() ? gemm.winograd.size * kBlockRows : 24);
  const int64_t ranges = CeilDiv(rows, grain);
  cpu.ParallelFor(parts * ranges, [&](int64_t i) HWY_ATTR {
    const int64_t begin = i % ranges * grain;
    const int first = i / ranges * columns;
    GemmTask<T>(gemm, source, packed, epilogue, target)
        .Run(begin, std::min(begin + grain, rows), first,
             first + std::min(columns, gemm.columns() - first));
  });
}

}  // namespace
}  // namespace diffops::conv1d::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops::conv1d {

template <class T>
int64_t GemmScratch(const CpuGemm& gemm) {
  const int64_t columns = RoundUp(gemm.columns(), kWidestPanel);
  const int64_t depth = gemm.packed_taps() * (gemm.depthwise ? 1 : gemm.source.channels);
  return (gemm.groups * columns * depth + kWidestPanel) * sizeof(Wide<T>);
}

template <class T>
void RunGemm(const Cpu& cpu, const CpuGemm& gemm, const T* source, const T* kernel,
             Epilogue<T> epilogue, T* target) {
  DIFFOPS_DISPATCH(MultiplyAll<T>)(cpu, gemm, source, kernel, epilogue, target);
}

#define DIFFOPS_DEFINE(T)                          \
  template int64_t GemmScratch<T>(const CpuGemm&); \
  template void RunGemm(const Cpu&, const CpuGemm&, const T*, const T*, Epilogue<T>, T*);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::conv1d
#endif
