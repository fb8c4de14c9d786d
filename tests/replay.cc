// Runs recorded op calls without TensorFlow, for the sanitizers: replay cpu|gpu < calls.
//
// `python -m tests.fuzzing` writes the calls. Each runs twice, on outputs and scratch filled first
// with NaN and then with other bytes, and must give the same bytes both times.
#include <cstring>
#include <iostream>
#include <memory>
#include <mutex>
#include <thread>

#include "tf_ops/all_ops.h"
#if DIFFOPS_CUDA
#include "tf_ops/core/gpu/cuda.cuh"
#endif

// Under a sanitizer Highway checks its own arguments, and this is all that it needs linked for
// that.
namespace hwy {
[[noreturn]] void Abort(const char* file, int line, const char*, ...) {
  std::cerr << file << ":" << line << ": a check of Highway's failed.\n";
  std::abort();
}
}  // namespace hwy

namespace diffops {
namespace {

constexpr int64_t kLargest = 1 << 26;  // In bytes. Calls that need more are only checked.
constexpr int kSizeOf[] = {4, 8, 2, 2, 4, 8, 1, 1};  // By DType.
bool on_gpu = false;

// Exactly as large as it was asked to be, so that a sanitizer sees any step past its end.
class Memory {
 public:
  explicit Memory(int64_t bytes) : bytes_(bytes) {
#if DIFFOPS_CUDA
    if (on_gpu) {
      void* data = nullptr;
      CheckCuda(cudaMalloc(&data, bytes));
      data_ = {data, cudaFree};
      return;
    }
#endif
    data_ = {bytes ? std::malloc(bytes) : nullptr, std::free};
  }

  void* data() const { return data_.get(); }
  void Write(const std::string& from) const { Copy(data(), from.data()); }
  void Fill(char byte) const { Write(std::string(bytes_, byte)); }

  std::string Read() const {
    std::string to(bytes_, 0);
    Copy(to.data(), data());
    return to;
  }

 private:
  void Copy(void* to, const void* from) const {
    if (bytes_ == 0) return;
#if DIFFOPS_CUDA
    if (on_gpu) return CheckCuda(cudaMemcpy(to, from, bytes_, cudaMemcpyDefault));
#endif
    std::memcpy(to, from, bytes_);
  }

  int64_t bytes_;
  std::shared_ptr<void> data_;
};

int64_t ReadNumber() {
  int64_t number = 0;
  std::cin.read(reinterpret_cast<char*>(&number), sizeof(number));
  return number;
}

std::string ReadBytes() {
  std::string bytes(ReadNumber(), 0);
  std::cin.read(bytes.data(), bytes.size());
  return bytes;
}

double BytesOf(const Tensor& tensor) {
  double bytes = kSizeOf[int(tensor.dtype)];
  for (const int64_t size : tensor.shape.sizes) bytes *= size;
  return bytes;
}

// Returns the outputs, or none if the call is too large. Without `fill`, memory starts unwritten.
std::vector<std::string> RunOnce(const Op& op, Call call, const char* fill) {
  std::vector<Memory> memory;
  for (Tensor& output : call.outputs) {
    if (BytesOf(output) > kLargest) return {};
    output.data = memory.emplace_back(BytesOf(output)).data();
  }
  if (op.ScratchBytes(call) > kLargest) return {};
  call.SetScratch(memory.emplace_back(op.ScratchBytes(call)).data());
  for (const Memory& block : memory) {
    if (fill) block.Fill(*fill);
  }
  op.Run(call);
  memory.pop_back();
  std::vector<std::string> results;
  for (const Memory& block : memory) results.push_back(block.Read());
  return results;
}

// Returns whether the call reached the kernels.
bool ReplayCall(const Op& op, [[maybe_unused]] int64_t number) {
  const Attributes attributes(ReadBytes());
  std::vector<std::thread> threads;
  const auto join = [](std::vector<std::thread>* started) {
    for (std::thread& thread : *started) thread.join();
  };
  const std::unique_ptr<std::vector<std::thread>, decltype(join)> joiner(&threads, join);
  std::mutex mutex;
  const auto schedule = [&](std::function<void()> task) {
    const std::lock_guard lock(mutex);
    threads.emplace_back(task);
  };
  Call call{attributes, Cpu{nullptr, 3, schedule}};
  std::vector<Memory> inputs;
  for (int64_t count = ReadNumber(); count > 0; --count) {
    Tensor& input = call.inputs.emplace_back(Tensor{nullptr, DType(ReadNumber())});
    for (int64_t rank = ReadNumber(); rank > 0; --rank) input.shape.sizes.push_back(ReadNumber());
    const std::string bytes = ReadBytes();
    input.data = inputs.emplace_back(bytes.size()).data();
    inputs.back().Write(bytes);
  }
  std::vector<DType> types(ReadNumber());
  for (DType& type : types) type = DType(ReadNumber());
  try {
    for (const Shape& shape : op.OutputShapes(attributes, call.InputShapes())) {
      call.outputs.push_back({nullptr, types.at(call.outputs.size()), shape});
    }
    if (!op.run) return false;
#if DIFFOPS_CUDA
    if (on_gpu) {
      call.device = Gpu{nullptr, nullptr, false, number % 2 == 0};
      RunOnce(op, call, nullptr);
      std::get<Gpu>(call.device).deterministic = true;
    }
#endif
    const std::vector<std::string> first = RunOnce(op, call, "\xff");
    if (first != RunOnce(op, call, "\x3c")) {
      throw std::runtime_error("The result depends on what the outputs or the scratch held.");
    }
    return !first.empty();
  } catch (const InvalidArgument&) {
    return false;
  }
}

}  // namespace
}  // namespace diffops

int main(int count, char** arguments) {
  using namespace diffops;
  on_gpu = count == 2 && arguments[1] == std::string("gpu");
  if (count != 2 || (on_gpu ? !DIFFOPS_CUDA : arguments[1] != std::string("cpu"))) {
    return std::cerr << "Usage: replay cpu|gpu < calls. The GPU needs a CUDA build.\n", 2;
  }
  int64_t calls = 0, ran = 0, failed = 0;
  for (std::string name; !(name = ReadBytes()).empty(); ++calls) {
    try {
      ran += ReplayCall(FindOp(name), calls);
    } catch (const std::exception& error) {
      std::cerr << "Call " << calls << ", " << name << ": " << error.what() << "\n";
      ++failed;
    }
  }
  std::cout << calls << " calls: " << ran << " ran, " << failed << " failed.\n";
  return failed || !ran;
}
