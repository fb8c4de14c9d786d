// The kernel's and the bias's gradients (wgrad) on the CPU, for every shape: an implicit GEMM whose
// depth is the rows. Vectors run along the output channels.
//
// The rows are divided into parts by shape alone, and the parts' sums are added in order, so the
// result does not depend on the threads.
#include "tf_ops/core/cpu/simd.h"

#include "tf_ops/conv1d/cpu/kernels.h"

#ifndef DIFFOPS_CONV1D_KERNEL_GRAD_ONCE_
#define DIFFOPS_CONV1D_KERNEL_GRAD_ONCE_
namespace diffops::conv1d {
namespace {

// A part's sums are [group][column / kWidestPanel][entry][kWidestPanel]. An entry is a tap and an
// input channel, or last of all the bias.
struct Parts {
  Conv1D c;
  bool depthwise;
  Winograd winograd;
  int64_t entries, sets, size, count;

  explicit Parts(const Conv1D& given)
      : c(given.IsDepthwise() ? AsOneGroup(given) : given), depthwise(given.IsDepthwise()) {
    // A loss may mask any output, so kAuto does not share the gradients of neighbouring ones.
    if (c.algorithm == Algorithm::kWinograd && !depthwise)
      winograd = Winograd(c.windows(), c.batch, c.in_channels, c.out_channels, false);
    entries = int64_t{c.taps} * (depthwise ? 1 : c.in_channels) + 1;
    sets = CeilDiv(c.out_channels, kWidestPanel);
    size = c.groups * sets * entries * kWidestPanel;
    const int64_t rows = c.batch * c.out_width;
    const int64_t worth = std::min<double>(rows / 384, double(rows) * size / (1 << 22));
    count = std::max<int64_t>(std::min({worth, (16 << 20) / size, int64_t{64}}), 1);
  }
};

}  // namespace
}  // namespace diffops::conv1d
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/conv1d/cpu/wgrad.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/conv1d/cpu/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::conv1d::HWY_NAMESPACE {
namespace {

template <class T>
class WgradTask {
 public:
  WgradTask(const Parts& parts, const T* input, const T* grad)
      : parts_(parts),
        c_(parts.c),
        input_(input),
        grad_(grad),
        strip_(c_.windows(), c_.in_channels, 1, parts.winograd.is_used() ? 600 : 192,
               parts.winograd),
        panel_(strip_.capacity() * kPanel<A>),
        served_(strip_.capacity() * kPanel<A>) {}

  // Overwrites the sums of one group's column sets [first, last).
  void Run(int64_t begin, int64_t end, int group, int64_t first, int64_t last, Wide<T>* part) {
    const int64_t set_size = parts_.entries * kWidestPanel;
    A* const sets = part + group * parts_.sets * set_size;
    std::fill(sets + first * set_size, sets + last * set_size, A(0));
    const int64_t columns = std::min<int64_t>(last * kWidestPanel, c_.out_channels);
    for (; begin < end; begin += strip_.capacity()) {
      strip_.Fill(c_.input(), input_, group, begin, std::min(begin + strip_.capacity(), end));
      for (int64_t column = first * kWidestPanel; column < columns; column += kPanel<A>) {
        A* sums = sets + column / kWidestPanel * set_size + column % kWidestPanel;
        const int rows = FillPanel(group, column);
        WithPanelVectors<A, kPanel<A>>(columns - column, [&](auto vectors) HWY_ATTR {
          if (parts_.depthwise) return MultiplyChannels(column, sums);
          const Winograd& form = parts_.winograd;
          const int in_runs = form.runs * form.size;
          Multiply<vectors>({in_runs, 1, c_.taps - in_runs}, 0, 1, panel_.data(), sums, alone_);
          for (int i = 0; form.is_used() && i < form.size + form.shared(); ++i)
            MultiplyProduct<vectors>(i, sums);
        });
        AddToBias(rows, sums + (parts_.entries - 1) * kWidestPanel);
      }
    }
  }

 private:
  using A = Wide<T>;
  using V = Lanes<A>;

  int FillPanel(int group, int column) const {
    const int count = std::min(kPanel<A>, c_.out_channels - column);
    int rows = 0;
    for (const auto& segment : strip_.segments()) {
      A* to = panel_.data() + rows * kPanel<A>;
      if (count < kPanel<A>) std::fill_n(to, segment.rows * kPanel<A>, A(0));
      CopyMatrix(
          PositionsOf(c_.output(), grad_, segment.example, segment.first, 1, group).From(0, column),
          segment.rows, count, Strided<A>{to, kPanel<A>, 1});
      rows += segment.rows;
    }
    return rows;
  }

  struct Taps {
    int first, step, count;
  };

  // Multiplies the windows of every `every`-th row, moved by `shift`, with the rows of `panels`.
  // Adds that to the entries of `sums` for the taps plus each of `members`.
  template <int kVectors>
  HWY_NOINLINE void Multiply(Taps taps, int64_t shift, int every, const A* panels, A* sums,
                             const std::vector<int>& members) const {
    const int64_t channels = c_.in_channels, entries = taps.count * channels,
                  row_step = every * strip_.row_step();
    const A* const start = strip_.segments()[0].windows;
    int64_t tap = taps.first, channel = 0;
    for (int64_t first = 0; first < entries; first += kBlockRows) {
      const A* numbers[kBlockRows];
      int64_t places[kBlockRows];
      for (int i = 0; i < kBlockRows; ++i) {
        numbers[i] = first + i < entries ? start + tap * strip_.tap_step() + channel : start;
        places[i] = (tap * channels + channel) * kWidestPanel;
        if (++channel == channels) channel = 0, tap += taps.step;
      }
      StripBlock<A, kVectors> block;
      const A* panel = panels;
      for (const auto& segment : strip_.segments()) {
        const int rows = CeilDiv(segment.rows, every);
        block.Add(numbers, segment.windows - start + shift, row_step, panel, rows);
        panel += rows * kPanel<A>;
      }
      for (const int member : members) {
        A* const to = sums + member * channels * kWidestPanel;
        block.ForEach([&](int i, int j, V sum) HWY_ATTR {
          if (first + i < entries) AddTo(to + places[i] + j, sum);
        });
      }
    }
  }

  // The gradient to one product of winograd.h goes to all of its taps.
  template <int kVectors>
  void MultiplyProduct(int product, A* sums) const {
    const int m = parts_.winograd.size;
    const std::vector<int>& members = parts_.winograd.products()[product].members;
    const A* grad = panel_.data();
    A* to = served_.data();
    for (const auto& segment : strip_.segments()) {
      for (int row = 0; row < segment.rows; row += m, to += kPanel<A>) {
        V low(0), high(0);
        for (const int member : members) {
          if (row + member >= segment.rows) continue;
          const A* from = grad + (row + member) * kPanel<A>;
          low = low + V::Load(from), high = high + V::Load(from + V::kCount);
        }
        low.Store(to), high.Store(to + V::kCount);
      }
      grad += segment.rows * kPanel<A>;
    }
    Multiply<kVectors>({0, m, parts_.winograd.runs}, strip_.operand(product), m, served_.data(),
                       sums, members);
  }

  void MultiplyChannels(int column, A* sums) const {
    const int64_t row_step = strip_.row_step();
    for (int64_t tap = 0; tap < c_.taps; ++tap, sums += kWidestPanel) {
      V low(0), high(0);
      const A* grad = panel_.data();
      for (const auto& segment : strip_.segments()) {
        const A* input = segment.windows + tap * strip_.tap_step() + column;
        for (int i = 0; i < segment.rows; ++i, input += row_step, grad += kPanel<A>) {
          low = MulAdd(V::Load(input), V::Load(grad), low);
          high = MulAdd(V::Load(input + V::kCount), V::Load(grad + V::kCount), high);
        }
      }
      AddTo(sums, low), AddTo(sums + V::kCount, high);
    }
  }

  void AddToBias(int rows, A* sums) const {
    V low(0), high(0);
    for (const A* grad = panel_.data(); rows > 0; --rows, grad += kPanel<A>) {
      low = low + V::Load(grad), high = high + V::Load(grad + V::kCount);
    }
    AddTo(sums, low), AddTo(sums + V::kCount, high);
  }

  const Parts& parts_;
  const Conv1D& c_;
  const T *const input_, *const grad_;
  Strip<A> strip_;
  const Buffer<A> panel_, served_;  // The rows' gradients, and their sums for one product.
  const std::vector<int> alone_ = {0};
};

template <class T>
void SumAll(const Cpu& cpu, const Parts& parts, const T* input, const T* grad, T* grad_kernel,
            T* grad_bias) {
  using A = Wide<T>;
  using V = Lanes<A>;
  const Conv1D& c = parts.c;
  A* const sums = static_cast<A*>(cpu.scratch);
  const int64_t rows = c.batch * c.out_width, share = CeilDiv(rows, parts.count);
  // Each task fills its own strips, so columns are divided only for threads left idle.
  const int64_t whole = parts.count * c.groups;
  const int64_t sets =
      CeilDiv(parts.sets, std::min(CeilDiv(2 * cpu.threads + 1, whole), parts.sets));
  const int64_t pieces = CeilDiv(parts.sets, sets);
  const double cost = double(share + 8) * parts.entries * sets * kWidestPanel;
  cpu.ParallelRanges(whole * pieces, (1 << 21) / cost, [&](int64_t i, int64_t end) HWY_ATTR {
    WgradTask<T> summer(parts, input, grad);
    for (; i < end; ++i) {
      const int64_t part = i / pieces / c.groups, first = i % pieces * sets;
      summer.Run(part * share, std::min(rows, (part + 1) * share), i / pieces % c.groups, first,
                 std::min(first + sets, parts.sets), sums + part * parts.size);
    }
  });

  const int64_t grain = (1 << 12) / parts.count;
  cpu.ParallelRanges(parts.size / kWidestPanel, grain, [&](int64_t i, int64_t end) HWY_ATTR {
    for (; i < end; ++i) {
      const int64_t entry = i % parts.entries, set = i / parts.entries;
      const int64_t column = set % parts.sets * kWidestPanel;
      T* to = (entry + 1 < parts.entries ? grad_kernel + entry * c.filters() : grad_bias) +
              set / parts.sets * c.out_channels + column;
      const int64_t count = std::min<int64_t>(kWidestPanel, c.out_channels - column);
      for (int j = 0; j < count; j += V::kCount) {
        V sum(0);
        for (int64_t part = 0; part < parts.count; ++part) {
          sum = sum + V::Load(sums + part * parts.size + i * kWidestPanel + j);
        }
        StoreNarrow(sum, to + j, count - j);
      }
    }
  });
}

}  // namespace
}  // namespace diffops::conv1d::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops::conv1d {

template <class T>
int64_t WgradScratch(const Conv1D& c) {
  const Parts parts(c);
  return parts.count * parts.size * sizeof(Wide<T>);
}

template <class T>
void ConvolveKernelGrad(const Cpu& cpu, const Conv1D& c, const T* input, const T* grad,
                        T* grad_kernel, T* grad_bias) {
  if (c.batch == 0 || c.out_width == 0) {
    std::fill_n(grad_kernel, c.weights(), T{}), std::fill_n(grad_bias, c.filters(), T{});
    return;
  }
  DIFFOPS_DISPATCH(SumAll<T>)(cpu, Parts(c), input, grad, grad_kernel, grad_bias);
}

#define DIFFOPS_DEFINE(T)                          \
  template int64_t WgradScratch<T>(const Conv1D&); \
  template void ConvolveKernelGrad(const Cpu&, const Conv1D&, const T*, const T*, T*, T*);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::conv1d
#endif
