PYTHON ?= python3
ARGS ?= data.n_pool_lesions=1
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test lint docs pictures bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q cestlearn
	touch $@

demo: install
	$(BIN)/python train.py $(ARGS)

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build --strict

pictures: install
	$(BIN)/python -m docs.make_pictures

bench: install
	set -e; for name in $(basename $(notdir $(shell grep -l __main__ benchmarks/*.py))); do \
	    echo "== $$name"; $(BIN)/python -m benchmarks.$$name; \
	done
