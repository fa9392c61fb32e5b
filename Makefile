PYTHON ?= python3
BIN := .venv/bin
# For another build of torch: make setup CUDA=cu126, or TORCH=2.11.0, or both. It stays until you name another.
CUDA :=
TORCH :=
PINNED := $(shell sed -n 's/^torch==//p' requirements.txt)

.PHONY: quick notebooks test lint gpu-check setup again

quick: setup
	$(BIN)/xpe run

notebooks: setup
	$(BIN)/jupyter lab --allow-root notebooks

test: setup
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 3 --dist worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

gpu-check: setup
	$(BIN)/python benchmarks/gpu_check.py

setup: .venv/installed

.venv/installed: requirements.txt pyproject.toml $(if $(CUDA)$(TORCH),again)
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("xpe needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
ifneq ($(CUDA)$(TORCH),)
	$(BIN)/pip install --quiet 'torch==$(or $(TORCH),$(PINNED))$(if $(CUDA),+$(CUDA)' --index-url 'https://download.pytorch.org/whl/$(CUDA))'
	@touch .venv/own-torch
endif
	@if [ -e .venv/own-torch ]; then grep -v '^torch==' requirements.txt; else cat requirements.txt; fi > .venv/requirements.txt
	$(BIN)/pip install --quiet --requirement .venv/requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	@touch $@
