from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tianshou.utils.torch_utils import policy_within_training_step
from torch import nn

import tianshou_ext as ext
from benchmarks.tasks import point_mass
from tests import host_training
from tests.cases import same, train, weights
from tests.gps.cases import new_mdgps
from tests.tasks import Line, PixelLine
from tests.vectors import cases
from tianshou_ext.algorithms.gps import costs, fitting, lqr, rollouts
from tianshou_ext.algorithms.gps.expansion import expand_cost, mean_quadratic
from tianshou_ext.algorithms.gps.models import LinearGaussian, Moments, Quadratic


def model(kind, case, names):
    """As one condition. What a case does not give is zeros of the right shape."""
    blanks = {"dyn_cov": torch.zeros(5, 3, 3).double(), "c0": torch.zeros(5).double()}
    return kind(
        *(getattr(case, n).detach()[None] if n in case.inputs else blanks[n][None] for n in names.split())
    )


dynamics_of = partial(model, LinearGaussian, names="F f dyn_cov")
controller_of = partial(model, LinearGaussian, names="K k cov")
reference_of = partial(model, LinearGaussian, names="ref_K ref_k ref_cov")
cost_of = partial(model, Quadratic, names="C c c0")
start_of = partial(model, Moments, names="x0_mean x0_cov")


def named(names, tensors):
    return {name: tensor[0] for name, tensor in zip(names.split(), tensors, strict=True)}


def by_time(case, *names):
    """[N, T, ...] to [1, T, N, ...]."""
    return [getattr(case, name).transpose(0, 1)[None] for name in names]


def eta_of(case):
    return torch.tensor([case.eta], dtype=torch.float64)


@pytest.mark.reference
@cases("gps", "lqr_backward", entropy_weight=0.0)
def test_lqr_backward(case):
    found, eta = lqr.solve(dynamics_of(case), cost_of(case), reference_of(case), eta_of(case))
    case.check(**named("K k cov eta", (*found, eta)))


@pytest.mark.reference
@cases("gps", "forward_marginals")
def test_forward_marginals(case):
    z = lqr.forward_pass(dynamics_of(case), controller_of(case), start_of(case))
    case.check(**named("mean joint_cov expected_cost", (*z, lqr.expected_cost(cost_of(case), z))))


@pytest.mark.reference
@cases("gps", "trajectory_kl")
def test_trajectory_kl(case):
    kl = lqr.kl_divergence(controller_of(case), reference_of(case), model(Moments, case, "x_mean x_cov"))
    case.check(kl_per_step=kl[0], kl=kl.sum())


@pytest.mark.reference
@cases("gps", "eta_search")
def test_eta_search(case, monkeypatch):
    tried, solve = [], lqr.solve
    monkeypatch.setattr(lqr, "solve", lambda *given: tried.append(given[3].item()) or solve(*given))
    models = dynamics_of(case), cost_of(case), reference_of(case), start_of(case)
    found, eta, kl = lqr.constrained_step(*models, eta_of(case), 5 * case.kl_step * case.step_mult)
    case.check(etas_tried=tried, **named("K k cov eta kl", (*found, eta, kl)))


@pytest.mark.reference
@cases("gps", "niw_condition")
def test_niw_condition(case):
    prior = fitting.Prior(case.mu0, case.Phi, case.m, case.n0)
    case.check(**fitting.fit_linear_gaussian(case.points, prior, case.d_in, case.ridge)._asdict())


@pytest.mark.reference
@cases("gps", "gmm_prior", strength=1.0)
def test_gmm_prior(case):
    prior = fitting.prior_from_clusters(case.points, case.weights, case.means, case.covs, case.n_fit)
    case.check(**dict(zip(["mu0", "Phi", "m", "n0"], prior, strict=True)))


@pytest.mark.reference
@cases("gps", "linearise_policy")
def test_linearize_policy(case):
    prior = fitting.constant_prior(3, 2, torch.device("cpu"), case.strength)
    found = fitting.linearize_policy(*by_time(case, "x", "policy_mean"), case.policy_var, prior)
    case.check(atol=1e-6, **named("K k cov", found))


@pytest.mark.reference
@cases("gps", "expand_cost")
def test_expand_cost(case):
    x, u, *derivatives = by_time(case, "x", "u", "value", "grad", "hess")
    case.check(**named("C c c0", mean_quadratic(torch.cat([x, u], -1), *derivatives)))


