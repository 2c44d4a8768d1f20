"""`tianshou-ext demo --task arm`."""

from functools import partial

import numpy as np
import pytest

import tianshou_ext as ext
from tianshou_ext.cli import main
from tianshou_ext.commands import demo, demo_picture
from tianshou_ext.envs import fetch_demos


@pytest.mark.slow
def test_the_arm_demo_records_clones_and_refines(tmp_path, monkeypatch, capsys):
    small = {"steps": 100, "n_envs": 1, "eval_episodes": 2, "final_episodes": 1, "warmup_updates": 1}
    monkeypatch.setitem(demo.OPTIONS, "refine", small | {"pretrain": {"steps": 5}})
    monkeypatch.setattr(fetch_demos, "demonstrate", partial(fetch_demos.demonstrate, episodes=3))
    monkeypatch.setattr(demo_picture, "EPISODES", 1)
    assert main(["demo", "--task", "arm", "--out", str(tmp_path)]) == 0
    assert "demonstrations" in capsys.readouterr().out
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")

    data = ext.load_episodes(tmp_path / "demonstrations.npz")
    assert [episode.rew[-1] for episode in data] == [0, 0, 0]  # the script ends with the block at its goal
    obs = {key: part[0] for key, part in data[0].obs.items()}
    assert np.abs(ext.Agent.load(tmp_path / "policy").act(obs)).max() <= 1
    assert main(["demo", "--out", str(tmp_path)]) == 2
    assert "holds another run" in capsys.readouterr().err
