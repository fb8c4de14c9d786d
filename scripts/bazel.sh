#!/bin/bash
# Runs the Bazel release that .bazelversion pins, fetching it on first use: scripts/bazel.sh ARGS
set -euo pipefail
cd "$(dirname "$0")/.."
version=$(<.bazelversion)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/diffops
conda_bazel=$cache/bazel-$version
bazelisk_version=1.28.1
mkdir -p "$cache"

has() { command -v "$1" >/dev/null; }

# Prints bazelisk's path, or nothing if it cannot be had.
find_bazelisk() {
  has bazelisk && { command -v bazelisk; return; }
  local arch=amd64 file=$cache/bazelisk-$bazelisk_version
  [[ $(uname -m) == aarch64 ]] && arch=arm64
  if [[ ! -x $file ]]; then
    if has npm && npm install --silent --prefix "$cache/npm" "@bazel/bazelisk@$bazelisk_version" >&2; then
      cp "$cache/npm/node_modules/@bazel/bazelisk/bazelisk-linux_$arch" "$file.part"
    else
      local releases=https://github.com/bazelbuild/bazelisk/releases/download
      curl -fsSL "$releases/v$bazelisk_version/bazelisk-linux-$arch" -o "$file.part" || return 0
    fi
    chmod +x "$file.part" && mv "$file.part" "$file"
  fi
  echo "$file"
}

install_conda_bazel() {
  local conda
  for conda in micromamba conda; do
    has $conda || continue
    echo "bazelisk cannot download Bazel $version; taking it from conda-forge." >&2
    $conda create -y -q -p "$conda_bazel" --override-channels -c conda-forge "bazel=$version" >&2
    return
  done
  echo "Bazel $version cannot be downloaded. Install one of these, and run this again:" >&2
  echo "  bazelisk (npm install -g @bazel/bazelisk), with access to releases.bazel.build" >&2
  echo "  micromamba or conda, with access to conda-forge" >&2
  exit 1
}

bazel=$(find_bazelisk)
startup=(--max_idle_secs=300)
if [[ ! -x $conda_bazel/bin/bazel-real ]] && ! { [[ $bazel ]] && "$bazel" --version &>/dev/null; }; then
  install_conda_bazel
fi
if [[ -x $conda_bazel/bin/bazel-real ]]; then
  export JAVA_HOME=$conda_bazel/lib/jvm USE_BAZEL_VERSION=$conda_bazel/bin/bazel-real
  bazel=${bazel:-$USE_BAZEL_VERSION}
  startup+=(--output_user_root="$conda_bazel/share/bazel") # It finds its libraries nowhere else.
fi

# The disk cache serves builds in other folders, as pip makes.
[[ ${1:-} == build || ${1:-} == test ]] && set -- "$1" --disk_cache="$cache/actions" "${@:2}"
exec "$bazel" "${startup[@]}" "$@"
