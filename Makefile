PYTHON ?= python3
ARGS ?= data.n_pool_lesions=1
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test lint docs pictures bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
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
	$(BIN)/python -m benchmarks.fit_speed
	$(BIN)/python -m benchmarks.command_speed
	$(BIN)/python -m benchmarks.viewer_speed
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.kale_speed
	$(BIN)/python -m benchmarks.path_speed
	$(BIN)/python -m benchmarks.network_speed
	$(BIN)/python -m benchmarks.lesion_contrast
	$(BIN)/python -m benchmarks.measured_strokes
	$(BIN)/python -m benchmarks.measured_rats
	$(BIN)/python -m benchmarks.interval_coverage
	$(BIN)/python -m benchmarks.pool_tradeoff
	$(BIN)/python -m benchmarks.signal_models
	$(BIN)/python -m benchmarks.exchange_speed
	$(BIN)/python -m benchmarks.exchange_measured
	$(BIN)/python -m benchmarks.motion_accuracy
	$(BIN)/python -m benchmarks.simulator_accuracy
