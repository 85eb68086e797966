#!/usr/bin/env bash
# Installs a wheel, and then the last commit by its git URL, outside the checkout and without PyTorch, and uses each.
set -euo pipefail
project=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

export CAFFE_PYTHON=${CAFFE_PYTHON:-$project/.caffe/bin/python} CARVING_CACHE=$scratch/cache
unset PYTHONPATH
"$project/.venv/bin/python" -m venv venv
export PATH=$scratch/venv/bin:$PATH

use() {
  carve prep demo/images/val.csv --out "$1/data" --net alexnet-mini
  carve train "$1/data" --out "$1/run" --net alexnet-mini --epochs 2 --carve-start 1 --carve-every 1
  carve predict "$1/run" demo/images/test --csv "$1/scores.csv"
  test "$(wc -l <"$1/scores.csv")" -eq 257
}

pip wheel --quiet --no-deps --wheel-dir dist "$project"
pip install --quiet --no-compile dist/*.whl
carve demo --out demo
test -s demo/run/report/index.html
use from-wheel

pip uninstall --quiet --yes deep-carving
pip install --quiet --no-deps "git+file://$project"
use from-git
echo "The wheel and the git URL both work."