@pytest.mark.reference
@cases("gps", "step_multiplier")
def test_step_multiplier(case):
    case.check(
        step_mult=lqr.next_multiplier(
            case.step_mult, case.predicted, case.actual, case.min_mult, case.max_mult
        )
    )


@pytest.mark.reference
@cases("gps", "step_rule")
def test_step_rule(case):
    policy = new_mdgps(step_rule=case.rule)
    policy._adapt_step(case.prev_model.mean().item(), case.prev_sampled.mean().item())
    policy.n_updates += 1
    policy.multiplier.fill_(case.step_mult)
    policy.predicted_cost.fill_(case.prev_predicted.mean().item())
    policy._adapt_step(case.cur_model.mean().item(), case.cur_sampled.mean().item())
    case.check(step_mult=policy.multiplier)


@pytest.mark.reference
@cases("gps", "smooth_noise")
def test_smooth_noise(case):
    case.check(noise=rollouts.smooth(np.array(case.inputs["white"]), case.width))


def random_problem(conditions):
    def normal(*shape):
        return torch.randn(conditions, *shape, dtype=torch.float64)

    def spread(*shape):
        root = normal(*shape)
        return root @ root.mT + 0.1 * torch.eye(shape[-1])

    dynamics = LinearGaussian(0.5 * normal(4, 2, 3), normal(4, 2), spread(4, 2, 2))
    cost = Quadratic(spread(4, 3, 3) - torch.eye(3), normal(4, 3), normal(4))  # not always convex
    reference = LinearGaussian(normal(4, 1, 2), normal(4, 1), spread(4, 1, 1))
    return dynamics, cost, reference, Moments(normal(2), spread(2, 2)), normal().exp()


@given(st.integers(0, 999))
def test_conditions_searched_together_end_as_they_do_alone(seed):
    torch.manual_seed(seed)
    *models, eta = random_problem(3)
    together, _, kl = lqr.constrained_step(*models, eta, budget=2.0)
    alone = lqr.constrained_step(*(lqr.pick(one, slice(1, 2)) for one in models), eta[1:2], budget=2.0)[0]
    assert (kl < 2.2).all()
    torch.testing.assert_close(lqr.pick(together, slice(1, 2)), alone)


def test_a_search_that_ends_above_its_budget_warns(monkeypatch):
    monkeypatch.setattr(lqr, "SEARCH_ROUNDS", 2)
    with pytest.warns(RuntimeWarning, match=r"conditions \[0, 1\] ended above their KL budget"):
        lqr.constrained_step(*random_problem(2), budget=1e-9)


def test_dynamics_with_nan_are_named():
    dynamics, cost, reference, _, eta = random_problem(1)
    with pytest.raises(FloatingPointError, match="hold NaN"):
        lqr.solve(dynamics._replace(gain=dynamics.gain * np.nan), cost, reference, eta)


@pytest.mark.parametrize(("convexify", "curvature"), [(False, -2), (True, 0)])
def test_a_quadratic_cost_is_its_own_expansion(convexify, curvature):
    cost, _ = expand_cost(
        lambda x, u, t: t * u[0] ** 2 - x[0] ** 2, torch.randn(1, 3, 4, 2).double(), 1, convexify
    )
    assert cost.hessian[0].diagonal(dim1=1, dim2=2).tolist() == [[curvature, 2 * t] for t in range(3)]
    assert (cost.gradient.abs().max() < 1e-9) != convexify


@given(st.integers(0, 999))
def test_the_model_of_a_distance_is_least_near_its_target(seed):
    """The plain expansion is least thousands of times as far away, on the other side."""
    torch.manual_seed(seed)
    z = torch.randn(1, 1, 1, 4).double() + 3
    cost, _ = expand_cost(lambda x, u, t: ext.state_cost(x, l2=0, l1=1) + ext.action_cost(u), z, 3, True)
    least = -torch.linalg.solve(cost.hessian, cost.gradient)
    assert least[..., :3].norm() < 0.2 * z[..., :3].norm()


