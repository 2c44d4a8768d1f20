import gc
import os
import shutil
from unittest.mock import patch

os.environ.setdefault("OMP_NUM_THREADS", "1")

import numba
import numpy as np
import pytest
import torch
import torch._dynamo  # the first optimiser imports it, which each forked process would do again
from hypothesis import settings

# Compiling Tianshou's helpers takes longer than these tests spend in them. Our kernels are compiled.
with patch.object(numba.config, "DISABLE_JIT", 1):
    import tianshou  # noqa: F401

from tests.commands import run
from tests.families import RUNS
from tests.tasks import save_line_demonstrations

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """The libraries' objects live for good, and each full collection would walk them all again."""
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A folder with one finished run of each recipe, and their data."""
    folder = tmp_path_factory.mktemp("runs")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(folder)
        save_line_demonstrations("data.npz")
        for name, command in RUNS.items():
            assert run(f"train {command} --out {name}") == 0
    return folder


@pytest.fixture
def among_runs(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "work"))
