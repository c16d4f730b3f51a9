PYTHON ?= python3
BIN := .venv/bin
# For a GPU: make demo EXTRAS=gpu
EXTRAS ?=
# Where this is set, as in many containers, each start would compile TensorFlow again.
unexport PYTHONDONTWRITEBYTECODE
# Python compiles the modules that it imports; compiling the rest only adds to the wait.
INSTALL = $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable

.PHONY: demo docs test test-all pytest lint gpu-test benchmark-tools runtimes

demo: .venv/with-$(EXTRAS)
	$(BIN)/python train.py --method=ssdrl
	$(BIN)/python train.py --method=ssdrl --network=lipschitz --teacher=runs/ssdrl --out=runs/proved
	$(BIN)/python eval.py --model=runs/ssdrl,runs/proved --epsilon=1 --out=runs/proved/report

# Any warning, such as a dead link, fails the build.
SPHINX = $(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . site

docs: .venv/with-docs
	$(BIN)/python -m docs.generate
	$(SPHINX)
	@echo "The manual is site/docs/index.html"

test: lint pytest

test-all: test
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal -m slow

pytest: .venv/with-dev
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(SPHINX)

gpu-test: .venv/with-dev .venv/with-gpu
	$(BIN)/python -m pytest -m gpu --capture=no tests/models/test_gpu.py

benchmark-tools: .venv/with-benchmarks

# TensorFlow's C library. Name a folder with its include/ and lib/, or micromamba fetches it.
LIBTENSORFLOW ?= $(abspath .venv/libtensorflow)
RUNS ?=

runtimes: .venv/with-runtimes .venv/serve
	$(BIN)/python -m benchmarks.runtimes .venv/serve $(RUNS)

.venv/serve: benchmarks/serve.c | $(BIN)/python $(LIBTENSORFLOW)
	$(CC) -O2 -Wall -o $@ $< -I$(LIBTENSORFLOW)/include -L$(LIBTENSORFLOW)/lib \
		-Wl,-rpath,$(LIBTENSORFLOW)/lib -ltensorflow -ltensorflow_framework

$(LIBTENSORFLOW): | $(BIN)/python
	micromamba create --yes --quiet --prefix $@ --channel conda-forge 'libtensorflow=2.19.1=cpu*'

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "robustlab needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/with-: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/with-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	@touch $@
