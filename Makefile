PYTHON ?= python3
VENV ?= .venv
# Another environment is another VENV and HOST, as in .ci/run.
HOST ?= tianshou
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# Each worker takes whole stretches of the suite, so that little is trained or compiled in both.
PYTEST := $(BIN)/pytest --quiet --numprocesses 2 --dist worksteal
# What depends on the version of Tianshou, or on the Gymnasium and NumPy that come with it.
HOST_TESTS := tests/core tests/data tests/envs tests/record tests/tape tests/promises/test_saved_runs.py \
	tests/runs/test_resume.py tests/runs/test_resumable.py tests/refine/test_gate.py tests/refine/test_offline.py tests/refine/test_robot.py \
	tests/ppo/test_chain.py tests/ppo/test_encoders.py tests/test_examples.py \
	tests/icvf/test_icvf.py
# Some machines hold OpenBLAS to an older processor's instructions.
NATIVE_BLAS := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE

.PHONY: install demo test test-all test-host mutations lint bench d3rlpy results

install: $(VENV)/installed

$(VENV)/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) torch
	$(PIP) '$(HOST)' --editable '.[data,robotics,export,ray,record,video,vision,wandb,dev]'
	touch $@

demo: install
	$(BIN)/tianshou-ext demo --task arm

test: install
	$(PYTEST) -m 'not slow'

test-all: install
	$(PYTEST)

test-host: install
	$(PYTEST) -m 'not slow' $(HOST_TESTS)

mutations: install
	$(BIN)/python -m tests.mutations

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(PIP) --editable '.[bench]' gym-pusht 'pymunk<7'
	$(PYTHON) -m venv $(VENV)/rltools
	$(VENV)/rltools/bin/pip install --quiet 'rltools[mkl]' gymnasium
	$(NATIVE_BLAS) RECORDINGS='$(RECORDINGS)' $(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.report

# It pins another Gymnasium than ours.
d3rlpy:
	$(PYTHON) -m venv $(VENV)/d3rlpy
	$(VENV)/d3rlpy/bin/pip install --quiet --no-compile --constraint constraints.txt d3rlpy==2.8.1

results: export D3RLPY_PYTHON = $(VENV)/d3rlpy/bin/python
results: install d3rlpy
	$(PIP) --editable '.[robotics,control,arm,crafter]' gym-pusht 'pymunk<7'
	$(PIP) --no-deps robosuite==1.5.1 termcolor opencv-python-headless gym-hil
	$(NATIVE_BLAS) $(BIN)/python -m benchmarks.learning_runs $(if $(RECORDINGS),--recordings '$(RECORDINGS)')
	$(BIN)/python -m benchmarks.collect
	$(BIN)/python -m benchmarks.report
	$(BIN)/python -m benchmarks.reports.pictures
