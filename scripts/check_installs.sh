#!/bin/bash
# Installs diffops in each documented way, and runs the example from outside the checkout.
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
  local tensorflow=$1 other=$2 source=$3
  echo "== pip install $source, beside $tensorflow"
  if [[ ! -d $tensorflow ]]; then
    python3 -m venv "$tensorflow"
    "$tensorflow/bin/pip" install -q "$tensorflow==2.22.*"
  fi
  "$tensorflow/bin/pip" uninstall -q -y diffops
  "$tensorflow/bin/pip" install -q "$source"
  if "$tensorflow/bin/pip" show -q "$other" 2>/dev/null; then
    echo "Installing diffops brought in $other." >&2
    exit 1
  fi
  "$tensorflow/bin/python" examples/fit_mesh.py --steps 5
}

wheel=("$root"/dist/diffops-*-py3-none-linux_*.whl)
check tensorflow tensorflow-cpu "${wheel[0]}[examples]"
check tensorflow-cpu tensorflow "./source[examples]"
DIFFOPS_CUDA_ARCHS=none check tensorflow-cpu tensorflow "git+file://$root"
