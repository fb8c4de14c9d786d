// A CPU task's own working memory.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>

#include "tf_ops/core/base.h"

namespace diffops {

// Uninitialised, and aligned to a cache line.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count)
      : memory_(static_cast<T*>(std::aligned_alloc(64, RoundUp(count * sizeof(T) + 1, 64)))) {
    if (!memory_) throw std::bad_alloc();
  }

  T* data() const { return memory_.get(); }

 private:
  struct Free {
    void operator()(T* memory) const { std::free(memory); }
  };
  std::unique_ptr<T, Free> memory_;
};

}  // namespace diffops
