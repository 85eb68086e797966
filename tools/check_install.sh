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
python -c 'import pathlib, carving.data.synthetic as s; s.write_scenes(pathlib.Path("demo/images"), {"val": 128, "test": 256})'
use demo
carve report demo/run
grep -q "Given labels found" demo/run/report/index.html

cp -r demo/images/test library
carve predict demo/run library --xmp >/dev/null
{ carve prep library --keywords --out keywords 2>&1 || true; } | grep -q "has a keyword to learn"  # they are all ours
carve untag library | grep "Took back"
diff -r demo/images/test library
carve add demo/data library
carve review demo/run --questions questions.csv --top 5
carve extract demo/run library --blob conv5 --out blobs.h5
python - <<'PYTHON'
from importlib.resources import files
from pathlib import Path

from carving import api

for name in ("review/page/index.html", "models/everyday_words.txt"):
    assert (files("carving") / name).is_file(), name
with api.open_model("demo/run") as model:
    assert model.predict(next(Path("library").glob("*.png"))).scores.shape[0] == 1
PYTHON
{ carve export demo/run --onnx tagger.onnx 2>&1 || true; } | grep -q "Exporting needs torch"
# The exporter's libraries are borrowed from the checkout, since they are large. The package is still the wheel's.
borrowed=$(python -c 'import site; print(site.getsitepackages()[0])')/borrowed.pth
"$project/.venv/bin/python" -c 'import site; print(site.getsitepackages()[0])' >"$borrowed"
carve export demo/run --onnx tagger.onnx
rm "$borrowed"

pip uninstall --quiet --yes deep-carving
pip install --quiet --no-deps "git+file://$project"
use from-git
echo "The wheel and the git URL both work."
