#!/bin/bash
# Installs diffops in each documented way, each beside another TensorFlow. From outside the checkout
# it then runs the example, and a quick part of the tests.
# Needs the wheel that build_pip_pkg.sh writes.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -r "$root/examples" .
# pip builds in the folder that it is given, so it gets a copy.
mkdir source
git -C "$root" ls-files -z --cached --others --exclude-standard |
  tar -C "$root" --null --ignore-failed-read -cT - | tar -xC source
export TF_CPP_MIN_LOG_LEVEL=2

check() {
  local source=$1 before
  shift
  echo "== pip install $source, beside $*"
  python3 -m venv --clear venv
  venv/bin/pip install -q --no-compile "$@" hypothesis pytest shapely tqdm \
    charset-normalizer mapbox-earcut pillow scipy trimesh
  before=$(venv/bin/pip freeze)
  venv/bin/pip install -q "$source"
  diff <(echo "$before") <(venv/bin/pip freeze --exclude diffops)
  venv/bin/python examples/fit_mesh.py --steps 5
  venv/bin/python -m diffops >/dev/null
  [[ $source == *.whl ]] || (cd source && ../venv/bin/python -m pytest -q --device=cpu "${quick[@]}")
}

quick=(
  -m "not slow" tests/test_{released,private_names,raw_ops,accelerate,accelerate_in_place}.py
  tests/everywhere/test_dynamic_sizes.py tests/layers/test_{inner_product,sampling_layers}.py
)
wheel=("$root"/dist/diffops-*-py3-none-linux_*.whl)
check "${wheel[0]}" 'tensorflow==2.22.*'
export DIFFOPS_CUDA_ARCHS=none
check ./source 'tensorflow==2.20.*' 'keras==3.12.*'
check "git+file://$root" 'tensorflow==2.21.*' keras==3.13.2  # As on Colab.
# keras-hub does not import under the newest Keras. Its dependencies would pin TensorFlow.
venv/bin/pip install -q --no-compile --no-deps 'keras-hub==0.26.*'
venv/bin/pip install -q --no-compile huggingface_hub kagglehub regex safetensors sentencepiece
cd source
../venv/bin/python -m pytest -q --device=cpu --require-hub tests/test_real_models.py -k "not wav2vec2"
