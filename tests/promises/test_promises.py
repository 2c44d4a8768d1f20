"""The names that earlier releases offered are still there. `names.json` lists those of 0.1, and
`names-2.json` those that came with cloning and refining. Never write the two anew.
"""

import inspect
import json
from collections import defaultdict
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

import tianshou_ext as ext
from tests import host_training
from tests.cases import same, weights
from tests.commands import run
from tests.promises.algorithm import GreedyPolicy
from tests.tasks import Line
from tianshou_ext import registry
from tianshou_ext.config.paths import as_flag
from tianshou_ext.storage.migrations.constants import CONSTANTS

HERE = Path(__file__).parent
RELEASES = [json.loads((HERE / name).read_text("utf-8")) for name in ("names.json", "names-2.json")]


def promised(kind):
    """The lists of all releases, joined."""
    joined = defaultdict(list)
    for release in RELEASES:
        for name, entries in release[kind].items():
            joined[name] += entries
    return joined


@pytest.mark.parametrize("release", RELEASES)
def test_every_name_takes_its_arguments_in_their_order(release):
    for name, arguments in release["names"].items():
        function = resolve_name(name)
        parameters = inspect.signature(function).parameters if arguments else {}
        assert set(arguments) <= set(parameters), name
        positional = [
            x.name for x in parameters.values() if x.kind is x.POSITIONAL_OR_KEYWORD and x.name != "self"
        ]
        assert positional[: len(arguments)] == arguments[: len(positional)], name


def flags_of(command, capsys):
    with pytest.raises(SystemExit):
        run(command)
    return {word.strip(",") for word in capsys.readouterr().out.split()}


@pytest.mark.parametrize("command", promised("flags"))
def test_every_command_has_its_flags(command, capsys):
    assert set(promised("flags")[command]) <= flags_of(f"{command} --help", capsys)


@pytest.mark.parametrize("recipe", promised("options"))
def test_every_recipe_has_its_options_and_presets(recipe, capsys):
    flags = flags_of(f"train {recipe} --help-all", capsys) | {"--recipe"}  # which config.yaml has
    retired = set(CONSTANTS.get(recipe, ()))
    assert set(map(as_flag, set(promised("options")[recipe]) - retired)) <= flags
    assert set(promised("presets")[recipe]) <= set(registry.presets(recipe))


def test_every_example_is_there():
    assert {name for release in RELEASES for name in release["examples"]} <= {
        path.name for path in (HERE.parents[1] / "examples").iterdir()
    }


def test_the_old_manuals_algorithm_trains_and_acts():
    policy = GreedyPolicy(observation_space=Line.observation_space, action_space=Line().action_space)
    before = weights(policy.actor)
    host_training.train_off_policy(policy, host_training.collector_for(policy, Line), 8)
    assert not same(before, weights(policy.actor))
    obs = np.float32([0.3, 1])
    np.testing.assert_allclose(ext.Agent(policy).act(obs), 2 + policy.mean_decision(obs).detach(), atol=1e-6)


def test_a_former_default_may_be_spelled_out_where_it_cannot_act():
    spaces = {"observation_space": Line.observation_space, "action_space": Line().action_space}
    skills = ext.SkillVAEPolicy(**spaces, decoding="open", decoder_depth=2)
    assert ext.SkillPriorSACPolicy(skills=skills, tune_alpha=False, target_kl=1.0).config.target_kl == 1
