"""The steps from one format to the next, on plain data."""

import json
from dataclasses import asdict

import pytest
import torch
import yaml

import tianshou_ext as ext
from tianshou_ext import registry
from tianshou_ext.config.checks import configure
from tianshou_ext.config.merging import merge
from tianshou_ext.config.paths import defaults_of, flattened, groups_of
from tianshou_ext.runs.folder import RunFolder
from tianshou_ext.storage.checkpoint import read_checkpoint
from tianshou_ext.storage.migrations import format_2, migrated_options, migrated_record
from tianshou_ext.storage.migrations.constants import CONSTANTS
from tianshou_ext.storage.migrations.plain import RECIPES, by_group, by_path


def options_of(pairs):
    words = pairs.split()
    return dict(zip(words[::2], map(yaml.safe_load, words[1::2]), strict=True))


@pytest.mark.parametrize(
    ("recipe", "old", "new"),
    [
        (
            "sac",
            "networks.width 8 networks.depth 3 networks.init xavier",
            "width 8 depth 3 weight_init xavier",
        ),
        ("sac", "networks.layer_norm true targets.tau 0.1", "norm layer tau 0.1"),
        ("sac", "optimizer.name rmsprop optimizer.actor_lr 1", "optimizer rmsprop actor_lr 1"),
        ("sac", "normalize fixed", "normalize_obs true normalize_by_warmup true"),
        ("SACPolicy", "normalize none", "normalize_obs false normalize_by_warmup false"),
        ("ddpg", "optimizer.critic_lr 2 optimizer.weight_decay 1", "critic_lr 2 weight_decay 1"),
        ("ddpg", "targets.interval 2 critics.count 3", "target_interval 2 critics.count 3"),
        ("sac", "entropy.alpha 1 entropy.lr 2 entropy.target -3", "alpha 1 alpha_lr 2 target_entropy -3"),
        ("sac", "entropy.tune false entropy.min_alpha 1", "tune_alpha false min_alpha 1"),
        ("hiu-sac", "entropy.max_alpha 2 entropy.action_prior normal", "max_alpha 2 action_prior normal"),
        ("hiu-sac", "subtasks.interval 2", "subtasks.target_interval 2"),
        ("skills", "horizon 3 target_kl 2", "skill_length 3 target_kl_per_dim 2"),
        ("skill-sac", "critic_width 8 critic_depth 3 critic_norm none", "width 8 depth 3 norm none"),
        ("skill-sac", "alpha_min 1 target_kl 2", "min_alpha 1 target_kl 2"),
        ("tdmpc", "horizon 2 reward_norm true", "unroll_steps 2 reward_head_norm layer"),
        ("skill-tdmpc", "alpha_min 1 alpha_max 2", "min_alpha 1 max_alpha 2"),
        ("icvf", "hidden [8,8,8] layer_norm false", "width 8 depth 3 norm none"),
        ("icvf", "hidden [8,4] reward_scale 2", "width [8,4] depth 2 goal_reward 2"),
        ("icvf", "periodic_target true tau 0.3", "tau 1 target_interval 3"),
        ("icvf", "periodic_target false tau 0.3", "tau 0.3"),
        ("mdgps", "horizon 30", "episode_length 30"),
    ],
)
def test_an_option_of_format_1_gets_its_new_name_once(recipe, old, new):
    migrated = format_2.options({"recipe": recipe, "policy": by_group(options_of(old))})
    assert by_path(migrated["policy"]) == format_2.ADDED.get(recipe, {}) | options_of(new)
    assert format_2.options(migrated) == migrated


def test_the_options_of_a_run_and_of_its_first_run_get_theirs():
    old = {
        "recipe": "skill-sac",
        "updates_per_decision": 3,
        "warmup_steps": 1,
        "pretrain": {"policy.horizon": 2},
    }
    new = migrated_options(old, "")
    assert (new["updates_per_transition"], new["pretrain"]) == (3, {"policy": {"skill_length": 2}})
    assert migrated_options({"recipe": "mdgps", "n_envs": 3}, "")["rollouts_per_condition"] == 3


