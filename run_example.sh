#!/bin/bash
# Sets everything up in .venv, then fits a sphere to a mesh. Arguments go to examples/fit_mesh.py.
set -euo pipefail
pushd "$(dirname "$0")" >/dev/null
source scripts/setup.sh
install_diffops examples
example=$PWD/examples/fit_mesh.py
popd >/dev/null
python "$example" "$@"
