// The parts of the backward pass on the GPU. Each is defined for every floating-point type.
#pragma once

#include "tf_ops/core/gpu/cuda.cuh"
#include "tf_ops/sampling/sampling.h"

namespace diffops::sampling {

// The gradients to positions and weights.
template <class T>
void PointGrad(const Gpu&, const Sampling&, SamplingInputs<T>, SamplingGradients<T>);

// The gradient to the value has two algorithms. Given `peaks`, each slice's largest output gradient
// and largest weight, they add in fixed point, and so repeat bit for bit.

// For few queries. Returns false, having done nothing, if there are too many.
template <class T>
bool ValueGradByPixels(const Gpu&, const Sampling&, SamplingInputs<T>, SamplingGradients<T>,
                       const Wide<T>* peaks);

template <class T>
void ValueGradByQueries(const Gpu&, const Sampling&, SamplingInputs<T>, SamplingGradients<T>,
                        const Wide<T>* peaks, Arena scratch);

// Whether ValueGradByQueries finds the gradients to positions and weights too, by
// AllGradsByQueries.
constexpr int kAllGradsChannels = 64;
template <class T>
bool FindsAllGrads(const Sampling& s, const Wide<T>* peaks) {
  return sizeof(T) < 8 && !peaks && s.channels > 8 && s.channels <= kAllGradsChannels &&
         (!s.softmax || s.points <= 64) && RunsCodeFor(900);
}

struct PatchPlan;
template <class T>
void AllGradsByQueries(const Gpu&, const Sampling&, const PatchPlan&, SamplingInputs<T>,
                       SamplingGradients<T>, float* sums);

// Takes from `scratch` what ValueGradByQueries will.
template <class T>
void ReserveForValueGrad(const Gpu&, const Sampling&, Arena& scratch);

}  // namespace diffops::sampling
