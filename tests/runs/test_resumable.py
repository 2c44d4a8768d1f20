"""`resumable` in a script of one's own, and the replay's files."""

import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tianshou import trainer
from tianshou.data import (
    Batch,
    Collector,
    HERVectorReplayBuffer,
    PrioritizedVectorReplayBuffer,
    ReplayBuffer,
    VectorReplayBuffer,
)
from tianshou.env import DummyVectorEnv, VectorEnvNormObs

import tianshou_ext as ext
from tests import host_training
from tests.cases import same, weights
from tests.commands import run as command
from tests.ppo.cases import new_ppo
from tests.sac.cases import new_ddpg, new_sac
from tests.skills.cases import new_skill_sac, new_skills
from tests.tasks import DictLine, Line, line_demonstrations
from tianshou_ext.host import OfflineBase, OffPolicyBase, OnPolicyBase
from tianshou_ext.runs.resume.replay import ReplayFiles
from tianshou_ext.storage.plain import from_plain, to_plain


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def host_trainer(policy, source, **shared):
    """Three epochs, with tests whose environments are not seeded."""
    family = (
        "Offline"
        if isinstance(policy, OfflineBase)
        else "OnPolicy"
        if isinstance(policy, OnPolicyBase)
        else "OffPolicy"
    )
    names = {
        "max_epoch": ("max_epochs", 3),
        "step_per_epoch": ("epoch_num_steps", 8),
        "episode_per_test": ("test_step_num_episodes", 2),
        "batch_size": ("batch_size", 4),
    }
    if family == "Offline":
        shared["buffer"] = source
    else:
        names |= {
            "train_collector": ("training_collector", source),
            "step_per_collect": ("collection_step_num_env_steps", 4),
        }
    if family == "OnPolicy":
        names["repeat_per_collect"] = ("update_step_num_repetitions", 1)
    if host_training.V1:
        kind = getattr(trainer, f"{family.capitalize()}Trainer")
        return kind(
            policy, **{name: value for name, (_, value) in names.items()}, **shared, **host_training.QUIET
        )
    params = getattr(trainer, f"{family}TrainerParams")(
        **dict(names.values()), **shared, **host_training.QUIET
    )
    return getattr(trainer, f"{family}Trainer")(policy, params)


def script(out, new, kind=Line, wrap=None, stop_at=None, **config):
    np.random.seed(0)
    torch.manual_seed(0)
    policy = new(kind)
    if isinstance(policy, OfflineBase):
        source = policy.process_buffer(line_demonstrations())
        policy.lr_scheduler = torch.optim.lr_scheduler.ExponentialLR(policy.optim, 0.9)
    else:
        source = Collector(
            policy, (wrap or policy.wrap)(DummyVectorEnv([kind] * 2)), VectorReplayBuffer(20, 2)
        )
    learn = policy.learn

    def interrupted(*args, **kwargs):
        if stop_at is not None and policy.n_updates >= stop_at:
            os.kill(os.getpid(), signal.SIGTERM)
        return learn(*args, **kwargs)

    policy.learn = interrupted
    with ext.resumable(out, policy, source, config) as run:
        if not run.epoch and isinstance(policy, OffPolicyBase):
            source.collect(n_step=4, random=True, reset_before_collect=True)
        if not run.finished:
            tests = Collector(policy, policy.wrap(DummyVectorEnv([kind] * 2)))
            host_trainer(policy, source, test_collector=tests, **run.callbacks()).run()
    return policy


@pytest.mark.parametrize(
    ("new", "options", "stop_at"),
    [
        (new_skill_sac, {"kind": DictLine}, 12),
        (new_ddpg, {"wrap": VectorEnvNormObs}, 20),
        (new_ppo, {}, 3),
        (new_skills, {}, 12),
    ],
)
def test_a_script_that_is_stopped_and_run_again_ends_as_an_unbroken_one(new, options, stop_at, capsys):
    whole = script("whole", new, **options)
    with pytest.raises(SystemExit, match="143"):
        script("broken", new, stop_at=stop_at, **options)
    assert "run the script again" in capsys.readouterr().err
    assert 0 < ext.load("broken").n_updates <= stop_at
    assert not Path("broken/result.json").exists()
    for _ in range(2):  # the second time, it is finished
        assert same(weights(whole), weights(script("broken", new, **options)))
        assert same(weights(whole), weights(ext.load("broken")))
        logs = [pd.read_csv(f"{out}/progress.csv").filter(regex="^(?!eval)") for out in ("whole", "broken")]
        pd.testing.assert_frame_equal(*logs, check_like=True)
    assert command("plot whole broken --out table.csv") == 0
    assert pd.read_csv("table.csv").finished.tolist() == [2]


def test_a_policy_that_needs_an_outside_normaliser_is_not_made_an_agent():
    script("run", new_sac, wrap=VectorEnvNormObs)
    for path in ("run", "run/best.pt"):
        with pytest.raises(ext.InputError, match="behind VectorEnvNormObs"):
            ext.Agent.load(path)


def test_a_changed_setting_is_refused():
    script("run", new_sac, seed=0)
    with pytest.raises(ext.InputError, match="with seed 0 where this has 1"):
        script("run", new_sac, seed=1)
    with pytest.raises(ext.InputError, match="with recipe SACPolicy where this has DDPGPolicy"):
        script("run", new_ddpg, seed=0)


