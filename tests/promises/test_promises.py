"""What earlier releases offered still works. `names.json` lists it for 0.1, and `runs.zip` holds runs that
0.1 wrote. `names-2.json` has what came with cloning and refining, and `runs-2.zip` runs of that time.

Never write those four anew.
"""

import inspect
import json
import zipfile
from collections import defaultdict
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest

import tianshou_ext as ext
from tests import host_training
from tests.cases import same, weights
from tests.commands import LINE, run
from tests.promises.algorithm import GreedyPolicy
from tests.tasks import Line
from tianshou_ext import registry
from tianshou_ext.migrations import RETIRED
from tianshou_ext.options import as_flag

HERE = Path(__file__).parent
RELEASES = [json.loads((HERE / name).read_text("utf-8")) for name in ("names.json", "names-2.json")]
COMMANDS = {
    (archive, name): command
    for archive in ("runs.zip", "runs-2.zip")
    for name, command in json.loads(zipfile.ZipFile(HERE / archive).read("commands.json")).items()
}


def promised(kind):
    """The lists of all releases, joined."""
    joined = defaultdict(list)
    for release in RELEASES:
        for name, entries in release[kind].items():
            joined[name] += entries
    return joined


@pytest.fixture
def among_old_runs(archive, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    zipfile.ZipFile(HERE / archive).extractall()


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
    retired = {"prioritized", *(f"policy.{name}" for name in RETIRED)} if recipe == "refine" else set()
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


@pytest.mark.usefixtures("among_old_runs")
@pytest.mark.filterwarnings("ignore:.*began with other versions")
@pytest.mark.parametrize(("archive", "name"), COMMANDS)
def test_an_old_run_goes_on_by_its_command_and_by_its_config(archive, name, capsys):
    finished, log = Path(name, "result.json").exists(), pd.read_csv(f"{name}/progress.csv")
    before, recipe = ext.load(name), COMMANDS[archive, name].split()[0]
    Path("old.yaml").write_bytes(Path(name, "config.yaml").read_bytes())

    assert run(f"train {COMMANDS[archive, name]} --out {name}") == 0
    assert ("already finished" in capsys.readouterr().out) == finished
    after = ext.load(name)
    assert same(weights(before), weights(after)) if finished else after.n_updates > before.n_updates
    pd.testing.assert_frame_equal(pd.read_csv(f"{name}/progress.csv").loc[: len(log) - 1, log.columns], log)

    result = json.loads(Path(name, "result.json").read_text())
    steps = 2 * (result["env_steps"] or result["updates"])
    assert run(f"train {recipe} --config old.yaml --steps {steps} --out {name}") == 0
    assert ext.load(name).n_updates > after.n_updates


@pytest.mark.usefixtures("among_old_runs")
@pytest.mark.parametrize("archive", ["runs.zip"])
@pytest.mark.parametrize("start", ["skills", "skills/policy.pt"])
def test_a_new_run_starts_from_an_old_one_whose_default_sizes_were_others(archive, start):
    for _ in range(2):  # the second finds it finished
        assert run(f"train {COMMANDS[archive, 'skills']} --init {start} --out new") == 0
    assert ext.load("new").config.prior_depth == 4


def test_a_former_default_may_be_spelled_out_where_it_cannot_act():
    spaces = {"observation_space": Line.observation_space, "action_space": Line().action_space}
    skills = ext.SkillVAEPolicy(**spaces, decoding="open", decoder_depth=2)
    assert ext.SkillPriorSACPolicy(skills=skills, tune_alpha=False, target_kl=1.0).config.target_kl == 1


@pytest.mark.usefixtures("among_old_runs")
@pytest.mark.parametrize("archive", ["runs.zip"])
def test_old_runs_are_evaluated_and_plotted():
    assert run(f"eval skill-tdmpc {LINE} --episodes 2") == 0
    assert run("plot hiu-ddpg sac --out table.csv") == 0
    assert pd.read_csv("table.csv")[["finished", "unfinished"]].to_numpy().tolist() == [[1, 0], [0, 1]]
