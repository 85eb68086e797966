# `make` lists the targets. Each one sets up what it needs, and goes on where it stopped when run again.

PYTHON ?= python3
ENGINE ?= auto
METHOD ?= carve
JOBS ?= 2
FINETUNE_EPOCHS ?= 30

BIN := .venv/bin
CARVE := $(BIN)/carve
VENV := .venv/.installed
CAFFE := $(if $(CAFFE_PYTHON),,.caffe/.installed)
TORCH := .venv/.torch-installed

# Quotes a user's value for the shell, and expands a leading ~, which not every shell does in NAME=~/path.
quote = '$(subst ','\'',$(if $(filter ~/%,$(firstword $1)),$(patsubst ~/%,$(HOME)/%,$1),$1))'

.PHONY: help setup demo test lint check-install bench bench-scale bench-annotate gpu-check
.PHONY: sad-carve nsad-carve ucm-carve sad-paper nsad-paper ucm-paper cells-paper ucm-long clef-annotate ucm-annotate
.DELETE_ON_ERROR:

help:
	@sed -n 's/^## \{0,1\}//p' Makefile

## make setup           .venv/ with the `carve` command and PyTorch, and .caffe/ with Caffe; ENGINE= installs just one
setup: $(VENV) $(if $(filter torch,$(ENGINE)),,$(CAFFE)) $(if $(filter caffe,$(ENGINE)),,$(TORCH))

