import gc
import os
import shutil
import signal
from contextlib import chdir
from functools import cache
from pathlib import Path
from unittest.mock import patch

os.environ.setdefault("OMP_NUM_THREADS", "1")

import numba
import numpy as np
import pytest
import torch
import torch._dynamo  # the first optimiser imports it, which each forked process would do again
from hypothesis import settings
from torch.onnx._internal.exporter._registration import ONNXRegistry

# Compiling Tianshou's helpers takes longer than these tests spend in them.
with patch.object(numba.config, "DISABLE_JIT", 1):
    import tianshou  # noqa: F401

from tests.commands import run
from tests.families import INPUTS, RUNS
from tests.tasks import save_line_demonstrations

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


# Under nohup, the tests' processes would inherit that SIGHUP is ignored.
signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_collection_finish():
    """The libraries' objects live for good, and each full collection would walk them all again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _one_onnx_registry():
    """Each export would read all of ONNX Script's operators from their source again."""
    with patch.object(ONNXRegistry, "from_torchlib", staticmethod(cache(ONNXRegistry.from_torchlib))):
        yield


@pytest.fixture(scope="session")
def _runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    save_line_demonstrations(folder / "data.npz")
    return folder


@pytest.fixture(autouse=True)
def _trained_first_and_seeded(request):
    """Runs are shared between tests, so they are trained before another fixture can patch anything."""
    if "trained" in request.fixturenames:
        request.getfixturevalue("trained")
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.fixture
def _needed(request):
    """The recipes in the test's marks `runs` and its parameter `name`, and their inputs. By default all."""
    marks = [mark.args for mark in request.node.iter_markers("runs")]
    if "name" in request.fixturenames and (name := request.node.callspec.params["name"]) in RUNS:
        marks.append([name])
    names = {one for mark in marks for name in mark for one in (name, *INPUTS[name])} if marks else RUNS
    return [name for name in RUNS if name in names]


@pytest.fixture
def trained(_needed, _runs):
    """A folder, for reading only, with `data.npz` and a finished run of each recipe that the test needs."""
    with chdir(_runs):
        for name in _needed:
            if not Path(name, "result.json").exists():
                assert run(f"train {RUNS[name]} --out {name}") == 0
    return _runs


@pytest.fixture
def among_runs(_needed, trained, tmp_path, monkeypatch):
    """The working folder has a copy of those."""
    (work := tmp_path / "work").mkdir()
    shutil.copy(trained / "data.npz", work)
    for name in _needed:
        shutil.copytree(trained / name, work / name)
    monkeypatch.chdir(work)
