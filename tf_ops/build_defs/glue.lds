/* The glue registers itself when loaded. Only type information stays shared with TensorFlow. */
{
  global: _ZTI*; _ZTS*;
  local: *;
};