# Python 3.15 lacks wheels, and torchvision refuses 3.14.1.
$(VENV): pyproject.toml
	@$(PYTHON) -c 'import sys; v = sys.version_info[:3]; sys.exit(not (3, 11, 4) <= v < (3, 15) or v == (3, 14, 1))' || \
	  { echo "This needs Python 3.11.4 to 3.14, and not 3.14.1. Name one: make PYTHON=python3.12 $(MAKECMDGOALS)" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@

# Looked at every time, since a card may have arrived. The script does nothing when the build fits.
.PHONY: $(TORCH)
$(TORCH): | $(VENV)
	@$(BIN)/python tools/install_torch.py --stamp $@ $(TORCH_BUILD)

.caffe/.installed: environment.yml
	bash tools/install_caffe.sh .caffe

## make demo            carve a small net on synthetic images, in about a minute
demo: setup
	$(CARVE) demo --out $(call quote,$(or $(RUN),runs/demo)) --engine $(ENGINE)

## make test            the tests, on real Caffe and PyTorch
test: $(VENV) $(CAFFE) $(TORCH)
	@$(BIN)/python -m compileall -q carving  # or each command that a test starts may compile it again
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder $(ARGS)

## make lint            ruff, mypy and the import order
lint: $(VENV) $(TORCH)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

## make check-install   install a wheel and a git URL outside the checkout, and use each
check-install: $(VENV) $(CAFFE)
	bash tools/check_install.sh

## make bench           full AlexNet on the torch engine, pycaffe and a plain PyTorch loop
bench: setup $(TORCH)
	$(BIN)/python tools/bench.py $(ARGS)

## make bench-scale     prep, a stage, carving, eval and report on 46,008 images, and on ten times as many
bench-scale: setup
	$(BIN)/python tools/bench_scale.py $(ARGS)

## make bench-annotate  the annotator's regression at the paper's size, beside scikit-learn
bench-annotate: $(VENV)
	$(BIN)/python tools/bench_annotate.py $(ARGS)

## make gpu-check       CUDA against the CPU, then the benchmark; offline under PYTHON=, and installs nothing
gpu-check: python = PYTHONPATH=".$${PYTHONPATH:+:$$PYTHONPATH}" \
  $(if $(and $(filter file,$(origin PYTHON)),$(wildcard $(TORCH))),$(BIN)/python,$(PYTHON))
gpu-check:
	@$(python) tools/check_imports.py
	$(python) tools/gpu_check.py
	$(python) tools/bench.py --without-caffe

net_name = $(shell basename $(call quote,$(NET)))
data = $(call quote,$(or $(DATA),data/$(SET)-$(net_name)))
run = $(call quote,$(or $(RUN),runs/$(SET)-$(net_name)-$1))
training = --net $(call quote,$(NET)) --engine $(ENGINE) $(if $(SEED),--seed $(SEED)) \
  $(if $(WEIGHTS),--weights $(call quote,$(WEIGHTS))) $(ARGS)
run_name = $(METHOD)$(if $(WEIGHTS),-finetuned)$(if $(SEED),-seed$(SEED))
folder = $(if $($1),$(call quote,$($1)),$(error Name the folder with $2: make $@ $1=...))

prep = $(BIN)/python data_prep/$1 --out $(data) --net $(call quote,$(NET)) $(PREP_ARGS)
prep_sad = $(call prep,sad.py) $(if $(SUN_DIR),$(call quote,$(SUN_DIR)),downloads/sun --download) \
  $(if $(PROTOCOL),--protocol $(call quote,$(PROTOCOL)))
prep_nsad = $(call prep,nsad.py) $(call folder,NSAD_DIR,the train and val and test images)
finetune = $(if $(FINETUNE_DEPLOY)$(FINETUNE_WEIGHTS),--finetune-epochs $(FINETUNE_EPOCHS) \
  --finetune-deploy $(call quote,$(FINETUNE_DEPLOY)) --finetune-weights $(call quote,$(FINETUNE_WEIGHTS)) \
  $(if $(FINETUNE_MEAN),--finetune-mean $(call quote,$(FINETUNE_MEAN))))
ucm_dir = $(call folder,UCM_DIR,Images/ and LandUse_Multilabeled.txt)

sad-carve sad-paper: SET := sad$(if $(filter paper,$(PROTOCOL)),-reused)
nsad-carve nsad-paper: SET := nsad
ucm-carve ucm-paper ucm-long: SET := ucm
cells-paper: SET := cells
sad-carve sad-paper nsad-carve nsad-paper: NET ?= alexnet
ucm-carve ucm-paper ucm-long cells-paper: NET ?= alexnet-mini
cells-paper ucm-long: ENGINE := torch

define train_and_evaluate
	$(CARVE) train $(data) --out $(call run,$(run_name)) --method $(METHOD) $(training)
	$(CARVE) eval $(call run,$(run_name)) --engine $(ENGINE)
endef

# Takes more options for both commands.
define compare_and_report
	$(CARVE) compare $(data) --out $(call run,paper) $1 $(finetune) $(training)
	$(CARVE) report $(call run,paper) $1 --engine $(ENGINE)
endef

# Takes the end of the comparison's name. The second command prints the whole table.
long_run = $(CARVE) compare $(data) --out $(call run,$1) \
  --epochs 500 --carve-start 60 --carve-every 5 --keep-snapshots $(training)
define compare_on_the_papers_schedule
	$(call long_run,$1) --methods sigmoid,control,carve >/dev/null
	$(call long_run,$1) --methods cross-carve $(if $(finetune),--methods finetune $(finetune)) --seeds 1
	$(if $(finetune),,@echo "The row finetune is left out. Name a released model: FINETUNE_DEPLOY= FINETUNE_WEIGHTS= FINETUNE_MEAN=")
	$(CARVE) report $(call run,$1) --engine $(ENGINE)
endef

##
## make sad-carve       the paper's SUN experiment; downloads SUN unless SUN_DIR= names it.
##                      On a card it runs the torch engine, unless CAFFE_PYTHON names a Caffe built for that card.
sad-carve: setup
	$(prep_sad)
	$(train_and_evaluate)

## make nsad-carve      the same on CAMIT-NSAD; needs NSAD_DIR=
nsad-carve: setup
	$(prep_nsad)
	$(train_and_evaluate)

## make ucm-carve       the same on UC Merced with alexnet-mini; needs UCM_DIR=
ucm-carve: setup
	$(call prep,ucmerced.py) $(ucm_dir)
	$(train_and_evaluate)

## make sad-paper       the paper's table on SUN with three seeds and the all-labels ceiling, and its figures
sad-paper: setup
	$(prep_sad) --truth $(data)-truth.csv
	$(call compare_and_report,--truth $(data)-truth.csv)

## make nsad-paper      the same on CAMIT-NSAD, which has no ceiling; needs NSAD_DIR=
nsad-paper: setup
	$(prep_nsad)
	$(call compare_and_report)

## make ucm-paper       the same on UC Merced, with alexnet-mini for 50 epochs; needs UCM_DIR=
ucm-paper: setup
	$(call prep,ucmerced.py) $(ucm_dir) --truth $(data)-truth.csv
	$(call compare_and_report,--truth $(data)-truth.csv)

## make cells-paper     the paper's claim: alexnet-mini for 500 epochs on blood cells' attributes; needs CELLS_DIR=
cells-paper: setup
	$(call prep,cells.py) $(call folder,CELLS_DIR,the photos and WBCAtt tables)
	$(call compare_on_the_papers_schedule,paper)

## make ucm-long        the same on UC Merced; needs UCM_DIR=
ucm-long: setup
	$(call prep,ucmerced.py) $(ucm_dir)
	$(call compare_on_the_papers_schedule,long)

##   These take NET= SEED= ENGINE= WEIGHTS= DATA= RUN=, and ARGS= for `carve train` or `carve compare`, and
##   PREP_ARGS= for the data script. The first three take METHOD=. The others take FINETUNE_DEPLOY=,
##   FINETUNE_WEIGHTS=, FINETUNE_MEAN= and FINETUNE_EPOCHS= for the fine-tuning row.
##   On SUN, PROTOCOL=paper reuses images as the paper does.
##
## make clef-annotate   the second paper, on ImageCLEF 2014's collection; needs CLEF_DIR=
clef-annotate: setup
	$(BIN)/python data_prep/webupv.py $(call folder,CLEF_DIR,the WEBUPV files) \
	  --out $(call quote,$(or $(RUN),runs/clef-annotate)) --engine $(ENGINE) $(ARGS)

## make ucm-annotate    the same on UC Merced's captions; needs UCM_DIR=
ucm-annotate: setup
	$(BIN)/python data_prep/ucm_annotate.py $(ucm_dir) \
	  --out $(call quote,$(or $(RUN),runs/ucm-annotate)) --engine $(ENGINE) $(ARGS)
