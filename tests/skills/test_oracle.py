"""The skill model and SAC over skills, against their oracles."""

from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box
from tianshou.data import Batch

import tianshou_ext as ext
from tests import oracles
from tests.bc.oracle import ObservationScaling
from tests.oracles import ACTIONS, OBSERVATIONS, assert_close, check, each_case, scrambled, tensor
from tests.skills.oracle import (
    VAE_DEFAULTS,
    SkillPriorSAC,
    SkillVAE,
    stacked,
    window_probabilities,
    with_previous,
)

IMAGES = Box(0, 255, (16, 16, 3), np.uint8)
SMALL_VAE = {"skill_length": 4, "width": 10, "prior_depth": 3}
SMALL_SAC = {"width": 12}


def demonstrations(lengths, space=OBSERVATIONS):
    """The first action moves the second number, which is slow. The last action hardly varies.

    The third number is a switch, which the last episode turns on.
    """
    episodes = []
    for length in lengths:
        obs = oracles.random_observations(space, length + 1)
        act = np.random.uniform(-0.8, 0.6, (length, 3)) * [1, 0.7, 0.05]
        if obs.ndim == 2:
            obs[:, 1] = np.cumsum([obs[0, 1], *(0.05 * act[:, 0] + 0.005 * np.random.randn(length))])
            obs[:, 2] = (np.arange(length + 1) > 2) * (len(episodes) == len(lengths) - 1)
        episodes.append(ext.Episode(obs, np.float32(oracles.in_env_units(act))))
    return episodes


def skill_model(options, lengths=(11, 14, 13)):
    """A scrambled model, and its windows of random demonstrations."""
    options = {"observation_space": OBSERVATIONS, "action_space": ACTIONS} | options
    skills = scrambled(ext.SkillVAEPolicy(**options), gradient=0.05)
    episodes = demonstrations(lengths, options["observation_space"])
    return skills, skills.process_buffer(ext.load_episodes(episodes)), episodes


def compare_vae_updates(options, known):
    skills, windows, episodes = skill_model(options | {"validation": 0.0})
    oracle = SkillVAE(skills, episodes, **known)
    for _ in range(3):
        batch, rows = windows.sample(7)
        batch = skills.process_fn(batch, windows, rows)
        oracles.assert_same_update(
            skills, oracle, partial(skills.learn, batch), partial(oracle.update, batch)
        )


@each_case(
    {},
    {"skill_size": 5},
    {"frames": 2},
    {"observation_space": IMAGES, "frames": 2, "decoder_depth": 1},
    {"input_noise": 0.0},
    {"input_noise": 2.5},
    {"prior_components": 1},
    {"prior_components": 3},
    {"progress_noise": 0.5},
    {"correction": 0.2},
    {"normalize_actions": False},
    {"decoded_steps": None},
    {"decoded_steps": 1},
    {"posterior_sees_start": False},
    {"posterior_sees_obs": True},
    {"decoding": "open"},
    {"decoding": "open-conditioned"},
    {"posterior_sees_obs": True, "decoding": "open-conditioned"},
    {"posterior_type": "lstm"},
    {"norm": "batch"},
    {"norm": "none"},
    {"beta": 0.3},
    {"beta": 2.0, "target_kl_per_dim": 0.01},
    {"target_kl_per_dim": 9.0, "optimizer": "radam"},
    {"prior_loss": "nll"},
    {"lr": 5e-3},
    {"clipped_updates": 2},
)
def test_skill_model_updates(options):
    check(compare_vae_updates, options, SMALL_VAE)


def test_the_loss_has_the_beta_that_tuning_has_reached():
    options = SMALL_VAE | {"target_kl_per_dim": 0.01}
    skills, windows, episodes = skill_model(options | {"beta": 2.0, "validation": 0.0})
    skills.beta.reset(0.5)
    oracle, batch = SkillVAE(skills, episodes, **options, beta=0.5), windows.sample(7)[0]
    oracles.assert_same_update(skills, oracle, partial(skills.learn, batch), partial(oracle.update, batch))


