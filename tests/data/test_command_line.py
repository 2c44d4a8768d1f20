"""The options for reading data, as a user types them."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.commands import run
from tests.data.layouts import write_npz

BRIEF = "--steps 2 --batch-size 8 --progress false"
LINE = "--env tests.tasks:Line"


@pytest.fixture(autouse=True)
def takes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(3):
        write_npz(
            f"take_{number}.npz", {"obs": np.random.random((13, 2)), "act": 9 + np.random.random((12, 1))}
        )


@pytest.mark.parametrize("data", ["take_0.npz take_2.npz", "take_[02].npz"])
def test_a_run_reads_several_files_and_notices_when_one_changes(data, capsys):
    assert run(f"inspect {data}") == 0
    assert capsys.readouterr().out.startswith("2 episodes, 24 transitions")
    assert run(f"train icvf --data {data} {BRIEF} --out run") == 0
    saved = yaml.safe_load(Path("run/config.yaml").read_text())["data"]
    assert saved == (data.split() if " " in data else data)
    assert run("plot run --out table.md") == 0
    Path("take_1.npz").replace("take_2.npz")
    assert run(f"train icvf --data {data} {BRIEF} --steps 4 --out run") == 2
    assert "has changed" in capsys.readouterr().err


def test_actions_out_of_bounds_train_once_the_user_has_chosen(capsys):
    command = f"train skills --data take_*.npz {BRIEF} --out run"
    assert run(f"{command} {LINE}") == 2
    assert "100.0% of action 0" in capsys.readouterr().err
    assert run(f"{command} --out-of-bounds rescale") == 2
    assert "needs --env" in capsys.readouterr().err
    assert run(f"{command} {LINE} --out-of-bounds rescale --final-episodes 1") == 0


def test_inspect_names_the_flag_that_it_needs_and_reports_doubts(capsys):
    write_npz("stack.npz", {"obs": np.ones((4, 2, 3))})
    assert run("inspect stack.npz --episode-length 2") == 2
    assert "--layout stacked" in capsys.readouterr().err
    assert run("inspect stack.npz --layout stacked --json") == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["episodes"] == 4 and "padding" in summary["warnings"][0]


def test_running_out_of_memory_is_one_line(monkeypatch, capsys):
    def fail(*_, **__):
        raise MemoryError("no room")

    monkeypatch.setattr("tianshou_ext.api.train", fail)
    assert run(f"train sac {LINE} --out run") == 2
    assert "--buffer-size" in capsys.readouterr().err
