#!/bin/bash
# Replays seeded calls of every op under the sanitizers: scripts/sanitize.sh cpu|gpu [COUNT]
# It needs diffops installed, as ./run_tests.sh leaves it.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh
export DIFFOPS_PYTHON=$PWD/.venv/bin/python
calls=$(mktemp)
trap 'rm -f "$calls"' EXIT
python -m tests.fuzzing "${2:-1500}" --write "$calls"

if [[ $1 == gpu ]]; then
  scripts/bazel.sh build //tests:replay
  for tool in memcheck initcheck racecheck; do
    # racecheck fails inside cuBLAS, and initcheck must see what that writes.
    only=$([[ $tool == initcheck ]] || echo --kernel-name kns=diffops)
    compute-sanitizer --error-exitcode 1 --tool $tool $only bazel-bin/tests/replay gpu <"$calls"
  done
else
  scripts/bazel.sh build --config=sanitize //tests:replay
  # A target that the processor lacks falls back to the next.
  for target in avx512 avx2 baseline; do
    echo "Up to $target:"
    DIFFOPS_CPU_TARGET=$target bazel-bin/tests/replay cpu <"$calls"
  done
fi
