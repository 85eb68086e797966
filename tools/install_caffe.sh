#!/usr/bin/env bash
# Installs conda-forge's CPU build of Caffe 1.0, as environment.yml describes it.  Usage: install_caffe.sh PREFIX
set -euo pipefail

prefix=$(realpath -m "${1:?usage: install_caffe.sh PREFIX}")
environment=$(dirname "$0")/../environment.yml
own_build="Or set CAFFE_PYTHON to a Python that can already import caffe, or do without Caffe: make ENGINE=torch."

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

[ "$(uname -sm)" = "Linux x86_64" ] ||
  fail "The packaged Caffe runs on x86-64 Linux only, and this is $(uname -sm)." "Use such a machine. $own_build"

# The shell hooks of these tools define functions, which a script cannot see, but they export the programs' paths.
installer=$(type -P micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}" | head -n 1) || true
[ -n "$installer" ] ||
  fail "Caffe is installed with micromamba, mamba or conda, and none of them is on PATH." \
    "Install micromamba (https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html)" \
    "and run this again. $own_build"

if [ -d "$prefix/conda-meta" ] && { [ -e "$prefix.installing" ] || [ -e "$prefix/.installed" ]; }; then
  rm -rf "$prefix" # ours: outdated or half installed
elif [ -n "$(ls -A "$prefix" 2>/dev/null)" ]; then
  fail "$prefix exists and was not made by this script. Move it away, or name another prefix."
fi

echo "Installing Caffe into $prefix with $(basename "$installer") (1.6 GB, a few minutes)"
touch "$prefix.installing"
"$installer" env create --yes --quiet --prefix "$prefix" --file "$environment"
"$installer" install --yes --quiet --prefix "$prefix" "$(sed -n 's/^# caffe-package: //p' "$environment")"
"$prefix/bin/python" -I -c "import caffe"
touch "$prefix/.installed"
rm "$prefix.installing"
