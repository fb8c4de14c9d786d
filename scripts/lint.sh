#!/bin/bash
# Checks the formatting, lint and types of every source. With --fix, mends what it can.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh
install_group lint
buildifier=(npx --yes @bazel/buildifier@8.2.1)
sources() { git ls-files --cached --others --exclude-standard "$@"; }
mapfile -t cpp < <(sources '*.cc' '*.h' '*.cu' '*.cuh')
mapfile -t bazel < <(sources '*BUILD' '*WORKSPACE' '*.bzl')

if [[ ${1:-} == --fix ]]; then
  ruff format
  ruff check --fix
  clang-format -i "${cpp[@]}"
  "${buildifier[@]}" "${bazel[@]}"
fi
ruff format --check
ruff check
mypy
clang-format --dry-run --Werror "${cpp[@]}"
# The rules that buildifier would load from rules_cc are native in the pinned Bazel.
"${buildifier[@]}" -mode=check -lint=warn \
  -warnings=-native-cc-binary,-native-cc-library,-native-cc-test,-native-cc-toolchain,-native-cc-toolchain-suite,-native-py \
  "${bazel[@]}"
