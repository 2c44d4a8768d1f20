"""Old names of options, options that cannot act, and the help."""

import re
import shlex
from dataclasses import FrozenInstanceError, asdict
from pathlib import Path

import pytest

import tianshou_ext as ext
from tests.sac.cases import new_sac
from tianshou_ext import registry
from tianshou_ext.options import groups_of
from tianshou_ext.runs.options import merge, parse_flags


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("old.yaml").write_text("policy: {targets: {tau: 1e-1}, optimizer: {name: rmsprop}}")
    Path("new.yaml").write_text("policy: {tau: 0.1, optimizer: rmsprop}")
    Path("group.yaml").write_text("targets: {tau: 0.1}\noptimizer: {name: rmsprop}")
    Path("both.yaml").write_text("policy: {tau: 0.1, targets: {tau: 0.2}}")


def config_of(command):
    recipe, *flags = shlex.split(f"{command} --out x")
    options = parse_flags(recipe, flags)
    del options["out"]
    return merge(recipe, options)


# Old names


@pytest.mark.parametrize(
    "flags",
    [
        "--policy.targets.tau 1e-1 --policy.optimizer.name=rmsprop",
        """--policy.targets '{"tau": 0.1}' --policy.optimizer '{"name": "rmsprop"}'""",
        """--policy '{"targets": {"tau": 0.1}, "optimizer": "rmsprop"}'""",
        "--policy group.yaml",
        "--config old.yaml",
        "--config 'policy: {targets.tau: 0.1, optimizer: {name: rmsprop}}'",
        "--policy.tau 0.5 --config old.yaml",
        "--config 'policy.tau: 0.5' --policy.targets.tau 0.1 --policy.optimizer rmsprop",
        "--policy.targets.tau 0.5 --policy.targets.tau 1e-1 --policy.tau 0.1 --policy.optimizer rmsprop",
    ],
)
def test_an_old_name_works_however_a_command_line_gives_it(flags):
    assert config_of(f"sac {flags}") == config_of("sac --config new.yaml") != config_of("sac")


def test_old_and_new_names_replace_each_other_from_layer_to_layer():
    assert config_of("sac --config old.yaml --policy.tau 0.3").policy.tau == 0.3
    assert merge("sac", {"config": "old.yaml", "policy": {"tau": 0.3}}).policy.tau == 0.3
    assert merge("sac", {"config": "new.yaml", "policy.targets.tau": 0.3}).policy.tau == 0.3
    policy = config_of("sac --preset sb3 --policy.normalize fixed --policy.networks.width 8").policy
    assert (policy.normalize_obs, policy.normalize_by_warmup, policy.width) == (True, True, 8)


@pytest.mark.parametrize(
    "give_both",
    [
        lambda: config_of("sac --policy.tau 0.1 --policy.targets.tau 0.2"),
        lambda: config_of("sac --config both.yaml"),
        lambda: merge("sac", {"config": "both.yaml"}),
        lambda: merge("sac", {"policy.tau": 0.1, "policy": {"targets": {"tau": 0.2}}}),
        lambda: new_sac(tau=0.1, targets={"tau": 0.2}),
    ],
)
def test_two_names_with_two_values_are_refused(give_both):
    with pytest.raises(ext.InputError, match=r"tau and (policy\.)?targets\.tau both set .* 0\.1 and 0\.2"):
        give_both()


@pytest.mark.parametrize(
    ("recipe", "old", "new"),
    [
        ("sac", "networks.depth 3 networks.init xavier", "depth 3 weight_init xavier"),
        ("sac", "optimizer.actor_lr 1 optimizer.critic_lr 2", "actor_lr 1 critic_lr 2"),
        ("ddpg", "optimizer.weight_decay 1 targets.interval 2", "weight_decay 1 target_interval 2"),
        ("sac", "entropy.alpha 1 entropy.lr 2 entropy.target -3", "alpha 1 alpha_lr 2 target_entropy -3"),
        ("sac", "entropy.min_alpha 1 entropy.max_alpha 2", "min_alpha 1 max_alpha 2"),
        ("hiu-sac", "entropy.action_prior normal", "action_prior normal"),
        ("hiu-sac", "subtasks.interval 2", "subtasks.target_interval 2"),
        ("skills --data d", "horizon 3 target_kl 2", "skill_length 3 target_kl_per_dim 2"),
        ("skill-sac --data d", "critic_width 8 critic_depth 3 critic_norm none", "width 8 depth 3 norm none"),
        ("tdmpc", "horizon 2 reward_norm true", "unroll_steps 2 reward_head_norm layer"),
        ("icvf --data d", "hidden [8,8,8] layer_norm false", "width 8 depth 3 norm none"),
        ("icvf --data d", "hidden [8,4] reward_scale 2", "width [8,4] goal_reward 2"),
        ("icvf --data d", "periodic_target true", "tau 1 target_interval 20"),
        ("icvf --data d", "periodic_target true tau 0.3", "tau 1 target_interval 3"),
        ("icvf --data d --preset paper", "periodic_target true", "tau 1 target_interval 200"),
        ("mdgps", "horizon 30", "episode_length 30"),
    ],
)
def test_an_old_option_means_what_it_did(recipe, old, new):
    old, new = (re.sub(r"(\S+ \S+)", r"--policy.\1", pairs) for pairs in (old, new))
    assert config_of(f"{recipe} {old}") == config_of(f"{recipe} {new}") != config_of(recipe)


def test_mdgps_has_an_environment_for_each_rollout():
    config = config_of("mdgps --n-envs 3")
    assert (config.rollouts_per_condition, config.n_envs, "n_envs" in asdict(config)) == (3, 3, False)


def test_a_constructor_takes_the_old_groups():
    old = new_sac(networks={"layer_norm": True}, entropy={"tune": False}, normalize="none")
    assert asdict(old.config) == asdict(new_sac(norm="layer", tune_alpha=False, normalize_obs=False).config)


# Frozen


@pytest.mark.parametrize("recipe", registry.recipes())
def test_a_policys_options_are_frozen(recipe):
    with pytest.raises(FrozenInstanceError):
        groups_of(registry.config_class(recipe))["policy"]().width = 8


def test_a_script_may_set_the_discount_of_sac_and_nothing_else():
    policy = new_sac(gamma=0.5)
    policy.config.gamma = 0.7
    assert policy.gamma == 0.7
    for name in ("tau", "gama"):
        with pytest.raises(FrozenInstanceError):
            setattr(policy.config, name, 0.5)
