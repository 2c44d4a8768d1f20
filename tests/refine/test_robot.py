"""A run on one robot: one instance, no action but the policy's, and nothing lost when it is stopped."""

import json
import os
import signal
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

import tianshou_ext as ext
from tests.commands import exit_status, forked, run
from tests.refine.cases import FLAGS, rewarded_demonstrations
from tests.refine.test_refine import REWARDS, refine, slow_demonstrations
from tests.tasks import Line
from tianshou_ext.algorithms.refine.policy import RefinePolicy
from tianshou_ext.core.chunks import ChunkedLearner
from tianshou_ext.envs.info import TAKEOVER
from tianshou_ext.runs.episodes import EpisodeCollector
from tianshou_ext.storage.checkpoint import read_with_training

COMMAND = (
    "train refine --robot --env tests.refine.test_robot:Arm --data demos.npz --out run --steps 120 "
    "--eval-every 60 --eval-episodes 2 --final-episodes 2 --batch-size 16 --progress false "
    f"--pretrain.steps 20 --pretrain.policy.width 32 {FLAGS}"
)


def note(event, action=None):
    """In a file, which outlives a killed process."""
    with Path("events").open("a") as file:
        print(json.dumps([event, action]), file=file)


def events(*kinds):
    return [one for one in map(json.loads, Path("events").read_text().splitlines()) if one[0] in kinds]


class Arm(Line):
    """Notes all that happens to it. At its 70th step it does what FAULT says."""

    def __init__(self):
        super().__init__()
        self.steps = 0
        note("made")

    def reset(self, **kwargs):
        note("reset")
        return super().reset(**kwargs)

    def step(self, action):
        note("sent", float(action[0]))
        self.steps += 1
        if self.steps == 70 and (fault := os.environ.get("FAULT")):
            if fault == "error":
                raise OSError("the cable is out")
            os.kill(os.getpid(), getattr(signal, fault))
        result = super().step(action)
        if result[2] or result[3]:
            note("ended")
        return result

    def close(self):
        note("closed")


class Helped(Line):
    """A person drives it to the goal in every episode, once it is past the third step."""

    def step(self, action):
        if self.t < 3:
            return super().step(action)
        *result, info = super().step(np.float32([3]))
        return *result, info | {"intervene_action": [3.0]}


@pytest.fixture(autouse=True)
def _watch_the_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rewarded_demonstrations().save("demos.npz")
    map_action, update = ChunkedLearner.map_action, RefinePolicy.update

    def noting_map_action(self, act):
        note("chosen", float((mapped := map_action(self, act))[0, 0]))
        return mapped

    monkeypatch.setattr(ChunkedLearner, "map_action", noting_map_action)
    monkeypatch.setattr(RefinePolicy, "update", lambda *args, **kw: note("updated") or update(*args, **kw))


def saved_steps():
    return read_with_training(Path("run/policy.pt"))["training"]["progress"]["step"]


@pytest.fixture
def buffers(monkeypatch):
    seen, play = [], EpisodeCollector.play_episodes
    monkeypatch.setattr(
        EpisodeCollector, "play_episodes", lambda self, **kw: seen.append(self.buffer) or play(self, **kw)
    )
    return seen


@pytest.mark.parametrize(("fault", "status"), [("SIGKILL", -9), ("SIGHUP", 129), ("error", 2)])
def test_one_instance_and_no_foreign_action_through_a_stop_and_a_resume(fault, status):
    assert exit_status(forked(COMMAND, lambda: os.environ.update(FAULT=fault))) == status
    assert len(events("sent")) == 70
    assert [event for event, _ in events("made", "closed")] == ["made", "closed"][: 1 + (fault != "SIGKILL")]
    before = saved_steps()
    assert before > 40

    assert run(COMMAND) == 0
    assert len(events("made")) == 2
    assert events("closed", "sent")[-1][0] == "closed"
    assert json.loads(Path("run/result.json").read_text())["env_steps"] == 120
    log = events("chosen", "sent")
    assert all(log[i - 1] == ["chosen", action] for i, (event, action) in enumerate(log) if event == "sent")


def test_ctrl_c_keeps_the_open_episode(monkeypatch, buffers):
    monkeypatch.setenv("FAULT", "SIGINT")
    assert run(f"{COMMAND} --eval-every 120") == 130
    assert saved_steps() == len(buffers[0]) == 70
    assert buffers[0].done[len(buffers[0]) - 1]


