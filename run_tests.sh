#!/bin/bash
# Sets everything up in .venv, then tests the installed wheel. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")"
source scripts/setup.sh
need_system_packages "/sbin/ldconfig -p | grep -cE 'lib(EGL|EGL_mesa|GL|OpenGL)\.so\.[01] ' | grep -x 4" \
  libegl1 libegl-mesa0 libgl1 libopengl0 libgl1-mesa-dri
need_system_packages "test -d /usr/share/assimp/models" assimp-testmodels
install_diffops test
# Without its dependencies, which would put tensorflow beside tensorflow-cpu.
pip install -q --no-deps "tf_keras==$(python -c 'import diffops._library as x; print(x.RELEASE)').*"
# NumPy's idle threads spin, and would take cores from the other workers.
export OPENBLAS_NUM_THREADS=1
python -m pytest --numprocesses=logical --maxprocesses=16 --dist=worksteal \
  --require-opengl --require-meshes "$@"
