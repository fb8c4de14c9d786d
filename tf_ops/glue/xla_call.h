// What the XLA lowering and the XLA handler agree on.
//
// Every op becomes a custom call to one target. Its operands are the op's inputs; its results are
// the op's outputs and then the scratch bytes. It has three attributes: `op` (the name),
// `attributes` (their text) and `deterministic`, which is fixed at compilation since the size of
// the scratch depends on it.
#pragma once

namespace diffops::glue {

constexpr char kCustomCallTarget[] = "diffops";

}  // namespace diffops::glue
