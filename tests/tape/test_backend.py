"""When the kernel is used, and that nothing around it can tell."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from tianshou.data import Batch, ReplayBuffer
from torch import nn

import tianshou_ext as ext
from tests import host_training, oracles
from tests.cases import same, train, weights, with_small_sizes
from tests.commands import run
from tests.families import CASES, RUNS
from tests.tape import pairs
from tests.tasks import Line
from tianshou_ext.errors import InputError
from tianshou_ext.host import TrainingStats, epochs

ALL = [pairs.sac, pairs.ddpg, pairs.skill_sac]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_family_with_a_tape_records_its_defaults(case):
    policy = train(with_small_sizes(case.new)(case.kind), case.kind)
    assert policy.backend_in_use()[0] == ("kernel" if policy.updates_on_tape else "torch")
    assert policy.tape.obstacle == ("" if policy.updates_on_tape else None)
    assert not policy.acting_tape.obstacle


def test_a_stock_trainer_replays(monkeypatch):
    policy = ext.SACPolicy(observation_space=Line.observation_space, action_space=Line().action_space)
    host_training.train_off_policy(policy, host_training.collector_for(policy, Line), 12, 8)
    monkeypatch.delattr(torch.autograd, "backward")
    host_training.train_off_policy(policy, host_training.collector_for(policy, Line), 12, 8)
    assert policy.n_updates >= 24


class Pessimistic(ext.SACPolicy):
    def _min_q(self, critics, obs, action):
        return super()._min_q(critics, obs, action) - 1


@pytest.mark.parametrize(
    "options", [{"kind": Pessimistic}, {"encoder": nn.Sequential(nn.Linear(3, 4), nn.Mish())}]
)
def test_a_users_own_code_is_recorded_too(options):
    pairs.assert_same_updates(pairs.actor_critic, 8, {"kind": ext.SACPolicy, "width": 8} | options)


@pytest.mark.parametrize("method", ["learn", "update"])
def test_a_trainer_calls_a_subclasses_method_for_each_update(method):
    calls = []

    def counting(self, *args, **kwargs):
        calls.append(1)
        return getattr(ext.SACPolicy, method)(self, *args, **kwargs)

    kind = type("Counting", (ext.SACPolicy,), {method: counting})
    policy = kind(observation_space=Line.observation_space, action_space=Line().action_space, backend="torch")
    collector = host_training.collector_for(policy, Line)
    collector.reset()
    next(epochs(policy, collector, steps=4, batch_size=8))
    assert len(calls) == policy.n_updates >= 4


class Idle(ext.SACPolicy):
    def learn(self, batch):
        return TrainingStats()


class Peeking(nn.Linear):
    def forward(self, x):
        return super().forward(x) / max(x.abs().max().item(), 1)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"backend": "torch"}, "backend is torch"),
        ({"kind": Idle}, "does not call its tape"),
        ({"encoder": Peeking(3, 4)}, "takes a value out of torch"),
    ],
)
def test_torch_runs_what_cannot_be_recorded_and_says_why(options, reason):
    policy, buffer = pairs.actor_critic(**{"kind": ext.SACPolicy} | options)
    pairs.update(policy, buffer)
    backend, explanation = policy.backend_in_use(buffer, 8)
    assert backend == "torch" and reason in explanation
    if "backend" not in options:
        policy.backend = "kernel"
        with pytest.raises(InputError, match=f"backend cannot be kernel.*{reason}"):
            pairs.update(policy, buffer)
    with pytest.raises(InputError, match="backend"):
        policy.backend = "numpy"
    policy.backend = "cuda-graph"
    with pytest.raises(InputError, match="needs a CUDA device"):
        policy.backend_in_use()


def test_a_batch_of_another_width_is_refused():
    policy, buffer = pairs.sac(width=8)
    pairs.update(policy, buffer)
    with pytest.raises(RuntimeError):
        pairs.update(policy, pairs.replay(3, 400))


@pytest.mark.parametrize("ignore_obs_next", [False, True])
def test_dict_observations_of_any_type(ignore_obs_next):
    def new():
        parts = {
            "b": Box(-9, 9, (2, 2), np.float64),
            "a": Box(0, 9, (), np.int64),
            "c": Box(0, 1, (1,), np.float16),
        }
        space, buffer = Dict(parts), ReplayBuffer(12, ignore_obs_next=ignore_obs_next)
        space.seed(0)
        for t in range(17):
            flags = {"terminated": t % 7 == 6, "truncated": t == 9}
            buffer.add(
                Batch(obs=space.sample(), act=np.random.rand(2), rew=t, obs_next=space.sample(), **flags)
            )
        arguments = pairs.spaces(1, 2) | {"observation_space": space, "obs_keys": ["c", "b", "a"], "width": 8}
        return oracles.scrambled(ext.SACPolicy(**arguments)), buffer

    pairs.assert_same_updates(new, 8, {})


def new_optimizer(policy):
    policy.actor_optim = torch.optim.Adam(policy.actor.parameters(), 0.01, betas=(0.5, 0.9), eps=0.01)


def other_activation(policy):
    policy.actor.network[1] = nn.Tanh()


def new_weight(policy):
    policy.actor.network[0].weight.data = torch.full_like(policy.actor.network[0].weight, 0.1)


CHANGES = {
    "restoring": lambda policy: policy.restore(copy.deepcopy(policy.checkpoint_state())),
    "a round trip through float64": lambda policy: policy.double().float(),
    "a learning rate": lambda policy: policy.critic_optim.param_groups[0].update(lr=0.02),
    "a scheduler": lambda policy: setattr(
        policy, "lr_scheduler", torch.optim.lr_scheduler.ExponentialLR(policy.actor_optim, 0.5)
    ),
    "a hook": lambda policy: policy.actor.network.register_forward_hook(lambda _, __, output: 2 * output),
    "a method": lambda policy: setattr(policy, "_task_rewards", lambda b: (-b.rew, b.terminated)),
    "gamma": lambda policy: setattr(policy.config, "gamma", 0.3),
    "an optimiser": new_optimizer,
    "an activation": other_activation,
    "a weight": new_weight,
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_a_user_changes_between_updates_takes_effect(change):
    twins, obs = list(pairs.twins(*pairs.sac(width=8))), np.float32([[1, 2, 3]])
    twins[0][0].backend = "auto"

    def go_on(policy, buffer):
        policy(Batch(obs=obs))
        pairs.update(policy, buffer)
        CHANGES[change](policy)
        for _ in range(3):
            pairs.update(policy, buffer)
        return policy(Batch(obs=obs)).act

    ours, theirs = oracles.same_noise(lambda: go_on(*twins[0]), lambda: go_on(*twins[1]))
    oracles.assert_close(ours, theirs, "actions", 1e-3)
    pairs.assert_same_weights(twins[0][0], twins[1][0])


def test_a_frozen_layer_stays_as_it_is():
    policy, buffer = pairs.sac(width=8)
    pairs.update(policy, buffer)
    frozen = policy.actor.network[0].requires_grad_(False)
    policy.actor_optim.param_groups[0]["params"] = [x for x in policy.actor.parameters() if x.requires_grad]
    before = weights(frozen)
    pairs.update(policy, buffer)
    assert same(before, weights(frozen))


def test_a_copy_shares_nothing_and_each_tensor_has_a_storage_of_its_own():
    policy, buffer = pairs.sac(width=8)
    pairs.update(policy, buffer)
    twin, before = copy.deepcopy(policy), weights(policy)
    pairs.update(twin, buffer)
    assert same(before, weights(policy)) and not same(before, weights(twin))
    assert all(x.untyped_storage().nbytes() == x.nbytes for x in policy.state_dict().values())


def test_acting_in_inference_mode_leaves_the_weights_trainable():
    policy, buffer = pairs.sac(width=8)
    with torch.inference_mode():
        policy(Batch(obs=np.float32([[1, 2, 3]])))
    policy.backend, before = "torch", weights(policy.actor)
    pairs.update(policy, buffer)
    assert not same(before, weights(policy.actor))


@pytest.mark.parametrize("new", ALL)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_loss_that_is_not_finite_stops_before_the_weights_change(new, bad):
    policy, buffer = new(width=8)
    pairs.update(policy, buffer)
    poisoned = next(getattr(policy, name) for name in ("critics", "critic") if hasattr(policy, name))
    list(poisoned.parameters())[-1].data[...] = bad
    before = next(poisoned.parameters()).clone()
    with pytest.raises(FloatingPointError, match="a loss became"):
        policy.update_many(buffer, 8, 5)
    assert policy.n_updates == 1 and torch.equal(before, next(poisoned.parameters()))


@pytest.mark.slow
@pytest.mark.runs("icvf")
def test_a_run_goes_on_under_the_other_back_end(among_runs, capsys):
    command = f"train {RUNS['sac']} --progress true --out run"
    assert run(command) == 0
    assert "Updates run in the kernel" in capsys.readouterr().err
    updates = 0
    for steps, backend in ((600, "torch"), (800, "kernel")):
        assert run(f"{command} --steps {steps} --backend {backend}") == 0
        result = json.loads(Path("run/result.json").read_text("utf-8"))
        assert result["backend"] == backend and result["updates"] > updates
        updates = result["updates"]
    assert "Updates run in torch, because backend is torch." in capsys.readouterr().err


@pytest.mark.runs()
def test_forcing_a_kernel_that_does_not_exist_is_refused(among_runs, capsys):
    assert run(f"train {RUNS['ppo']} --backend kernel --out run") == 2
    assert "has no kernel" in capsys.readouterr().err
    assert not Path("run").exists()


NEW_PROCESS = """
import sys, threadpoolctl, tianshou_ext
short = {"steps": 32, "eval_every": 32, "eval_episodes": 1, "final_episodes": 1}
tianshou_ext.train("sac", env="Pendulum-v1", out="run", threads=2, **short)
assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"} == {2}
slow = {"torch._dynamo", "scipy.spatial", "scipy.signal", "scipy.special", "sklearn", "jinja2"}
assert not slow & sys.modules.keys()
"""


@pytest.mark.slow
def test_a_run_imports_no_compiler_of_torchs_and_blas_follows_threads(tmp_path):
    subprocess.run([sys.executable, "-c", NEW_PROCESS], cwd=tmp_path, check=True)
