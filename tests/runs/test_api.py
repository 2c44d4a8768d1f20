"""`train` and `evaluate` from Python."""

import inspect
import json
import sys
from dataclasses import FrozenInstanceError
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from torch import nn

import tianshou_ext as ext
from tests.cases import same, weights
from tests.commands import run
from tests.families import EACH_RECIPE, RUNS
from tests.gps.cases import line_cost
from tests.sac.cases import new_sac
from tests.tasks import Line, line_demonstrations
from tianshou_ext.algorithms.sac import recipe as sac_recipe
from tianshou_ext.config.merging import merge
from tianshou_ext.config.paths import flattened
from tianshou_ext.runs.evaluation import Evaluator
from tianshou_ext.runs.setup import Setup

pytestmark = [pytest.mark.usefixtures("among_runs"), pytest.mark.runs()]

SHORT = {"final_episodes": 4, "progress": False}
ONLINE = SHORT | {"env": Line, "eval_episodes": 2, "batch_size": 16, "n_envs": 2}
SAC = ONLINE | {"steps": 60, "eval_every": 20}
SKILLS = {"steps": 5, "final_episodes": 1, "policy": {"skill_length": 3, "width": 8}}


def saved_config(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


@pytest.mark.runs("tdmpc")
def test_python_and_the_command_line_make_the_same_run():
    options = ONLINE | {"steps": np.int64(300), "eval_every": 150, "policy.action_repeat": 3}
    result = ext.train("tdmpc", out=Path("mine"), warmup_updates=6, prioritized=True, **options)
    assert same(weights(result.agent.policy), weights(ext.load("tdmpc")))
    theirs = json.loads(Path("tdmpc/result.json").read_text())
    assert result.summary == theirs.pop("summary")
    assert result | {"seconds": 0} == theirs | {"seconds": 0}


def test_defaults_then_the_preset_then_the_file_then_options():
    Path("mine.yaml").write_text("warmup_steps: 7\nseed: 3\npolicy: {alpha_lr: 0.5, gamma: 0.1}")
    config = merge("sac", {"preset": "sb3", "config": "mine.yaml", "seed": 4, "policy": {"gamma": 0.2}})
    assert (config.eval_episodes, config.batch_size, config.warmup_steps, config.seed) == (10, 256, 7, 4)
    assert (config.policy.alpha, config.policy.alpha_lr, config.policy.gamma) == (1.0, 0.5, 0.2)
    with pytest.raises(FrozenInstanceError):
        config.seed = 5


@pytest.mark.parametrize("name", RUNS)
def test_the_saved_config_is_complete(name):
    options = flattened(saved_config(name))
    adapted = [
        "gamma",
        "skill_size",
        "skill_range",
        "frames",
        "stride",
        "episode_length",
        "n_subtasks",
        "target_entropy",
        "queries",
    ]
    names = ["env", "eval_every", "checkpoint_every", "warmup_steps", *(f"policy.{one}" for one in adapted)]
    assert [name for name in names if name in options and options[name] is None] == []


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        ("sac", SAC),
        ("ppo", ONLINE | {"steps": 8, "rollout_steps": 4}),
        ("skills", SKILLS | {"data": "data.npz", "env": Line}),
    ],
)
@pytest.mark.runs("sac", "ppo", "skills")
def test_at_most_ten_frames_lead_from_train_to_learn(recipe, options, monkeypatch):
    kind, depths = type(ext.load(recipe)), set()
    learn = kind.learn

    def counting(*args, **kwargs):
        depths.add([frame.frame.f_code for frame in inspect.stack(0)].index(ext.train.__code__) + 1)
        return learn(*args, **kwargs)

    monkeypatch.setattr(kind, "learn", counting)
    ext.train(recipe, out="deep", **options)
    assert max(depths) <= 10  # with both of them


@pytest.mark.runs("skills")
def test_a_function_and_episodes_stand_in_for_names_and_files():
    options = SHORT | {"steps": 25, "eval_every": 5, "policy": {"skill_length": 3}, "out": "mine"}
    result = ext.train("skills", env=lambda: Line(), data=line_demonstrations(), **options)
    assert same(weights(result.agent.policy), weights(ext.load("skills")))
    assert ext.train("skills", env=lambda: Line(), data=line_demonstrations(), **options) == result
    with pytest.raises(ext.InputError, match="holds another run, with data"):
        ext.train("skills", env=lambda: Line(), data=ext.Episodes(list(line_demonstrations())[1:]), **options)
    with pytest.raises(ext.InputError, match="pass it again as env"):
        ext.evaluate("mine")
    assert ext.evaluate("mine", env=Line, env_kwargs={"limit": 2}, episodes=3)["length"] == 2