def test_stock_terms():
    gap = torch.tensor([3.0, 2.0])
    assert ext.action_cost(gap, [2, 1]) == 11
    assert ext.state_cost(gap, [1, 2], l2=2, l1=3, log=2, alpha=0).item() == pytest.approx(
        17 + 15 + np.log(25)
    )
    ramps = {"constant": [1, 5], "linear": [0.5, 5], "quadratic": [0.25, 5], "final": [0, 5]}
    assert {ramp: ext.time_weight(torch.arange(2), 2, ramp, 5).tolist() for ramp in ramps} == ramps


# The linear system

SEEDS = [0, 1]


def train_point_mass(iterations, cost=point_mass.cost, **options):
    env, options = (
        point_mass.make(),
        {"initial_std": 0.5, "depth": 0, "fit_updates": 200, "lr": 0.03} | options,
    )
    policy = new_mdgps(
        observation_space=env.observation_space,
        action_space=env.action_space,
        cost=cost,
        episode_length=20,
        **options,
    )
    collector = host_training.collector_for(policy, lambda: ext.Conditions(point_mass.make(), SEEDS), count=5)
    return host_training.train_on_policy(policy, collector, iterations, 5 * 2 * 20, 64)


@pytest.mark.parametrize(("options", "error"), [({}, 0.02), ({"max_clusters": 20}, 5e-3)])
def test_fitted_dynamics_are_the_true_ones(options, error, monkeypatch):
    """The neighbours' ridge costs a little."""
    fits, fit = [], fitting.fit_dynamics
    monkeypatch.setattr(fitting, "fit_dynamics", lambda *given: fits.append(fit(*given)) or fits[-1])
    train_point_mass(1, fit_updates=1, **options)
    true = torch.tensor(np.hstack([point_mass.A, point_mass.B]))
    torch.testing.assert_close(fits[0].gain[:, :-1], true.expand(2, 19, -1, -1), atol=error, rtol=0)
    assert fits[0].offset.abs().max() < error


@pytest.mark.parametrize(
    ("options", "optimal"),
    [
        ({}, True),
        ({"reference": "controller"}, True),
        ({"cost": lambda x, u, t: point_mass.cost(x, 5 * u, t), "reference": "controller"}, False),
    ],
)
def test_the_cost_comes_within_two_percent_of_the_riccati_optimum(options, optimal):
    report = ext.condition_report(train_point_mass(10, **options), point_mass.make(), SEEDS, [2])
    least = np.mean([point_mass.least_cost(point_mass.make().reset(seed=seed)[0]) for seed in SEEDS])
    for group in ("controllers", "train_conditions"):
        assert (least <= -report[f"{group}_return"] < 1.02 * least) == optimal
        assert (report[f"{group}_cost"] == pytest.approx(-report[f"{group}_return"])) == optimal


def test_an_own_network_is_fitted(tmp_path):
    train(new_mdgps(network=nn.Linear(2, 1))).save(tmp_path / "p")
    assert ext.load(tmp_path / "p", network=nn.Linear(2, 1)).n_updates == 3


def test_rollouts_hold_unclipped_actions_whose_noise_is_smooth_and_their_own():
    policy = new_mdgps(initial_std=2)
    collector = host_training.collector_for(policy, lambda: ext.Conditions(Line(goal=9), [0, 1]))
    with policy_within_training_step(policy):
        collector.collect(n_step=96)
    noise = collector.buffer.sample(0)[0].act.reshape(8, 12)
    np.testing.assert_allclose(noise.std(1), 2)  # twice what the bounds would allow
    assert np.diff(noise).std() < 1.4
    assert len(np.unique(noise[:, 0])) == 8


def test_conditions_fix_the_start_alone_and_move_on_only_after_an_episode():
    def at_origin(env):
        env.reset()
        return env.unwrapped._place(np.zeros(2), 0), {}

    env = ext.Conditions(
        gym.make("TianshouExt/Navigation-v0", max_episode_steps=1), [7, {"seed": 7}, at_origin]
    )
    starts, ends = [], []
    for episode in range(4):
        env.reset()
        obs, info = env.reset()
        assert info == {"condition": episode % 3, "condition_step": 0}
        starts.append(obs.tolist())
        ends.append(env.step(np.zeros(2))[0].tolist())
    assert starts[0] == starts[1] == starts[3] != starts[2] == [0, 0]
    assert ends[0] != ends[3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": lambda x, u, t: x**2}, r"torch scalar .* not \(2,\)"),
        ({"cost": lambda x, u, t: 1.0}, "not float"),
        ({"cost": lambda x, u, t: x[0] if t else u[0]}, "torch.where"),
        ({"cost": lambda x, u, t: x[7]}, r"x \[2\], u \[1\]"),
        ({"kind": PixelLine}, "cannot use images"),
        ({"episode_length": 5}, "lower noise_width"),
        ({"episode_length": None}, "episode_length is needed"),
        ({"action_space": gym.spaces.Discrete(2)}, "continuous"),
    ],
)
def test_bad_arguments_are_named_at_once(options, message):
    with pytest.raises(ext.InputError, match=message):
        new_mdgps(**options)


