"""The files that a user hands over hold no row of any episode, and what resuming needs lies apart."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import tianshou_ext as ext
from tests.cases import same, train, weights
from tests.commands import run
from tests.families import CASES, RUNS
from tests.marks import slow_except
from tests.refine.cases import rewarded_demonstrations
from tests.tasks import line_demonstrations

WITH_ROWS = ["refine", "skills", "skill-sac", "skill-tdmpc", "mdgps"]


def tensors(tree):
    if isinstance(tree, torch.Tensor):
        yield tree
    elif isinstance(tree, dict | list | tuple):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from tensors(branch)


def holds(file, rows):
    return any(x.shape == rows.shape and torch.equal(x, rows) for x in tensors(torch.load(file)))


def case_of(name):
    return next(case for case in CASES if case.name == name)


@pytest.mark.usefixtures("among_runs")
@pytest.mark.parametrize("name", slow_except(WITH_ROWS, ["skills"]))
def test_a_runs_rows_are_in_its_replay_folder_alone(name):
    policy = ext.load(name)
    policy.save("saved.pt")
    kept = [x for x in tensors(policy.recordings()) if x.ndim > 1 and x.any()]
    (apart,) = Path(name, "replay").glob("training_*.pt")
    assert kept
    for rows in kept:
        assert holds(apart, rows)
        assert not any(holds(file, rows) for file in (*Path(name).glob("*.pt"), "saved.pt"))


@pytest.mark.usefixtures("among_runs")
@pytest.mark.parametrize("name", ["refine", "skills"])
def test_a_run_without_that_folder_acts_the_same_but_cannot_go_on(name, capsys):
    def action():
        torch.manual_seed(0)
        return ext.Agent.load(name).act(np.float32([0.3, 1]))

    before = action()
    shutil.rmtree(f"{name}/replay")
    np.testing.assert_array_equal(action(), before)
    assert run(f"train {RUNS[name]} --steps 1000 --out {name}") == 2
    assert "is missing, and the run cannot go on" in capsys.readouterr().err


def test_a_refiner_from_a_file_learns_on_once_it_has_demonstrations(tmp_path):
    train(case_of("RefinePolicy").new()).save(tmp_path / "policy.pt")
    policy = ext.load(tmp_path / "policy.pt")
    with pytest.raises(ext.InputError, match="set_demonstrations"):
        train(policy)
    before = weights(policy.critics)
    policy.set_demonstrations(rewarded_demonstrations())
    assert not same(before, weights(train(policy).critics))


def test_skills_from_a_file_serve_the_planner_once_they_have_seen_data(tmp_path):
    train(case_of("SkillVAEPolicy").new()).save(tmp_path / "skills.pt")
    skills = ext.load(tmp_path / "skills.pt")
    with pytest.raises(ext.InputError, match="process_buffer"):
        ext.TDMPCPriorPolicy(skills=skills)
    before = weights(skills.decoder) | weights(skills.observations)
    skills.process_buffer(line_demonstrations())
    assert ext.TDMPCPriorPolicy(skills=skills).observations.standardizer.std.min() > 0.01
    assert same(before, weights(skills.decoder) | weights(skills.observations))
