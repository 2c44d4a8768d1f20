"""Old names of options, options that cannot act, and the help."""

import shlex
from dataclasses import FrozenInstanceError, asdict
from pathlib import Path

import pytest

import tianshou_ext as ext
from tests.sac.cases import new_sac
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


def test_a_constructor_takes_the_old_groups():
    old = new_sac(networks={"layer_norm": True}, entropy={"tune": False}, normalize="none")
    assert asdict(old.config) == asdict(new_sac(norm="layer", tune_alpha=False, normalize_obs=False).config)


# Frozen


def test_a_script_may_set_the_discount_of_sac_and_nothing_else():
    policy = new_sac(gamma=0.5)
    policy.config.gamma = 0.7
    assert policy.gamma == 0.7
    for name in ("tau", "gama"):
        with pytest.raises(FrozenInstanceError):
            setattr(policy.config, name, 0.5)
