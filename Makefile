PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)
# make runs a simple command without a shell, and then looks for it on the old PATH.
SHELL := /usr/bin/env sh
# Without cached bytecode, each process that a test starts would compile the packages again.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= pytest --numprocesses 2 --dist worksteal

.PHONY: install install-base demo test test-all lint dist check-image check-install check-speaking

install: $(VENV)/.installed
install-base: $(VENV)/.installed-base

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-base: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/python -m pip install --quiet --editable '.[dev]'
	touch $@ $@-base

demo: install-base
	python examples/speak_corpus.py demo/corpus
	shardwriter pack demo/corpus --out demo/dataset --codec mimi --overwrite
	shardwriter info demo/dataset
	shardstream peek examples/demo.toml --wav demo/listen

test: install
	$(PYTEST) -m "not soak" $(PYTEST_ARGS)

test-all: test
	$(PYTEST) -m soak $(PYTEST_ARGS)

lint: install
	ruff check .
	ruff format --check .
	mypy
	lint-imports

dist: install
	python -m build --no-isolation

check-image check-install check-speaking: check-%: install
	OMP_NUM_THREADS=1 pytest tests/slow/check_$*.py --no-skips $(PYTEST_ARGS)
