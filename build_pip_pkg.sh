#!/bin/bash
# Writes one wheel to dist/. With --release, it covers every GPU from sm_75 to the newest that nvcc
# knows. It builds against the TensorFlow that python3 imports, or else against a fetched one.
set -euo pipefail
cd "$(dirname "$0")"
case "$*" in
  "") ;;
  --release) export DIFFOPS_CUDA_ARCHS=all ;;
  *) echo "usage: $0 [--release]" >&2 && exit 2 ;;
esac

rm -rf build dist/diffops-*.whl
"${PYTHON:-python3}" -m pip wheel --verbose --no-deps --wheel-dir dist . 2>&1 |
  grep --line-buffered -vE '^ *(running|creating|copying|adding|writing|reading|installing|removing) '
ls dist/diffops-*.whl
