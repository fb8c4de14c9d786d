#!/bin/bash
# Builds the manual in site/. A broken link, anchor or docstring fails it.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh
install_group docs
NO_MKDOCS_2_WARNING=1 mkdocs build --strict
