// Spares a large result on the CPU most of its page faults.
#pragma once

#include <sys/mman.h>

#include <cstdint>

#include "tf_ops/core/base.h"

namespace diffops::glue {

// malloc often maps a large block afresh for every call, and faulting it in 4 KiB at a time can
// take as long as the kernel that fills it. The system may ignore this advice.
inline void AskForHugePages(void* data, uintptr_t bytes) {
  constexpr uintptr_t kHugePage = 2 << 20;
  if (bytes < 2 * kHugePage) return;
  const auto start = reinterpret_cast<uintptr_t>(data), first = RoundUp(start, kHugePage);
  madvise(reinterpret_cast<void*>(first), (start + bytes - first) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
}

}  // namespace diffops::glue
