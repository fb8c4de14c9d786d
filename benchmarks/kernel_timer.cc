// Runs any op's kernels on the GPU without TensorFlow, between CUDA events. kernels.py calls it.
// The outputs' shapes and types, and the attributes that are not given, come from the op.
#if DIFFOPS_CUDA
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <regex>
#include <thread>

#include "tf_ops/all_ops.h"

namespace diffops::benchmark {

struct DeviceTensor {
  void* data;
  const char* dtype;  // NumPy's name.
  int64_t argument;   // Which of the op's inputs it is, or is in the list of.
  int64_t rank, sizes[8];
};

struct Timing {
  const char *op, *attributes;
  int64_t deterministic, tf32, input_count, output_count, scratch_bytes;
  double milliseconds;
  DeviceTensor inputs[16], outputs[16];
};

namespace {

struct TypeName {
  const char *numpy, *schema;
  DType dtype;
  int bytes;
};

const TypeName& FindType(const std::string& name) {
  static const TypeName kTypes[] = {
      {"float32", "float", DType::kFloat32, 4}, {"float64", "double", DType::kFloat64, 8},
      {"float16", "half", DType::kFloat16, 2},  {"bfloat16", "bfloat16", DType::kBFloat16, 2},
      {"int32", "int32", DType::kInt32, 4},     {"int64", "int64", DType::kInt64, 8},
      {"int8", "int8", DType::kInt8, 1},        {"uint8", "uint8", DType::kUInt8, 1}};
  for (const TypeName& type : kTypes) {
    if (name == type.numpy || name == type.schema) return type;
  }
  Refuse("There is no type named ", name, ".");
}

// The given attributes, then the lists' lengths, then the defaults. The first of a name counts.
// Returns the type of each output too.
std::pair<Attributes, std::vector<TypeName>> ReadSchema(const Op& op, const Timing& timing) {
  const std::regex argument(R"(\w+: (?:(\w+) \* )?(\w+))"), with_default(R"((\w+): .* = (.*))");
  Attributes attributes(timing.attributes);
  std::smatch match;
  for (int64_t index = 0; index < int64_t(op.inputs.size()); ++index) {
    std::regex_match(op.inputs[index].schema(), match, argument);
    int64_t length = 0;
    for (int i = 0; i < timing.input_count; ++i) {
      if (timing.inputs[i].argument != index) continue;
      if (++length == 1) attributes.AddString(match.str(2), timing.inputs[i].dtype);
    }
    if (match[1].matched) attributes.AddInts(match.str(1), {length});
  }
  for (const std::string& spec : op.attributes) {
    if (!std::regex_match(spec, match, with_default)) continue;
    const std::string value = std::regex_replace(match.str(2), std::regex(R"(['\[\] ])"), "");
    attributes.AddString(match.str(1), value == "true" ? "1" : value == "false" ? "0" : value);
  }
  std::vector<TypeName> types;
  for (const Argument& output : op.outputs) {
    const std::string& spec = output.schema();
    std::regex_match(spec, match, argument);
    const bool varies = (";" + attributes.text()).find(";" + match.str(2) + "=") != spec.npos;
    const TypeName& type =
        FindType(varies ? std::string(attributes.String(match.str(2))) : match.str(2));
    types.insert(types.end(), match[1].matched ? attributes.Int(match.str(1)) : 1, type);
  }
  return {attributes, types};
}

void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

std::vector<std::shared_ptr<void>> allocations;

// Starts as NaN, so that reading or leaving anything unwritten shows in the result.
void* Allocate(int64_t bytes) {
  void* memory;
  Check(cudaMalloc(&memory, bytes));
  allocations.emplace_back(memory, cudaFree);
  Check(cudaMemset(memory, 0xff, bytes));
  return memory;
}

// The stream is held until the whole round is queued, so the host's time to launch does not count.
float TimeRound(const Op& op, const Call& call, int calls) {
  cudaEvent_t start, end;
  Check(cudaEventCreate(&start));
  Check(cudaEventCreate(&end));
  const auto hold = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(2)); };
  Check(cudaLaunchHostFunc(nullptr, hold, nullptr));
  op.Run(call);
  Check(cudaEventRecord(start));
  for (int i = 0; i < calls; ++i) op.Run(call);
  Check(cudaEventRecord(end));
  Check(cudaEventSynchronize(end));
  float milliseconds;
  Check(cudaEventElapsedTime(&milliseconds, start, end));
  Check(cudaEventDestroy(start));
  Check(cudaEventDestroy(end));
  return milliseconds / calls;
}

void Time(Timing& timing) {
  const Op& op = FindOp(timing.op);
  const auto [attributes, types] = ReadSchema(op, timing);
  Call call{attributes, Gpu{nullptr, nullptr, timing.deterministic != 0, timing.tf32 != 0}};
  for (int i = 0; i < timing.input_count; ++i) {
    const DeviceTensor& x = timing.inputs[i];
    call.inputs.push_back({x.data, FindType(x.dtype).dtype, {{x.sizes, x.sizes + x.rank}}});
  }
  for (const Shape& shape : op.OutputShapes(attributes, call.InputShapes())) {
    const TypeName& type = types.at(timing.output_count);
    DeviceTensor& output = timing.outputs[timing.output_count++];
    output = {Allocate(shape.elements() * type.bytes), type.numpy, 0, shape.rank(), {}};
    std::copy(shape.sizes.begin(), shape.sizes.end(), output.sizes);
    call.outputs.push_back({output.data, type.dtype, shape});
  }
  timing.scratch_bytes = op.ScratchBytes(call);
  call.SetScratch(Allocate(timing.scratch_bytes));
  op.Run(call);  // Loads the kernels.
  // A GPU's clock falls under a long load, so a round lasts about 5 ms at most.
  const int calls = std::clamp(5 / TimeRound(op, call, 1), 1.f, 10.f);
  float rounds[3];
  for (float& round : rounds) round = TimeRound(op, call, calls);
  std::sort(rounds, rounds + 3);
  timing.milliseconds = rounds[1];
  allocations.pop_back();
}

// Returns null, or what went wrong.
template <class Body>
const char* Guard(Body body) {
  static std::string message;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}

}  // namespace

extern "C" const char* diffops_upload(DeviceTensor* to, const void* from, size_t bytes) {
  return Guard(
      [&] { Check(cudaMemcpy(to->data = Allocate(bytes), from, bytes, cudaMemcpyHostToDevice)); });
}

extern "C" const char* diffops_download(void* to, const DeviceTensor* from, size_t bytes) {
  return Guard([&] { Check(cudaMemcpy(to, from->data, bytes, cudaMemcpyDeviceToHost)); });
}

extern "C" const char* diffops_time(Timing* timing) {
  return Guard([&] { Time(*timing); });
}

extern "C" const char* diffops_free_all() {
  return Guard([] { allocations.clear(); });
}

}  // namespace diffops::benchmark
#endif
