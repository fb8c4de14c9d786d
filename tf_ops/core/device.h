// What a kernel may use of the device it runs on.
#pragma once

#include <cstdint>
#include <functional>

#include "tf_ops/core/base.h"

namespace diffops {

struct Cpu {
  void* scratch = nullptr;
  int threads = 1;
  std::function<void(std::function<void()>)> schedule;  // Any thread may call it.

  // Runs task(0) .. task(count - 1) on the framework's threads and this one.
  void ParallelFor(int64_t count, const std::function<void(int64_t)>& task) const;

  // Runs task(begin, end) over [0, count) in ranges of `grain`.
  void ParallelRanges(int64_t count, int64_t grain,
                      const std::function<void(int64_t, int64_t)>& task) const;
};

struct Gpu {
  void* scratch = nullptr;
  void* stream = nullptr;
  bool deterministic = false;
  // Whether the operands of float32 products may be rounded to TF32.
  bool tf32 = false;
};

// Divides scratch memory into arrays. Given null, it only measures, so that one constructor
// states both a kernel's layout and its size.
class Arena {
 public:
  explicit Arena(void* memory) : memory_(static_cast<char*>(memory)) {}

  template <class T>
  T* Take(int64_t count) {
    if (count == 0) return nullptr;
    const int64_t start = CeilDiv(bytes_, kAlignment) * kAlignment;
    bytes_ = start + count * static_cast<int64_t>(sizeof(T));
    return memory_ ? reinterpret_cast<T*>(memory_ + start) : nullptr;
  }

  int64_t bytes() const { return bytes_; }

 private:
  static constexpr int64_t kAlignment = 16;
  char* memory_;
  int64_t bytes_ = 0;
};

}  // namespace diffops
