#!/bin/bash
# Writes the manylinux wheel to dist/, for `build_pip_pkg.sh --release`. Needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=${XDG_CACHE_HOME:-$HOME/.cache}/diffops/release
machine=$(uname -m)

# The sysroot is older than TensorFlow's own, and CUDA 12 runs on every driver that TensorFlow does.
platform=linux-${machine/x86_/}
[[ -x $tools/conda/bin/nvcc ]] ||
  micromamba create -y -q -p "$tools/conda" --override-channels -c conda-forge \
    "gxx_impl_$platform=11" "sysroot_$platform=2.17" cuda-{nvcc-tools,nvcc-impl,cudart-static}=12.9
# Its linker would write this folder into the libraries.
sed -i 's/%{!static:-rpath [^}]*}//' "$tools"/conda/lib/gcc/*/*/specs
export CUDA_HOME=$tools/conda DIFFOPS_CUDA_ARCHS=${DIFFOPS_CUDA_ARCHS:-all}
export CC=$tools/conda/bin/$machine-conda-linux-gnu-gcc
export NVCC_CCBIN=${CC%cc}++
# With its own libstdc++, the wheel loads beside any other.
export BAZEL_LINKOPTS=-Wl,--exclude-libs,libstdc++.a BAZEL_LINKLIBS=-l%:libstdc++.a:-lm

"${PYTHON:-python3}" -m venv "$tools/venv"
export PYTHON=$tools/venv/bin/python PATH=$tools/venv/bin:$PATH
pip install -q 'pip>=25.1'
pip install -q --group release
tensorflow=tensorflow
[[ $machine == x86_64 ]] && tensorflow=tensorflow-cpu
folders=()
for release in $(cd python/diffops && python -c 'import _releases; print(*_releases.SUPPORTED)'); do
  folders+=("$tools/tensorflow-$release")
  [[ -d ${folders[-1]} ]] ||
    pip install -q --no-deps --no-compile --target "${folders[-1]}" "$tensorflow==$release.*"
done

DIFFOPS_TENSORFLOWS=$(IFS=: && echo "${folders[*]}") ./build_pip_pkg.sh
# TensorFlow has loaded its own libraries by the time that ours ask for them.
auditwheel repair --exclude 'libtensorflow_*' --plat "manylinux_2_27_$machine" --only-plat \
  --wheel-dir dist dist/diffops-*-linux_*.whl
rm dist/diffops-*-linux_*.whl
ls dist/diffops-*.whl
