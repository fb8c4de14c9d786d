/* Exports our own names alone, so that the static CUDA runtime never meets TensorFlow's. */
{
  global: _ZN7diffops*; _ZNK7diffops*; _ZT?N7diffops*; diffops_*;
  local: *;
};
