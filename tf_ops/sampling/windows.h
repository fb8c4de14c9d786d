// Reads a deformable convolution's windows from its op's attributes.
#pragma once

#include "tf_ops/core/attributes.h"
#include "tf_ops/core/base.h"
#include "tf_ops/core/shape.h"

namespace diffops::sampling {

constexpr int kMaxWindowSide = 1 << 10;

inline int64_t Product(int64_t a, int64_t b) {
  return a == kUnknown || b == kUnknown ? kUnknown : a * b;
}

// Along the rows (0) or the columns (1).
struct Windows {
  int64_t kernel, stride, dilation, padding;

  Windows(const Attributes& attributes, int axis)
      : Windows(attributes, axis, Read(attributes, "kernel_size", axis, 1, kMaxWindowSide)) {}

  // The kernel's size may be unknown. An empty `padding` is "same".
  Windows(const Attributes& attributes, int axis, int64_t kernel)
      : kernel(kernel),
        stride(Read(attributes, "strides", axis, 1, 1 << 20)),
        dilation(Read(attributes, "dilation_rate", axis, 1, 1 << 12)),
        padding(attributes.Ints("padding").empty()
                    ? (span() - 1) / 2
                    : Read(attributes, "padding", axis, 0, 1 << 22)) {}

  int64_t span() const { return dilation * (kernel - 1) + 1; }

  int64_t Output(int64_t input) const {
    if (input == kUnknown || kernel == kUnknown) return kUnknown;
    const int64_t padded = input + 2 * padding;
    if (padded >= span()) return (padded - span()) / stride + 1;
    if (input == 0) return 0;
    Refuse("`kernel_size` with its dilation must fit the padded image's ", padded, " pixels, got ",
           span(), ".");
  }

 private:
  static int64_t Read(const Attributes& attributes, const char* name, int axis, int least,
                      int most) {
    const std::vector<int64_t> pair = attributes.Ints(name);
    if (pair.size() != 2) Refuse("`", name, "` must have 2 entries, got ", pair.size(), ".");
    if (pair[axis] < least || pair[axis] > most) {
      Refuse("`", name, "` must be from ", least, " to ", most, ", got ", pair[axis], ".");
    }
    return pair[axis];
  }
};

}  // namespace diffops::sampling