def test_a_users_own_network_is_trained_resumed_and_loaded():
    def train(out, steps):
        torch.manual_seed(0)
        return ext.train(
            "sac", out=out, encoder=nn.Linear(2, 4), **SAC | {"steps": steps, "warmup_steps": 10}
        )

    train("broken", 40)
    whole, resumed = train("whole", 60).agent.policy, train("broken", 60).agent.policy
    assert isinstance(whole.actor.features.encoder, nn.Linear)
    assert same(weights(whole), weights(resumed))
    assert ext.evaluate("whole", env=Line, episodes=2, encoder=nn.Linear(2, 4))["episodes"] == 2
    with pytest.raises(ext.InputError, match="holds another run, with encoder"):
        ext.train("sac", out="whole", **SAC | {"warmup_steps": 10})


def test_a_network_goes_to_the_input_run_that_was_saved_with_it():
    ext.train("skills", out="own", env=Line, data="data.npz", prior=nn.Linear(2, 4), **SKILLS)
    result = ext.train("skill-sac", out="above", skills="own", prior=nn.Linear(2, 4), steps=30, **ONLINE)
    assert isinstance(result.agent.policy.actor, nn.Linear)


def test_a_cost_may_be_a_function():
    policy = {"episode_length": 12, "n_conditions": 1, "fit_updates": 2}
    options = ONLINE | {"env": partial(Line, goal=9), "steps": 24}
    options["rollouts_per_condition"] = options.pop("n_envs")
    assert ext.train("mdgps", out="mine", cost=line_cost, policy=policy, **options)["updates"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["skill-sac", "skill-tdmpc"])
def test_given_data_alone_a_learner_first_trains_its_skills(recipe):
    planner = {"distill_updates": 1, "pretrain_updates": 0}
    options = ONLINE | {"steps": 30, "policy": planner if "tdmpc" in recipe else {}}
    ext.train(recipe, out="both", data="data.npz", pretrain=SKILLS, **options)
    ext.train("skills", out="first", env=Line, data="data.npz", **SKILLS)
    ext.train(recipe, out="second", skills="first", **options)
    assert same(weights(ext.load("both")), weights(ext.load("second")))
    before = Path("both/skills/result.json").read_bytes()
    more = ext.train(recipe, out="both", data="data.npz", pretrain=SKILLS, **options | {"steps": 60})
    most = ext.train(recipe, out="both", config="both/config.yaml", env=Line, steps=90)
    assert 30 < more["env_steps"] < most["env_steps"]
    assert Path("both/skills/result.json").read_bytes() == before


def test_options_for_the_first_run_are_flags_too():
    flags = "--skills null --data data.npz --pretrain.steps 3 --pretrain.policy.skill_length 2 --steps 30"
    assert run(f"train {RUNS['skill-sac']} {flags} --out both") == 0
    skills = ext.load("both/skills")
    assert (skills.n_updates, skills.horizon) == (3, 2)


