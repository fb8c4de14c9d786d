/* The library registers itself when loaded, so it exports only its queries, and its static CUDA
   runtime never meets TensorFlow's. Type information stays shared with TensorFlow. */
{
  global: _ZTI*; _ZTS*; diffops_*;
  local: *;
};
