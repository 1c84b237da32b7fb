PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

# docs/image.md explains these. Those left unset have their defaults in apptainer.def and Dockerfile.
IMAGE ?= pretrain.sif
TAG ?= pretrain
SINGULARITY ?= $(shell command -v apptainer || command -v singularity)
DOCKER ?= docker
COMMIT ?= $(shell sh container/commit.sh)
build_args = $(foreach name,$(1),$(if $($(name)),--build-arg '$(name)=$($(name))'))

LAUNCH_SCRIPTS := $(wildcard launch/*.sh launch/*.pbs launch/*.sge launch/lib/*.sh launch/sites/*.sh)

.PHONY: demo image docker-image test test-slow test-cluster test-thorough test-image gpu-wheels gpu-check lint reference site benchmark

demo: $(INSTALLED)
	$(BIN)/pretrain fit --config configs/smoke.yaml --run_dir runs/demo/pretrain
	@echo
	$(BIN)/pretrain fit --config configs/smoke-finetune.yaml --run_dir runs/demo/finetune --model.init_from runs/demo/pretrain
	@echo
	@echo "That was a ViT pre-trained on 16 VisualAtom classes, then fine-tuned on 8 others (chance: 12.5%)."
	@echo "Next: runs/demo/finetune/result.json, $(BIN)/tensorboard --logdir runs/demo, and docs/guides/fine-tune.md for your own images."

image:
	$(if $(SINGULARITY),,$(error make image needs apptainer or singularity on PATH))
	$(SINGULARITY) build --force $(call build_args,BOOTSTRAP BASE TORCH TORCH_INDEX COMMIT) $(BUILD_FLAGS) '$(IMAGE)' apptainer.def

docker-image:
	$(DOCKER) build $(call build_args,BASE TORCH TORCH_INDEX COMMIT) $(BUILD_FLAGS) --tag '$(TAG)' .

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist worksteal -m "not (slow or image or cluster or thorough or gpu)" --durations 10

test-slow: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist worksteal -m "slow and not (image or cluster or thorough or gpu)" --durations 5

test-cluster: $(INSTALLED)
	$(BIN)/pytest -m "cluster and not thorough" --durations 5

test-thorough: $(INSTALLED)
	$(BIN)/pytest -m thorough --durations 5

test-image: $(INSTALLED)
	$(BIN)/pytest -m image

gpu-wheels:
	$(PYTHON) -m benchmarks.gpu_wheels wheels $(GPU_WHEELS_FLAGS)

# A GPU node may have no network. So a PYTHON that has the packages, or all but those in wheels/, is taken as it is.
gpu-check:
	@export PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}"; python='$(PYTHON)'; \
	if test -d wheels; then \
	  $$python -m pip install --quiet --no-index --no-deps --no-compile --upgrade --target build/wheels wheels/*.whl || exit; \
	  PYTHONPATH="$$PYTHONPATH:$(CURDIR)/build/wheels"; \
	elif test -e $(INSTALLED) || ! $$python -c 'import hypothesis, optuna, pretrain.api.rank, xdist' 2>/dev/null; \
	then $(MAKE) -s $(INSTALLED) || { echo "Without a network, bring the folder that make gpu-wheels collects."; exit 1; }; \
	  python=$(BIN)/python; fi; \
	$$python -m benchmarks.gpu_check $(GPU_CHECK_FLAGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/shellcheck -x -P SCRIPTDIR .ci/run tests/testbed/*.sh container/*.sh $(LAUNCH_SCRIPTS)
	awk '/^%/ { shell = /^%(setup|post|environment|runscript)/; $$0 = "" } { print shell ? $$0 : "" }' apptainer.def \
	  | $(BIN)/shellcheck --shell sh -
	$(BIN)/hadolint Dockerfile

reference: $(INSTALLED)
	$(BIN)/python -m tools.reference

site: $(INSTALLED)
	$(BIN)/mkdocs build
	@echo "Open build/site/index.html in a browser."

benchmark: $(INSTALLED)
	for name in kernels loader views mae_step class_scores formulas short_epochs many_samples whole_run tuner memory start_up overheads host_time shard_opens window campaign_night campaign_status; do \
	  $(BIN)/python -m benchmarks.$$name || exit; done

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit("pretrain needs Python 3.11 or newer: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing into .venv, once. torch is a download of some GB."
	$(BIN)/pip install --quiet --editable '.[dev,docs]'
	touch $@
