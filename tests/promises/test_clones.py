"""Clones and refined policies of format 2 are exported, trained on and refined."""

from pathlib import Path

import pytest

import tianshou_ext as ext
from tests.commands import run
from tests.promises import archives
from tests.runs.test_export import assert_plays_as_its_agent
from tests.tasks import Line
from tianshou_ext.storage.checkpoint import read_checkpoint

COMMANDS = archives.COMMANDS["format-2-dcb7705-clones"]
pytestmark = [
    pytest.mark.filterwarnings("ignore:.*began with other versions"),
    pytest.mark.usefixtures("among_old_runs"),
]


@pytest.fixture
def archive():
    return "format-2-dcb7705-clones"


@pytest.mark.slow
def test_one_that_was_evaluated_with_its_noise_is_exported_with_it():
    ext.export("detector", "policy.onnx")
    assert_plays_as_its_agent("policy.onnx", ext.Agent.load("detector"), Line())
    assert not ext.load("detector").acts_deterministically(None)


@pytest.mark.parametrize("name", ["bc", "servo", "pole", "camera"])
def test_a_clones_run_goes_on_and_starts_another(name):
    assert run(f"train {COMMANDS[name]} --steps 70 --out {name}") == 0
    assert run(f"train {COMMANDS[name]} --steps 2 --init {name} --out new") == 0
    assert ext.load("new").n_updates == 72


def test_an_old_clone_is_refined():
    options = "--steps 60 --warmup-updates 2 --final-episodes 1 --progress false"
    assert run(f"train refine --bc bc --env tests.tasks:Line {options} --out new") == 0


def test_a_run_with_a_retired_option_keeps_its_replay_and_is_refused_by_that_name(capsys):
    assert run("train refine --env tests.tasks:Line --steps 800 --out refine") == 2
    assert "policy.average_tau 0.1" in capsys.readouterr().err
    assert len(ext.load("refine").demonstrations) == 20
    assert all(read_checkpoint(file)["rows"] for file in Path("refine/replay").iterdir())
