# `make` lists the targets. Each one sets up what it needs, and goes on where it stopped when run again.

PYTHON ?= python3
ENGINE ?= auto
METHOD ?= carve

BIN := .venv/bin
CARVE := $(BIN)/carve
VENV := .venv/.installed
CAFFE := $(if $(CAFFE_PYTHON),,.caffe/.installed)
TORCH := .venv/.torch-installed

# Quotes a user's value for the shell, and expands a leading ~, which not every shell does in NAME=~/path.
quote = '$(subst ','\'',$(if $(filter ~/%,$(firstword $1)),$(patsubst ~/%,$(HOME)/%,$1),$1))'

.PHONY: help setup demo test lint bench gpu-check sad-carve ucm-carve
.DELETE_ON_ERROR:

help:
	@sed -n 's/^## \{0,1\}//p' Makefile

## make setup        .venv/ with the `carve` command and PyTorch, and .caffe/ with Caffe; ENGINE= installs just one
setup: $(VENV) $(if $(filter torch,$(ENGINE)),,$(CAFFE)) $(if $(filter caffe,$(ENGINE)),,$(TORCH))

$(VENV): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11, 4))' || \
	  { echo "This needs Python 3.11.4 or newer. Name one: make PYTHON=python3.12 $(MAKECMDGOALS)" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@

$(TORCH): carving/engines/cards.py | $(VENV)
	$(BIN)/python tools/install_torch.py
	@touch $@

.caffe/.installed: environment.yml
	bash tools/install_caffe.sh .caffe

## make demo         carve a small net on synthetic images, in about a minute
demo: setup
	$(CARVE) demo --out $(call quote,$(or $(RUN),runs/demo)) --engine $(ENGINE)

## make test         the tests, on real Caffe and PyTorch
test: $(VENV) $(CAFFE) $(TORCH)
	$(BIN)/python -m pytest $(ARGS)

## make lint         ruff and mypy
lint: $(VENV) $(TORCH)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

## make bench        full AlexNet on the torch engine, pycaffe and a plain PyTorch loop
bench: setup $(TORCH)
	$(BIN)/python tools/bench.py $(ARGS)

## make gpu-check    CUDA against the CPU, then the benchmark; offline under PYTHON=, and installs nothing
gpu-check: python = PYTHONPATH=".$${PYTHONPATH:+:$$PYTHONPATH}" \
  $(if $(and $(filter file,$(origin PYTHON)),$(wildcard $(TORCH))),$(BIN)/python,$(PYTHON))
gpu-check:
	@$(python) tools/check_imports.py
	$(python) tools/gpu_check.py
	$(python) tools/bench.py --without-caffe

net_name = $(shell basename $(call quote,$(NET)))
data = $(call quote,$(or $(DATA),data/$(SET)-$(net_name)))
run = $(call quote,$(or $(RUN),runs/$(SET)-$(net_name)-$(METHOD)$(if $(WEIGHTS),-finetuned)$(if $(SEED),-seed$(SEED))))
prep_options = --out $(data) --net $(call quote,$(NET)) $(PREP_ARGS)

define train_and_evaluate
	$(CARVE) train $(data) --out $(run) --net $(call quote,$(NET)) --method $(METHOD) --engine $(ENGINE) \
	  $(if $(SEED),--seed $(SEED)) $(if $(WEIGHTS),--weights $(call quote,$(WEIGHTS))) $(ARGS)
	$(CARVE) eval $(run) --engine $(ENGINE)
endef

## make sad-carve    the paper's SUN experiment; downloads SUN unless SUN_DIR= names it
sad-carve: SET := sad
sad-carve: NET ?= alexnet
sad-carve: setup
	$(BIN)/python data_prep/sad.py $(if $(SUN_DIR),$(call quote,$(SUN_DIR)),downloads/sun --download) $(prep_options)
	$(train_and_evaluate)

## make ucm-carve    the same on UC Merced with alexnet-mini; needs UCM_DIR=
ucm-carve: SET := ucm
ucm-carve: NET ?= alexnet-mini
ucm-carve: setup
	$(if $(UCM_DIR),,$(error Name the folder with Images/ and LandUse_Multilabeled.txt: make ucm-carve UCM_DIR=...))
	$(BIN)/python data_prep/ucmerced.py $(call quote,$(UCM_DIR)) $(prep_options)
	$(train_and_evaluate)

##
## The last two take NET= METHOD= SEED= ENGINE= WEIGHTS= DATA= RUN=,
## ARGS= for `carve train` and PREP_ARGS= for the data script.
