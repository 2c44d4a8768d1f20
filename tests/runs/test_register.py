"""The manual's example algorithm, added from outside the package."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import tianshou_ext as ext
from tests.cases import same, weights
from tests.commands import ONLINE, run
from tests.tasks import Line
from tianshou_ext import registry

MANUAL = Path(__file__).parents[2] / "docs/architecture.md"
OPTIONS = {"env": "tests.tasks:Line", "n_envs": 2, "warmup_steps": 20, "eval_every": 40, "progress": False}


@pytest.fixture(autouse=True)
def greedy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("greedy.py").write_text(
        re.search(r"^# greedy.py\n.*?(?=^```)", MANUAL.read_text("utf-8"), re.M | re.S)[0], "utf-8"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "FAMILIES", list(registry.FAMILIES))
    ext.register("greedy", recipes=["greedy"], names=["GreedyPolicy"])
    yield
    sys.modules.pop("greedy", None)


def test_it_trains_resumes_and_loads():
    whole = ext.train("greedy", out="whole", steps=120, policy={"lr": 0.01}, **OPTIONS)

    def interrupt(result):
        if result["env_steps"] == 80:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ext.train("greedy", out="broken", steps=120, policy={"lr": 0.01}, callback=interrupt, **OPTIONS)
    assert ext.load("broken").n_updates == 20
    resumed = ext.train("greedy", out="broken", steps=120, policy={"lr": 0.01}, **OPTIONS)
    assert resumed | {"seconds": 0} == whole | {"seconds": 0}

    policy, obs = ext.load("broken"), Line().reset(seed=0)[0]
    assert (type(policy), policy.config.lr, policy.n_updates) == (
        sys.modules["greedy"].GreedyPolicy,
        0.01,
        100,
    )
    assert same(weights(policy), weights(whole.agent.policy))
    np.testing.assert_array_equal(ext.Agent(policy).act(obs), whole.agent.act(obs))
    assert ext.evaluate("broken", env=Line, episodes=3)["episodes"] == 3


def test_the_command_line_knows_it_and_a_process_without_it_says_so():
    assert run(f"train greedy {ONLINE} --steps 20 --policy.lr 0.5 --out mine") == 0
    assert ext.load("mine").config.lr == 0.5
    registry.FAMILIES.pop()
    with pytest.raises(ext.InputError, match=r"no GreedyPolicy: .* tianshou_ext\.register"):
        ext.load("mine")


def test_another_familys_name_cannot_be_taken():
    with pytest.raises(ext.InputError, match="already has SACPolicy, sac"):
        ext.register("mine", recipes=["sac"], names=["policy.SACPolicy"])