def test_updates_wait_for_the_end_of_an_episode_and_the_next_reset_for_them():
    assert run(COMMAND) == 0
    log = [event for event, _ in events("reset", "sent", "ended", "updated")]
    assert log.count("updated") == 2 + int(0.15 * (120 - 30))
    assert all(log[i + 1] == "sent" for i, event in enumerate(log) if event == "reset")
    assert all(log[i + 1] != "sent" for i, event in enumerate(log) if event == "updated")


def test_actions_change_no_faster_than_the_limit_and_are_stored_as_sent(buffers):
    def largest_change():
        log = events("reset", "sent")
        return max(abs(b - a) for (_, a), (_, b) in pairwise(log) if a and b)

    assert run(f"{COMMAND} --max-action-change 0.01") == 0
    assert run("eval run --env tests.refine.test_robot:Arm --episodes 3") == 0
    assert len(events("made")) == 2
    assert largest_change() == pytest.approx(0.01, abs=1e-6)
    stored = buffers[0][np.arange(120)]
    free = abs(stored.obs_next[:, 0]) < 1
    np.testing.assert_allclose((stored.obs_next - stored.obs)[free, 0], 0.15 * stored.act[free, 0], atol=1e-5)

    assert run("eval run --env tests.refine.test_robot:Arm --episodes 1 --no-robot") == 0
    assert largest_change() == pytest.approx(0.01, abs=1e-6)


def test_a_run_that_builds_on_another_inherits_its_limit_also_in_a_simulator(buffers):
    options = {"env": Line, "final_episodes": 1, "progress": False, "policy": {"width": 8}}
    ext.train("bc", data="demos.npz", steps=10, max_action_change=0.01, out="clone", **options)
    ext.train("bc", data="demos.npz", steps=2, init="clone", out="again", **options)
    ext.train("refine", bc="clone", steps=40, n_envs=2, warmup_updates=0, out="run", **options)
    assert ext.load("again").action_limit == ext.load("run").action_limit == pytest.approx(0.01)
    rows = buffers[0].sample_indices(0)
    changes = buffers[0].act[buffers[0].next(rows)] - buffers[0].act[rows]
    assert abs(changes).max() == pytest.approx(0.01, abs=1e-6)


def test_an_agent_keeps_to_the_limit_from_the_resting_action_and_from_a_persons():
    options = {"steps": 10, "max_action_change": 0.1, "progress": False, "policy": {"width": 8}}
    ext.train("bc", data="demos.npz", out="clone", **options)
    ext.load("clone").save("shipped.pt")
    agent, obs = ext.Agent.load("shipped.pt"), np.float32([0, 1])
    actions = [
        agent.act(obs, info={"resting_action": 0.0}),
        agent.act(obs),
        agent.act(obs, info={"intervene_action": 9}),
    ]
    np.testing.assert_allclose(np.ravel(actions), [0.1, 0.2, 8.9], rtol=1e-6)


def test_the_first_action_starts_from_the_resting_one():
    class Resting(Arm):
        def reset(self, **kwargs):
            return super().reset(**kwargs)[0], {"resting_action": 1.0}

    options = {"steps": 20, "final_episodes": 1, "robot": True, "max_action_change": [0.1], "progress": False}
    ext.train("bc", env=Resting, data="demos.npz", out="clone", **options)
    assert events("sent")[0][1] == pytest.approx(1.1)


@pytest.mark.parametrize("helped", [True, False])
def test_a_takeover_is_stored_and_cloned(helped, buffers):
    """Nothing is edited, chosen or paid, so only what the person did can speed up the clone."""

    class Unpaid(Helped if helped else Line):
        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, 0.0, *rest

    options = {"critic_warmup": 0, "edit_size": 0, "actor_lr": 3e-4, "samples": 1}
    data = ext.Episodes(slow_demonstrations(REWARDS["sparse"])[:3])
    with pytest.warns(UserWarning, match="reward"):
        result = refine("run", Unpaid, data, 300, options, robot=True, warmup_updates=0, eval_episodes=2)
    stored = buffers[0][np.arange(300)]
    assert stored.info[TAKEOVER].any() == helped
    assert (stored.act[stored.info[TAKEOVER]] == 1).all()
    learner = result.agent.policy.clone
    assert (ext.Agent(learner).act(np.float32([0.6, 1]))[0] > 2.65) == helped
    if helped:
        assert result["success"] == 0