@pytest.mark.parametrize(
    ("options", "line", "conditions", "rows", "message"),
    [
        ({}, {"goal": -9}, [0, 1], 48, "ended after 1 of 12 steps"),
        ({}, {"limit": 13}, [0, 1], 48, "past the horizon"),
        ({}, {}, [0], 48, r"2 or more, but they have \[4, 0\]"),
        ({"n_conditions": 1}, {}, [0, 1], 48, "more than 1 conditions"),
        ({}, {}, [0, 1], 40, "whole episodes"),
        ({}, {}, None, 48, r"wrapped as Conditions"),
        ({"cost": None}, {}, [0, 1], 48, "no cost"),
        ({"cost": lambda x, u, t: (x[1] - 1).square().sqrt()}, {}, [0, 1], 48, "gradient is not finite"),
    ],
)
def test_bad_rollouts_are_named_and_change_nothing(options, line, conditions, rows, message):
    def new_env():
        env = Line(**{"goal": 9} | line)
        return ext.Conditions(env, conditions) if conditions else env

    policy = new_mdgps(**options)
    before = weights(policy)
    with pytest.raises(ext.InputError, match=message):
        host_training.train_on_policy(
            policy, host_training.collector_for(policy, new_env, count=2), 1, rows, 8
        )
    assert same(before, weights(policy))


def test_one_rollout_is_too_few():
    policy = new_mdgps()
    collector = host_training.collector_for(policy, lambda: ext.Conditions(Line(goal=9), [0, 1]), count=1)
    with pytest.raises(ext.InputError, match=r"2 or more, but they have \[1, 1\]"):
        host_training.train_on_policy(policy, collector, 1, 24, 8)


def test_the_built_in_costs_follow_the_rewards():
    pendulum = gym.make("Pendulum-v1")
    obs, act = pendulum.reset(seed=0, options={"x_init": 0.3})[0], np.float32([1])
    assert costs.pendulum(torch.tensor(obs), torch.tensor(act), 0) == pytest.approx(
        -pendulum.step(act)[1], rel=0.01
    )
    x = torch.tensor([0.0] * 8 + [0.3, 0.4])
    assert costs.reacher(x, torch.tensor([0.5, 0.0]), 0) == pytest.approx(0.75, abs=1e-3)


def test_the_peg_insertion_s_cost_is_its_reward():
    env = gym.make("TianshouExt/PegInsertion-v0")
    obs = env.reset(seed=0)[0]
    for act in np.random.uniform(-1, 1, (10, 7)):
        cost = costs.peg_insertion(torch.tensor(obs), torch.tensor(act), 0)
        obs, reward, *_ = env.step(act)
        assert cost.item() == pytest.approx(-reward, rel=1e-5)


@pytest.mark.parametrize(("given", "count"), [({}, 4), ({"n_conditions": 5}, 5)])
def test_a_recipe_trains_on_each_of_a_few_starts(given, count, tmp_path):
    limits = {"steps": 600, "stop_return": -1e9, "eval_every": 1, "eval_episodes": 1, "final_episodes": 1}
    options = {"env": "TianshouExt/PegInsertion-v0", "env_kwargs": {"max_episode_steps": 10}} | limits
    ext.train("mdgps", policy={"fit_updates": 1} | given, out=tmp_path, progress=False, **options)
    starts = ext.load(tmp_path).history[:, 0, 0, :26]
    assert (len(starts), len(starts.unique(dim=0))) == (count, 4)


def test_a_module_as_the_cost_is_not_saved(tmp_path):
    policy = new_mdgps()
    policy.cost = nn.Bilinear(2, 1, 1)
    policy.save(tmp_path / "p")
    assert ext.load(tmp_path / "p").cost is None
