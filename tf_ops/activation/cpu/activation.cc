// Activations and their gradients, elementwise on the CPU, and a bias's gradient as sums of
// columns. They run where a product has not fused them.
#include "tf_ops/core/cpu/simd.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/activation/cpu/activation.cc"
#include "hwy/foreach_target.h"
#include "tf_ops/activation/cpu/activation-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diffops::activation::HWY_NAMESPACE {
namespace {

template <class T>
void ActivateRange(Epilogue<T> epilogue, int64_t columns, const T* from, T* to, int64_t begin,
                   int64_t end) {
  while (begin < end) {
    const int64_t column = begin % columns, count = std::min(columns - column, end - begin);
    ActivateRows(from + begin, 0, epilogue.bias ? epilogue.bias + column : nullptr,
                 epilogue.activation, 1, count, to + begin, 0);
    begin += count;
  }
}

template <class T>
void GradientOfRange(Activation activation, int64_t count, const T* saved, const T* grad, T* to) {
  for (int64_t i = 0; i < count; i += Lanes<Wide<T>>::kCount) {
    const int64_t left = count - i;
    StoreNarrow(TimesSlope(activation, LoadWide(saved + i, left), LoadWide(grad + i, left)), to + i,
                left);
  }
}

template <class T>
void GradientOfColumns(const Cpu& cpu, const EpilogueGrad<T>& e) {
  auto* const sums = static_cast<Wide<T>*>(cpu.scratch);
  const int64_t parts = EpilogueGradParts(e.rows, e.columns), share = CeilDiv(e.rows, parts),
                columns = e.columns;
  const auto add = [&](const auto* row, Wide<T>* to) HWY_ATTR {
    ActivateRows(to, 0, row, Activation::kLinear, 1, columns, to, 0);
  };
  cpu.ParallelRanges(
      parts, (1 << 16) / (share * columns + 1), [&](int64_t part, int64_t end) HWY_ATTR {
        std::fill(sums + part * columns, sums + end * columns, 0);
        for (int64_t row = part * share; row < std::min(end * share, e.rows); ++row) {
          const int64_t first = row * columns;
          if (e.to)
            GradientOfRange(e.activation, columns, e.saved + first, e.grad + first, e.to + first);
          add((e.to ? e.to : e.grad) + first, sums + row / share * columns);
        }
      });
  for (int64_t part = 1; part < parts; ++part) add(sums + part * columns, sums);
  Convert(sums, columns, e.grad_bias);
}

}  // namespace
}  // namespace diffops::activation::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diffops::activation {

constexpr int64_t kElementsPerTask = 1 << 16;

template <class T>
void Activate(const Cpu& cpu, Epilogue<T> epilogue, int64_t rows, int64_t columns, const T* from,
              T* to) {
  const auto activate = DIFFOPS_DISPATCH(ActivateRange<T>);
  cpu.ParallelRanges(rows * columns, kElementsPerTask, [&](int64_t begin, int64_t end) {
    activate(epilogue, columns, from, to, begin, end);
  });
}

template <class T>
void ActivationGrad(const Cpu& cpu, Activation activation, int64_t count, const T* saved,
                    const T* grad, T* to) {
  const auto gradient = DIFFOPS_DISPATCH(GradientOfRange<T>);
  cpu.ParallelRanges(count, kElementsPerTask, [&](int64_t begin, int64_t end) {
    gradient(activation, end - begin, saved + begin, grad + begin, to + begin);
  });
}

template <class T>
void Backpropagate(const Cpu& cpu, const EpilogueGrad<T>& e) {
  DIFFOPS_DISPATCH(GradientOfColumns<T>)(cpu, e);
}

#define DIFFOPS_DEFINE(T)                                                          \
  template void Backpropagate(const Cpu&, const EpilogueGrad<T>&);                 \
  template void Activate(const Cpu&, Epilogue<T>, int64_t, int64_t, const T*, T*); \
  template void ActivationGrad(const Cpu&, Activation, int64_t, const T*, const T*, T*);
DIFFOPS_FOR_EACH_FLOAT(DIFFOPS_DEFINE)

}  // namespace diffops::activation
#endif