@pytest.mark.runs("ddpg")
def test_init_starts_from_another_runs_weights_and_warms_up_with_them(monkeypatch):
    source, seen, learn = ext.load("ddpg"), [], ext.DDPGPolicy.learn

    def first_learn(self, *args, **kwargs):
        seen.append(seen or (weights(self.actor), self.observations.standardizer.count.item()))
        return learn(self, *args, **kwargs)

    monkeypatch.setattr(ext.DDPGPolicy, "learn", first_learn)
    options = SAC | {"init": "ddpg", "env_kwargs": {"goal": 0.4}, "warmup_steps": 20}
    result = ext.train("ddpg", out="whole", **options)
    assert same(seen[0][0], weights(source.actor))
    assert seen[0][1] == source.observations.standardizer.count + 22
    assert (result["env_steps"], result["updates"]) == (60, 40)
    ext.train("ddpg", out="broken", **options | {"steps": 40})
    assert same(
        weights(result.agent.policy), weights(ext.train("ddpg", out="broken", **options).agent.policy)
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", EACH_RECIPE)
def test_every_recipe_trains_on_from_init(name):
    assert run(f"train {RUNS[name]} --init {name} --out again") == 0
    updates = json.loads(Path("again/result.json").read_text())["updates"]
    assert ext.load("again").n_updates == ext.load(name).n_updates + updates > ext.load(name).n_updates


def test_a_callback_sees_every_evaluation_and_changes_nothing():
    seen = []

    def callback(result):
        seen.append(result["env_steps"])
        assert np.isfinite([result["return"], *result.agent.act(np.zeros(2), deterministic=False)]).all()

    watched = ext.train("sac", out="watched", callback=callback, **SAC)
    assert seen == [20, 40, 60]
    assert same(weights(watched.agent.policy), weights(ext.train("sac", out="alone", **SAC).agent.policy))


def test_a_callback_may_stop_the_run():
    result = ext.train("sac", out="stopped", callback=lambda result: result["env_steps"] >= 40, **SAC)
    assert result["env_steps"] == 40
    assert result.agent.policy.n_updates == result["updates"] > 0


def test_a_recipe_may_bring_its_own_evaluation_result_and_summary(monkeypatch):
    def build(config, task, build=sac_recipe.build):
        setup = build(config, task)

        def evaluate(evaluator, episodes, seed):
            measures = evaluator(episodes, seed)
            setup.policy.action_standardizer.count += 1
            return measures

        def finish(result, evaluator, seed):
            return {"again": evaluator(result["episodes"], seed)["length"]}

        return Setup(
            setup.policy, setup.buffer, evaluate=evaluate, finish=finish, summary=lambda _: ["a", "b"]
        )

    monkeypatch.setattr(sac_recipe, "build", build)
    result = ext.train("sac", out="own", **SAC | {"env_kwargs": {"goal": 9}})
    assert result.agent.policy.action_standardizer.count == 3
    assert (result["again"], result.summary) == (12, ["a", "b"])
    assert result["eval_steps"] == 12 * (3 * 2 + 4 + 4)


def test_weights_and_biases_gets_the_log_and_changes_nothing(monkeypatch, tmp_path):
    settings = {"MODE": "offline", "ERROR_REPORTING": "false", "CONSOLE": "off", "SILENT": "true"}
    for name, value in (settings | dict.fromkeys(["CONFIG_DIR", "CACHE_DIR", "DATA_DIR"], tmp_path)).items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    wandb = pytest.importorskip("wandb")
    logged = ext.train("sac", out="logged", logger="wandb", **SAC)
    wandb.teardown()
    (record,) = Path("logged/wandb").glob("offline-run-*/*.wandb")
    assert all(name in record.read_bytes() for name in (b"eval/return", b"update/critic_loss", b"n_envs"))
    assert same(weights(logged.agent.policy), weights(ext.train("sac", out="alone", **SAC).agent.policy))


def test_a_missing_logger_is_named_before_any_work(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(ext.InputError, match=r"pip install 'tianshou-ext\[wandb\]'"):
        ext.train("sac", out="new", logger="wandb", **SAC)
    assert not Path("new").exists()


class PaysItsStart(Line):
    """An episode's length follows from its start and from the first action."""

    def step(self, action):
        start, self.limit = self.x, self.limit if self.t else 1 + int(999 * abs(self.x + action[0])) % 5
        obs, _, _, truncated, _ = super().step(action)
        return obs, start if self.t == 1 else 0.0, False, truncated, {}


def test_an_episode_has_its_own_start_whatever_the_policy_does():
    starts = [np.float32(PaysItsStart().reset(seed=7 + i)[0][0]) for i in range(25)]
    evaluator, steps = Evaluator(new_sac(), PaysItsStart, 10), 0
    for policy in (None, new_sac()):
        outcomes = evaluator.play(25, 7, policy=policy)
        np.testing.assert_allclose([outcome.total_reward for outcome in outcomes], starts, atol=1e-6)
        assert len({outcome.length for outcome in outcomes}) > 2
        steps += sum(outcome.length for outcome in outcomes)
    assert evaluator.env_steps == steps


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ("sca", {}, "no recipe 'sca', only: "),
        ("sac", {"preset": "nonsense"}, "no preset 'nonsense'"),
        ("sac", {"setps": 5}, "setps"),
        ("sac", {"steps": "many"}, "steps"),
        ("sac", {"policy": {"gama": 0.9}}, "gama"),
        ("sac", {"encodr": nn.Linear(2, 2)}, "unknown option 'encodr'"),
        ("sac", {"data": line_demonstrations()}, "data"),
        ("sac", {"config": "missing.yaml"}, "cannot read the config file"),
        ("sac", {"env": Line()}, "env"),
        ("sac", {"env": lambda: 3}, "not a Gymnasium environment"),
        ("sac", {"callback": [print]}, "callback must be a function"),
        ("sac", {"init": "ddpg"}, "holds a DDPGPolicy, not a SACPolicy"),
        ("sac", {"init": "sac", "policy.width": 8}, "other sizes"),
        ("sac", {"init": "nowhere"}, "no such run"),
        ("skill-sac", {}, "needs --skills"),
        ("skill-sac", {"skills": "skills", "pretrain": {"steps": 1}}, "nothing to train"),
        ("skill-sac", {"data": "data.npz", "pretrain": {"setps": 1}}, "setps"),
        ("skill-sac", {"data": "data.npz", "env": "Nothing-v0"}, "Nothing"),
    ],
)
@pytest.mark.runs("ddpg", "sac", "skills")
def test_bad_input_gets_one_line_and_leaves_nothing(recipe, options, message):
    with pytest.raises(ext.InputError, match=message) as caught:
        ext.train(recipe, out="new", **SAC | options)
    assert "\n" not in str(caught.value)
    assert not Path("new").exists()
