PYTHON ?= python3
VENV ?= .venv
# Another environment is another VENV and HOST, as in .ci/run.
HOST ?= tianshou
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# Some machines hold OpenBLAS to an older processor's instructions.
NATIVE_BLAS := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE

.PHONY: install demo test mutations lint bench results

install: $(VENV)/installed

$(VENV)/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) torch
	$(PIP) '$(HOST)' --editable '.[data,robotics,export,ray,video,vision,wandb,dev]'
	touch $@

demo: install
	$(BIN)/tianshou-ext demo --task arm

test: install
	$(BIN)/pytest --quiet --numprocesses 2

mutations: install
	$(BIN)/python -m tests.mutations

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(PIP) --editable '.[bench]'
	$(NATIVE_BLAS) $(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.report

results: install
	$(PIP) --editable '.[robotics,control,arm,crafter]' gym-pusht 'pymunk<7'
	$(PIP) --no-deps robosuite==1.5.1 termcolor opencv-python-headless
	$(NATIVE_BLAS) $(BIN)/python -m benchmarks.learning_runs $(if $(RECORDINGS),--recordings '$(RECORDINGS)')
	$(BIN)/python -m benchmarks.collect
	$(BIN)/python -m benchmarks.report
	$(BIN)/python -m benchmarks.pictures
