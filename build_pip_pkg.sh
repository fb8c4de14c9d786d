#!/bin/bash
# Writes one wheel to dist/. It builds against the TensorFlow that python3 imports, or else against
# a fetched one. With --release, the wheel serves every supported TensorFlow and GPU.
set -euo pipefail
cd "$(dirname "$0")"
case "$*" in
  "") ;;
  --release) exec scripts/release.sh ;;
  *) echo "usage: $0 [--release]" >&2 && exit 2 ;;
esac

rm -rf build dist/diffops-*.whl
"${PYTHON:-python3}" -m pip wheel --verbose --no-deps --wheel-dir dist . 2>&1 |
  grep --line-buffered -vE '^ *(running|creating|copying|adding|writing|reading|installing|removing) '
ls dist/diffops-*.whl