def test_the_policy_plans_anew_after_a_takeover(monkeypatch):
    """In training, in the evaluation and as an agent. Each chunk counts up, so a stale one would show."""

    class Nudged(Arm):
        def step(self, action):
            *result, info = super().step(action)
            return *result, info | ({"intervene_action": [2.0]} if self.t == 2 else {})

    monkeypatch.setattr(RefinePolicy, "plan", lambda *_: torch.linspace(-0.3, 0, 4)[None, :, None])
    clone = {"steps": 2, "policy": {"width": 8, "chunk_size": 4, "position_targets": []}}
    options = {"robot": True, "pretrain": clone, "warmup_updates": 0, "final_episodes": 1}
    agent, env = refine("run", Nudged, rewarded_demonstrations(), 8, **options).agent, Nudged()
    obs, info = env.reset()
    for _ in range(6):
        obs, *_, info = env.step(agent.act(obs, info=info))
    log = [action for _, action in events("reset", "sent")]
    episodes = [np.array(log[i + 1 : i + 7]) for i, action in enumerate(log) if action is None]
    assert len(episodes) == 3
    for sent in episodes:
        assert np.sign(np.diff(sent)).tolist() == [1, -1, 1, 1, 1]


@pytest.mark.parametrize("robot", [True, False])
def test_the_final_evaluation_has_starts_of_its_own(robot):
    seeds = []

    class Seeded(Line):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    clone = {"steps": 2, "policy": {"width": 8}}
    options = {"robot": robot, "pretrain": clone, "warmup_updates": 0, "final_episodes": 5}
    refine("run", Seeded, rewarded_demonstrations(), 200, **options)
    assert len(set(seeds[-5:]) - set(seeds[:-5])) == 5


@pytest.mark.parametrize("fault", ["SIGTERM", "SIGHUP"])
def test_a_signal_closes_the_robot_also_in_a_script_and_outside_training(fault):
    class Signalled(Arm):
        def step(self, action):
            os.kill(os.getpid(), getattr(signal, fault))

    options = {"steps": 2, "robot": True, "progress": False, "policy": {"width": 8}}
    with pytest.raises(KeyboardInterrupt, match=fault):
        ext.train("bc", env=Signalled, data="demos.npz", final_episodes=1, out="run", **options)
    with pytest.raises(KeyboardInterrupt, match=fault):
        ext.evaluate("run", env=Signalled)
    assert [event for event, _ in events("made", "closed")] == ["made", "closed"] * 2


def test_a_robot_learns_what_a_simulator_does():
    result = refine("run", Line, slow_demonstrations(REWARDS["sparse"]), robot=True)
    assert result["clone"]["success"] < 0.5
    assert result["success"] == 1


def test_nothing_else_makes_several_of_a_robot(capsys):
    env = "--env tests.refine.test_robot:Arm"
    assert run(f"train bc {env} --robot --data demos.npz --steps 2 --final-episodes 1 --out clone") == 0
    Path("shipped.pt").write_bytes(Path("clone/policy.pt").read_bytes())
    for command in (
        f"refine {env} --bc clone",
        f"bc --env {__file__}:Arm --init shipped.pt --data demos.npz",
    ):
        assert run(f"train {command} --out run") == 2
        assert "as a robot, of which this run would make several: pass --robot" in capsys.readouterr().err
    assert run(f"sweep refine {env} --robot --bc clone --seeds 0-1 --out runs") == 2
    assert "train them in turn" in capsys.readouterr().err
    assert len(events("made")) == 1
    simulator = "--env tests.tasks:Line --robot false --data demos.npz --steps 2 --final-episodes 1"
    assert run(f"train bc --init clone {simulator} --out run") == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--n-envs 4", "--n-envs needs a run without --robot"),
        ("--env-workers subprocess", "--env-workers needs a run without --robot"),
        ("--env-keys.done x", "env_keys takes success, takeover and human_action"),
        ("--max-action-change [1,2]", "needs one number, or 1"),
        ("--max-action-change 0", "must be positive"),
    ],
)
def test_bad_options_are_refused_before_the_robot_moves(flags, message, capsys):
    note("began")
    assert run(f"{COMMAND} {flags}") == 2
    assert message in capsys.readouterr().err
    assert not events("reset", "sent")
    assert len(events("made")) == len(events("closed"))
