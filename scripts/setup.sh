# Sourced from the top of the checkout. Makes and enters .venv, and defines the set-up steps.

if [[ ! -x .venv/bin/pip ]]; then
  "${PYTHON:-python3}" -m venv .venv || {
    echo "Python 3.10 or later is needed, with its venv module (Debian: python3-venv)." >&2
    exit 1
  }
fi
source .venv/bin/activate
unset PYTHON
export TF_CPP_MIN_LOG_LEVEL=${TF_CPP_MIN_LOG_LEVEL:-2}

# Installs Debian packages, unless the command in $1 shows that they are not needed.
need_system_packages() {
  local check=$1 sudo=()
  shift
  eval "$check" &>/dev/null && return
  if ! command -v apt-get >/dev/null; then
    echo "Install your system's equivalent of: $*" >&2
    return 1
  fi
  [[ $EUID == 0 ]] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# Builds diffops, and installs it with the extra in $1.
install_diffops() {
  need_system_packages "command -v g++" g++
  scripts/bazel.sh version >/dev/null &  # Fetches Bazel while pip works.
  local bazel=$!
  if ! python -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("tensorflow"))'; then
    local tensorflow=tensorflow
    [[ $(uname -m) == x86_64 ]] && tensorflow=tensorflow-cpu
    nvidia-smi -L &>/dev/null && tensorflow='tensorflow[and-cuda]'
    echo "Installing $tensorflow into .venv"
    pip install -q --upgrade 'pip>=25.1' 'setuptools>=77'
    pip install -q "$tensorflow==2.22.*"
  fi
  wait $bazel
  ./build_pip_pkg.sh
  local wheel=(dist/diffops-*.whl)
  pip install -q --force-reinstall --no-deps "${wheel[0]}"
  pip install -q "${wheel[0]}[$1]"
}

# Installs the dependency group in $1, from pyproject.toml.
install_group() {
  pip install -q 'pip>=25.1'
  pip install -q --group "$1"
}