def test_validation_is_the_loss_on_the_held_out_episode_at_the_posteriors_mean():
    options = SMALL_VAE | {"norm": "batch"}
    skills, windows, episodes = skill_model(options, lengths=(4, 4))
    trained_on = windows.sample(1)[0].obs[0, 0, 0]
    (held_out,) = (episode for episode in episodes if episode.obs[0, 0] != trained_on)
    act = 2 * (held_out.act - ACTIONS.low) / (ACTIONS.high - ACTIONS.low) - 1
    found = skills.train().validate()
    oracle = SkillVAE(skills, episodes, **options)
    for name, value in oracle.losses(held_out.obs[None, :4], act[None], False).items():
        assert_close(found[name], value, name)


def test_a_window_is_encoded_as_the_posteriors_mean_within_the_range():
    options = SMALL_VAE | {"norm": "batch", "skill_range": 0.5}
    skills, windows, episodes = skill_model(options | {"validation": 0.0})
    oracle, batch = SkillVAE(skills, episodes, **options), windows.sample(5)[0]
    mean, _ = oracle.posterior(oracle.normalize(tensor(batch.obs)), tensor(batch.act))
    assert_close(skills.train().encode(batch.obs, batch.act), mean.clamp(-0.5, 0.5), "skills")


def compare_windows(options, known):
    lengths, known = (12, 3, 17, 10), VAE_DEFAULTS | known
    skills, windows, episodes = skill_model(options | {"validation": 0.0}, lengths)
    horizon, batch = known["skill_length"], windows.sample(10_000)[0]
    obs, usable = (
        stacked(batch.obs, known["frames"]).numpy(),
        [one for one in episodes if len(one.act) >= horizon],
    )
    all_actions = np.concatenate([episode.act for episode in episodes])
    low, high = (
        (all_actions.min(0), all_actions.max(0)) if known["bounds_from_data"] else (ACTIONS.low, ACTIONS.high)
    )

    probabilities, seen = window_probabilities(lengths, horizon), {}
    counts = np.zeros_like(probabilities)
    for index, start in np.argwhere(probabilities):
        one = episodes[index]
        seen[index] = with_previous(one.obs, known["frames"])
        drawn, window = obs[:, 0, -1] == one.obs[start, -1], slice(start, start + horizon)
        counts[index, start] = drawn.sum()
        assert drawn.any()
        assert_close(obs[drawn][0], seen[index][window], "observations")
        assert_close(batch.act[drawn][0], 2 * (one.act[window] - low) / (high - low) - 1, "actions")
    assert (counts.sum(), len(seen)) == (len(obs), len(usable))
    oracles.assert_drawn_from(counts, probabilities)

    rows, state = np.concatenate(list(seen.values())), skills.state_dict()
    scaling = ObservationScaling(list(seen.values()))
    mean, std = (scaling.mean, scaling.std) if known["normalize_obs"] else (0 * rows[0], 0 * rows[0] + 1)
    assert_close(state["observations.standardizer.mean"], mean, "mean")
    assert_close(state["observations.standardizer.std"], std, "standard deviation")


@each_case({}, {"skill_length": 3}, {"frames": 2}, {"bounds_from_data": True}, {"normalize_obs": False})
def test_windows_and_their_statistics(options):
    check(compare_windows, options, SMALL_VAE)


def compare_rollouts(options, known):
    """Two environments, of which the second is reset in the middle of a skill."""
    skills = skill_model(options)[0]
    oracle, state, episodes, noises = SkillVAE(skills, **known), None, [[], []], [[], []]
    for step in range(13):
        if step == 6:
            state.empty_(1)  # as a collector does
            episodes[1], noises[1] = [], []
        obs = oracles.random_observations(OBSERVATIONS, 2)
        result, noise = oracles.same_noise(
            partial(skills, Batch(obs=obs), state), partial(oracles.mixture_noise, 8, 3, 2)
        )
        state = result.state
        for env, act in enumerate(skills.map_action(result.act)):
            episodes[env].append(obs[env])
            noises[env].append(noise[0, env])
            assert_close(act, oracles.in_env_units(oracle.act(episodes[env], noises[env])), "action")