def another_policy(path):
    script("other", new_ddpg)
    for file in (Path("other/policy.pt"), *Path("other").glob("replay/training_*")):
        file.replace(path.parent / file.relative_to("other"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (another_policy, "policy.pt holds a DDPGPolicy, not a SACPolicy"),
        (lambda path: new_sac().save(path), "policy.pt holds a policy alone"),
        (lambda path: torch.save({"format_version": 99}, path), "policy.pt has format version 99"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "policy.pt is damaged"),
        (lambda path: max(path.parent.glob("replay/replay_*")).unlink(), "replay_.*: no such checkpoint"),
    ],
)
def test_a_refused_checkpoint_leaves_the_model_and_the_buffer_untouched(damage, message):
    script("run", new_sac)
    damage(Path("run/policy.pt"))
    policy = new_sac()
    before, collector = (
        weights(policy),
        Collector(policy, host_training.vector(Line, 2), VectorReplayBuffer(20, 2)),
    )
    with pytest.raises(ext.InputError, match=message), ext.resumable("run", policy, collector):
        pass
    assert same(before, weights(policy))
    assert len(collector.buffer) == 0
    assert Path("run/result.json").exists()


def add(buffer, ring, number):
    info = {"name": [f"row {number}"], **({"late": [number]} if number > 4 else {})}
    flags = {"terminated": [number % 3 == 2], "truncated": [False]}
    buffer.add(Batch(obs={"x": [number]}, act=[0.5], rew=[1.0], info=info, **flags), buffer_ids=[ring])
    if hasattr(buffer, "update_weight"):
        buffer.update_weight(buffer.last_index[[ring]], np.array([number + 1.0]))


def view(buffer):
    """All that a learner can see, in the order of time."""
    rows = buffer.sample_indices(0)
    seen, after = buffer[rows], buffer[buffer.next(rows)]
    columns = [
        seen.obs.x,
        seen.done,
        seen.info.name,
        seen.info.get("late", []),
        seen.get("weight", []),
        after.obs.x,
    ]
    return [list(column) for column in columns]


BUFFERS = {
    "plain": ReplayBuffer,
    "vector": lambda size: VectorReplayBuffer(2 * size, 2),
    "prioritised": lambda size: PrioritizedVectorReplayBuffer(2 * size, 2, alpha=0.6, beta=0.4),
}


@pytest.mark.filterwarnings("ignore:the replay is overwritten")
@given(
    kind=st.sampled_from(list(BUFFERS)),
    saves=st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=12), min_size=1, max_size=5),
    growth=st.sampled_from([0, 3]),
)
def test_the_files_give_back_the_buffer_whenever_it_was_saved(tmp_path_factory, kind, saves, growth):
    folder, buffer, step = tmp_path_factory.mktemp("replay"), BUFFERS[kind](4), 0
    files = ReplayFiles(folder, buffer)
    for rings in saves:
        for ring in rings:
            add(buffer, 0 if kind == "plain" else ring, step := step + 1)
        state = from_plain(to_plain(files.save(step, len(rings))))
        files.prune()
    loaded = BUFFERS[kind](4 + growth)
    ReplayFiles(folder, loaded).load(state)
    assert view(loaded) == view(buffer)
    for each in (buffer, loaded):
        add(each, 0, 99)
    assert view(loaded)[0][-1] == view(buffer)[0][-1]
    assert view(loaded) == view(buffer) or (growth and len(loaded) == len(buffer) + 1)


def test_a_save_writes_only_the_new_rows_and_replaces_those_of_an_abandoned_run(tmp_path):
    buffer = ReplayBuffer(500)
    files = ReplayFiles(tmp_path, buffer)

    def save(files, step, added):
        for number in range(added):
            add(files.buffer, 0, number)
        state = files.save(step, added)
        files.prune()
        return state

    def on_disk():
        return {path.name: len(from_plain(torch.load(path))["rows"]) for path in tmp_path.iterdir()}

    first = save(files, 100, 100)
    save(files, 250, 150)
    save(files, 250, 0)
    assert on_disk() == {"replay_00000000000_00000000100.pt": 100, "replay_00000000101_00000000250.pt": 150}
    (again := ReplayFiles(tmp_path, ReplayBuffer(500))).load(first)
    save(again, 130, 30)
    assert on_disk() == {"replay_00000000000_00000000100.pt": 100, "replay_00000000101_00000000130.pt": 30}


def test_hindsight_goals_are_not_saved_in_place_of_the_real_ones(tmp_path):
    def new_buffer():
        return HERVectorReplayBuffer(
            8, 1, compute_reward_fn=lambda *goals: np.equal(*goals)[..., 0], horizon=4
        )

    buffer, loaded = new_buffer(), new_buffer()
    for t in [0, 1, 2, 3] * 2:
        obs, obs_next = (
            {"observation": [[x]], "achieved_goal": [[x]], "desired_goal": [[99]]} for x in (t, t + 1)
        )
        buffer.add(
            Batch(obs=obs, obs_next=obs_next, act=[0], rew=[0], terminated=[False], truncated=[t == 3])
        )
    assert (buffer.sample(32)[0].obs.desired_goal != 99).any()
    ReplayFiles(tmp_path, loaded).load(ReplayFiles(tmp_path, buffer).save(8, added=8))
    assert loaded.obs.desired_goal.ravel().tolist() == [99] * 8
