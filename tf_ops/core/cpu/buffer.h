// A CPU task's own working memory.
//
// malloc may put the small arrays of two threads on one cache line, which their cores then take
// from each other at every write. So these arrays own whole lines, in the pairs that cores fetch.
#pragma once

#include <cstdint>
#include <memory>
#include <new>
#include <vector>

#include "tf_ops/core/base.h"

namespace diffops {

template <class T>
struct PrivateAllocator {
  using value_type = T;

  PrivateAllocator() = default;
  template <class U>
  PrivateAllocator(PrivateAllocator<U>) {}

  static T* allocate(size_t count) {
    size_t bytes = count * sizeof(T);
#ifndef __SANITIZE_ADDRESS__  // Padding would hide an overrun.
    bytes = RoundUp(bytes, kAlignment);
#endif
    return static_cast<T*>(::operator new(bytes, std::align_val_t{kAlignment}));
  }

  static void deallocate(T* memory, size_t = 0) {
    ::operator delete(memory, std::align_val_t{kAlignment});
  }

  bool operator==(PrivateAllocator) const { return true; }
  bool operator!=(PrivateAllocator) const { return false; }

 private:
  static constexpr size_t kAlignment = 128;
};

template <class T>
using PrivateVector = std::vector<T, PrivateAllocator<T>>;

// Uninitialised, and of a fixed size.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count) : memory_(PrivateAllocator<T>::allocate(count)) {}

  T* data() const { return memory_.get(); }

 private:
  struct Free {
    void operator()(T* memory) const { PrivateAllocator<T>::deallocate(memory); }
  };
  std::unique_ptr<T, Free> memory_;
};

}  // namespace diffops