@each_case(
    {},
    {"frames": 2},
    {"decoding": "open"},
    {"decoding": "open-conditioned"},
    {"norm": "batch"},
    {"skill_range": 0.5},
    {"bound_actions": "tanh"},
    {"deterministic_eval": True},
)
def test_the_priors_rollouts(options):
    check(compare_rollouts, options, SMALL_VAE)


def skill_sac(options, known, model=SMALL_VAE):
    policy = scrambled(ext.SkillPriorSACPolicy(skills=skill_model(model)[0], **options))
    return policy, SkillPriorSAC(policy, model, **known)


def compare_sac_updates(options, known, model=SMALL_VAE, largest_reward=-5.0):
    steps = oracles.random_transitions(partial(oracles.random_observations, OBSERVATIONS), limit=3.0)
    steps[9].rew = largest_reward
    oracles.assert_same_scaled_updates(*skill_sac(options, known, model), steps)


@each_case(
    {},
    {"gamma": 0.6},
    {"reward_scale": 0.3},
    {"alpha": 0.7},
    {"alpha": 0.7, "tune_alpha": False},
    {"tune_alpha": False, "alpha": 0.0},
    {"alpha_lr": 0.2},
    {"target_kl": 50.0},
    {"target_kl": 200.0, "alpha_lr": 0.2, "min_alpha": 0.25},
    {"min_alpha": 0.5},
    {"final_target_kl": 50.0, "target_kl_updates": 2},
    {"kl_samples": 6},
    {"reverse_kl": True},
    {"kl_samples": 6, "reverse_kl": True},
    {"skill_range": 0.8},
    {"squash": True},
    {"depth": 3},
    {"norm": "none"},
    {"actor_lr": 2e-3},
    {"critic_lr": 4e-3},
    {"tau": 0.3},
)
def test_skill_sac_updates(options):
    check(compare_sac_updates, options, SMALL_SAC)


def test_skill_sac_keeps_the_priors_batch_statistics():
    compare_sac_updates(SMALL_SAC, SMALL_SAC, SMALL_VAE | {"norm": "batch"})


def test_skill_sac_over_one_gaussian_is_the_papers():
    options = SMALL_SAC | {"kl_samples": 6, "squash": True}
    compare_sac_updates(options, options, SMALL_VAE | {"prior_components": 1})


@pytest.mark.parametrize("pay", [0.0, -0.5])
@each_case({}, {"novelty": 1.0}, {"novelty": 0.0})
def test_skill_sac_seeks_novelty_until_it_finds_something(options, pay):
    def compare(options, known):
        steps = oracles.random_transitions(partial(oracles.random_observations, OBSERVATIONS), limit=3.0)
        oracles.assert_same_searching_updates(*skill_sac(options, known), steps, pay)

    check(compare, options, SMALL_SAC)


def test_skill_sac_bounds_an_outlier():
    compare_sac_updates(SMALL_SAC, SMALL_SAC, largest_reward=-1e4)


def compare_skill_choices(options, known):
    (policy, oracle), obs = skill_sac(options, known), oracles.random_observations(OBSERVATIONS, 6)
    obs[0, :2] = 40, -60  # far outside the demonstrations

    def compare(deterministic):
        plain = partial(oracle.act, tensor(obs), deterministic)
        assert_close(
            *oracles.same_noise(lambda: policy.map_action(policy(Batch(obs=obs)).act), plain), "skills"
        )

    compare(oracle.options.deterministic_eval)
    with oracles.training(policy):
        compare(deterministic=False)


@each_case({}, {"skill_range": 0.8}, {"squash": True}, {"deterministic_eval": True})
def test_skill_sac_acts(options):
    check(compare_skill_choices, options, SMALL_SAC)
