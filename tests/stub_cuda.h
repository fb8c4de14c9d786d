// A CUDA runtime that runs nothing, and fails every launch that one kind of card could not make.
#pragma once

#include <vector>

namespace diffops::stub {

// From the technical specifications in the CUDA C++ Programming Guide.
struct Card {
  int arch;  // Such as 86.
  int block_shared_bytes, processor_shared_bytes, processor_threads, processors;
  bool has_wgmma;
};

const std::vector<Card>& Cards();

// Makes one of Cards() the current device.
void UseCard(int index);

// How many kernels have been launched.
long Launches();

}  // namespace diffops::stub
