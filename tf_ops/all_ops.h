// The list of every op in the library.
#pragma once

#include <string_view>
#include <vector>

#include "tf_ops/core/op.h"

namespace diffops {

const std::vector<Op>& AllOps();

// Throws InvalidArgument if there is no such op.
const Op& FindOp(std::string_view name);

}  // namespace diffops
