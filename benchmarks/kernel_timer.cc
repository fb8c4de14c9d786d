// Runs an op's kernels on the GPU without TensorFlow, between CUDA events. kernels.py calls it.
#include <algorithm>
#include <chrono>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "tf_ops/all_ops.h"
#if DIFFOPS_CUDA
#include "tf_ops/core/gpu/cuda.cuh"
#endif

namespace diffops {

struct HostTensor {
  void* data;
  int64_t bytes, dtype, rank;
  const int64_t* sizes;
};

struct Timing {
  const char *op, *attributes;
  const HostTensor* tensors;  // The inputs, then the outputs.
  int64_t inputs, outputs, deterministic, tf32, repeats, round_calls;
  double median_ms;
  int64_t scratch_bytes;
};

namespace {
#if DIFFOPS_CUDA

// Starts as NaN, so that reading or leaving anything unwritten shows in the result.
std::shared_ptr<void> AllocatePoisoned(int64_t bytes) {
  void* memory;
  CheckCuda(cudaMalloc(&memory, bytes));
  CheckCuda(cudaMemset(memory, 0xff, bytes));
  return {memory, cudaFree};
}

// Calls are timed in rounds. The stream is held until a whole round is queued, so that the host's
// time to launch does not count.
double MedianMilliseconds(const Op& op, const Call& call, int repeats, int round_calls) {
  cudaEvent_t start, end;
  CheckCuda(cudaEventCreate(&start));
  CheckCuda(cudaEventCreate(&end));
  std::vector<float> times(CeilDiv(repeats, round_calls));
  for (float& time : times) {
    const auto hold = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(2)); };
    CheckCuda(cudaLaunchHostFunc(nullptr, hold, nullptr));
    op.Run(call);
    CheckCuda(cudaEventRecord(start));
    for (int i = 0; i < round_calls; ++i) op.Run(call);
    CheckCuda(cudaEventRecord(end));
    CheckCuda(cudaEventSynchronize(end));
    CheckCuda(cudaEventElapsedTime(&time, start, end));
  }
  CheckCuda(cudaEventDestroy(start));
  CheckCuda(cudaEventDestroy(end));
  std::sort(times.begin(), times.end());
  return times[times.size() / 2] / round_calls;
}

void Time(Timing& timing) {
  const Op& op = FindOp(timing.op);
  const Attributes attributes(timing.attributes);
  Call call{attributes, Gpu{nullptr, nullptr, timing.deterministic != 0, timing.tf32 != 0}};
  std::vector<std::shared_ptr<void>> memory;
  for (int i = 0; i < timing.inputs + timing.outputs; ++i) {
    const HostTensor& host = timing.tensors[i];
    void* data = memory.emplace_back(AllocatePoisoned(host.bytes)).get();
    if (i < timing.inputs)
      CheckCuda(cudaMemcpy(data, host.data, host.bytes, cudaMemcpyHostToDevice));
    (i < timing.inputs ? call.inputs : call.outputs)
        .push_back({data, static_cast<DType>(host.dtype), {{host.sizes, host.sizes + host.rank}}});
  }
  const std::vector<Shape> shapes = op.shape_rule(attributes, call.InputShapes());
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (shapes[i].sizes != call.outputs.at(i).shape.sizes)
      Refuse("Output ", i, " must be ", shapes[i]);
  }
  timing.scratch_bytes = op.ScratchBytes(call);
  call.SetScratch(memory.emplace_back(AllocatePoisoned(timing.scratch_bytes)).get());
  op.Run(call);
  // A profiler needs only that one call.
  timing.median_ms =
      timing.repeats ? MedianMilliseconds(op, call, timing.repeats, timing.round_calls) : 0;
  for (int i = timing.inputs; i < timing.inputs + timing.outputs; ++i) {
    const HostTensor& host = timing.tensors[i];
    CheckCuda(cudaMemcpy(host.data, memory[i].get(), host.bytes, cudaMemcpyDeviceToHost));
  }
}

#else
void Time(Timing&) { Refuse("The kernel timer was built without CUDA."); }
#endif
}  // namespace

// Returns null, or what went wrong.
extern "C" const char* diffops_time_kernel(Timing* timing) {
  static thread_local std::string message;
  try {
    Time(*timing);
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}

}  // namespace diffops