@pytest.mark.parametrize("recipe", CONSTANTS)
def test_a_constant_is_no_option_and_only_another_value_stays_in_a_run(recipe):
    kind = registry.config_class(recipe)
    assert not CONSTANTS[recipe].keys() & flattened(defaults_of(kind), groups_of(kind)).keys()
    for name, constant in CONSTANTS[recipe].items():
        assert name not in by_path(migrated_options(by_group({"recipe": recipe, name: constant}), ""))
        if type(constant) is not object:
            assert by_path(migrated_options(by_group({"recipe": recipe, name: "other"}), ""))[name] == "other"


def test_the_policies_of_the_migrations_are_ours():
    assert RECIPES.keys() <= registry.public_names().keys()


def test_every_saved_run_has_only_todays_options_or_changed_constants(old_runs):
    for folder in (RunFolder(file.parent) for file in old_runs.rglob("run.json")):
        stored = folder.read(folder.record)["resolved"]
        kind, constants = registry.config_class(stored["recipe"]), CONSTANTS.get(stored["recipe"], {})
        options = {name: x for name, x in flattened(stored, groups_of(kind)).items() if name not in constants}
        assert (
            flattened(asdict(configure(kind, by_group(options))), groups_of(kind)).items() >= options.items()
        )
        if not constants.keys() & flattened(stored):
            assert merge(stored["recipe"], {"config": folder.config}).steps == stored["steps"]


def test_a_record_of_format_1_takes_what_was_left_open_from_its_checkpoint_and_ignores_edits():
    asked = {"recipe": "skills", "seed": 0, "eval_every": None, "policy": {"skill_size": None, "lr": 0.1}}
    config = {"seed": 5, "eval_every": 7, "policy": {"skill_size": None, "lr": 0.5}}

    def record(lr):
        checkpoint = {"blueprint": {"options": {"skill_size": 9, "lr": lr}}}
        return migrated_record({"asked": asked}, "", lambda: config, lambda: checkpoint)

    expected = {"seed": 0, "eval_every": 7, "policy.skill_size": 9, "policy.lr": 0.1}
    assert by_path(record(0.1)["resolved"]).items() >= expected.items()
    assert record(0.1)["id"] is None  # as in its checkpoint
    assert record(0.2)["id"]


def test_only_copies_with_the_same_parameters_take_the_first_ones_statistics():
    scales = {"actor": 1.0, "critic": 1.0, "trained": 2.0}
    weights = {}
    for mean, (name, scale) in enumerate(scales.items()):
        weights[f"{name}.encoder.1.weight"] = torch.tensor([scale])
        weights[f"{name}.encoder.1.running_mean"] = torch.tensor([mean])
    blueprint = {"policy": "SACPolicy", "options": {}}
    contents = format_2.checkpoint(
        {"blueprint": blueprint, "weights": weights | {"n_updates": torch.tensor(0)}}, {}
    )
    assert [int(contents["weights"][f"{name}.encoder.1.running_mean"]) for name in scales] == [0, 0, 2]


def test_a_limit_that_only_the_runs_folder_held_goes_with_its_policy(old_runs, tmp_path):
    run = old_runs / "format-2-dcb7705" / "bc"
    options = yaml.safe_load((run / "config.yaml").read_text()) | {"max_action_change": 0.1}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(options))
    for name in ("policy.pt", "another.pt"):
        (tmp_path / name).write_bytes((run / "policy.pt").read_bytes())
    assert ext.load(tmp_path).action_limit == pytest.approx(0.1)
    assert ext.load(tmp_path / "another.pt").action_limit is None


def test_cameras_stay_joined_only_where_there_are_several(old_runs):
    assert not read_checkpoint(old_runs / "format-1-94a68f8/sac/policy.pt")["blueprint"]["joined_cameras"]


@pytest.mark.parametrize("name", ["run.json", "config.yaml"])
def test_a_newer_format_is_refused(name, tmp_path):
    (tmp_path / name).write_text(json.dumps({"format_version": 99}))
    with pytest.raises(ext.InputError, match=f"{name} has format version 99, newer"):
        RunFolder(tmp_path).read(tmp_path / name)
