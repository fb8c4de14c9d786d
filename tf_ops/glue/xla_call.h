// What the XLA lowering and the XLA handler agree on.
//
// Every op becomes a custom call to one target. Its operands are the op's inputs; its results are
// the op's outputs and then the scratch bytes. It has four attributes: `op` (the name),
// `attributes` (their text), and `deterministic` and `tf32`, which are fixed at compilation since
// the size of the scratch depends on them.
#pragma once

namespace diffops::glue {

constexpr char kCustomCallTarget[] = "diffops";

}  // namespace diffops::glue
