"""A policy that had changed what is now a constant."""

import json
import shutil

import pytest
import torch

import tianshou_ext as ext


@pytest.fixture
def load_with(old_runs, tmp_path):
    def load(recipe, weights=(), **options):
        contents = torch.load(old_runs / "format-2-dcb7705" / recipe / "policy.pt", weights_only=True)
        contents["blueprint"]["options"] |= options
        contents["weights"].update(weights)
        torch.save(contents, tmp_path / "policy.pt")
        return ext.load(tmp_path / "policy.pt")

    return load


@pytest.mark.parametrize("weight", [0.0, 0.3])
def test_a_planner_that_ignored_endings_still_does(weight, load_with):
    policy = load_with("tdmpc", {"seen_ending": torch.tensor(True)}, termination_weight=weight)
    assert policy.planner().predict_terminations == (weight > 0)


def test_a_planner_keeps_its_model_and_the_discount_that_was_its_default(load_with):
    policy = load_with("tdmpc", gamma=None)
    assert (policy.gamma, policy.config.latent_model, policy.config.td_lambda) == (0.99, "plain", 0)


def test_noise_that_is_too_smooth_to_renormalise_does_not_keep_a_policy_from_loading(load_with):
    policy = load_with("mdgps", renormalize_noise=False, noise_width=20.0)
    assert (policy.config.episode_length, policy.config.noise_width) == (30, 6)


@pytest.mark.parametrize("value", [None, 0.7])
def test_a_run_that_had_changed_one_is_not_trained_further(value, old_runs, tmp_path):
    folder = shutil.copytree(old_runs / "format-2-dcb7705/ppo", tmp_path / "ppo")
    record = json.loads((folder / "run.json").read_text("utf-8"))
    for options in (record["asked"], record["resolved"]):
        options["policy"]["max_grad_norm"] = value
    (folder / "run.json").write_text(json.dumps(record), "utf-8")
    with pytest.raises(ext.InputError, match="max_grad_norm"):
        ext.train("ppo", out=folder, env=record["resolved"]["env"], steps=10_000)
