"""One policy for tasks that look alike does the one that it is told, wherever it acts."""

import json
from functools import partial

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest

import tianshou_ext as ext
from tests import host_training
from tests.commands import run
from tests.multitask.scenes import (
    CORNERS,
    AskedPlane,
    DeafPlane,
    GoalPlane,
    Plane,
    demonstrate,
    demonstrations,
    play,
    save_in_folders,
)
from tests.tasks import Line

SCENES = "tests.multitask.scenes"
NUMBERS = {"east": 0, "north": 1, "south 2": 2, "south 10": 3}
SMALL = {"steps": 300, "batch_size": 64, "progress": False, "policy": {"width": 32, "head": "regression"}}
BRIEF = SMALL | {"steps": 1}
REFINE = {"steps": 300, "eval_episodes": 8, "final_episodes": 8, "warmup_updates": 2, "progress": False}


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    root = tmp_path_factory.mktemp("tasks")
    data = save_in_folders(root / "demos", demonstrations())
    flags = "--steps 300 --batch-size 64 --policy.width 32 --policy.head regression --final-episodes 12"
    assert run(f"train bc --data {data} --tasks true --env {SCENES}:Plane {flags} --out {root}/bc") == 0
    return root / "bc"


def successes(result):
    return {name: (one["episodes"], one["success"]) for name, one in result["tasks"].items()}


def test_a_run_reports_each_task(clone):
    result, policy = json.loads((clone / "result.json").read_text()), ext.load(clone)
    assert successes(result) == dict.fromkeys(CORNERS, (3, 1.0))
    assert "  'south 10', 3 episodes: success 1.00 (95% interval 0.44" in "\n".join(result["summary"])
    assert policy.tasks == NUMBERS
    assert not policy.findings.quaternions  # four tasks' columns have unit norm too


def test_an_agent_does_what_it_is_told(clone):
    agent = ext.Agent.load(clone)
    for told, number in NUMBERS.items():
        for scene in CORNERS:
            agent.reset(task=told if scene == "north" else number)
            assert play(Plane(scene), agent.act).terminated == (scene == told)
    for unseen in ("west", 4):
        with pytest.raises(ext.InputError, match=f"never saw the task {unseen!r}; it knows 'east', 'north'"):
            agent.reset(task=unseen)
    with pytest.raises(ext.InputError, match=r"reset\(task=...\)"):  # and not the task before
        agent.act(np.zeros(2))
    with pytest.raises(ext.InputError, match="reads no goal"):
        agent.reset(task="east", goal=[0, 1])


def test_each_kind_of_environment_plays_all_tasks_or_one(clone, capsys):
    for env in (AskedPlane, lambda: ext.TaskEnv(AskedPlane(), CORNERS)):
        assert successes(ext.evaluate(clone, env=env, episodes=4)) == dict.fromkeys(CORNERS, (1, 1.0))
        assert successes(ext.evaluate(clone, env=env, episodes=2, task=0)) == {"east": (2, 1.0)}
    north = partial(ext.evaluate, clone, env=Plane, env_kwargs={"task": "north"}, episodes=2)
    assert successes(north()) == {"north": (2, 1.0)} and successes(north(task="east")) == {"east": (2, 0.0)}
    assert run(f"eval {clone} --env {SCENES}:DeafPlane --task 1 --episodes 1") == 0
    assert "'north', 1 episodes: success 1.00" in capsys.readouterr().out
    assert run(f"eval {clone} --env {SCENES}:Plane --task west") == 2
    assert "never saw the task 'west'" in capsys.readouterr().err


def test_a_task_may_name_an_id_but_no_module(tmp_path, monkeypatch):
    for name in ("north", "east"):
        spec = gym.envs.registration.EnvSpec(f"Plane/{name}-v0", partial(Plane, name))
        monkeypatch.setitem(gym.registry, spec.id, spec)
    two, options = demonstrations(["north", "east"]), SMALL | {"final_episodes": 2}
    result = ext.train("bc", data=two, env="Plane/{task}-v0", out=tmp_path / "ids", **options)
    assert successes(result) == successes(ext.evaluate(tmp_path / "ids", episodes=2))
    assert successes(result) == {"east": (1, 1.0), "north": (1, 1.0)}
    with pytest.raises(ext.InputError, match="may not name code"):
        ext.train("bc", data=two.as_task(f"{SCENES}:DeafPlane"), env="{task}", out=tmp_path / "code")


def test_recordings_are_scored_and_inspected_with_their_tasks(clone, capsys):
    data = clone.with_name("demos")
    errors = ext.evaluate(clone, data=demonstrations(["north"], 2))
    assert (
        errors["action_error"]
        < 0.1 * ext.evaluate(clone, data=demonstrations(["north"], 2).as_task("east"))["action_error"]
    )
    assert run(f"eval {clone} --data {data}") == 2 and "--tasks true" in capsys.readouterr().err
    for env, verdict in (("Plane", "\nfits "), ("DeafPlane", "does not say which")):
        assert run(f"inspect {data} --tasks true --env {SCENES}:{env}") == 0
        assert verdict in capsys.readouterr().out


@pytest.mark.slow
def test_a_report_plays_every_task(clone, tmp_path):
    result = ext.evaluate(clone, env=Plane, episodes=4, report=tmp_path / "all")
    assert successes(result) == dict.fromkeys(CORNERS, (1, 1.0))
    ext.evaluate(clone, env=f"{SCENES}:Plane", episodes=1, task="east", report=tmp_path / "one")
    assert "--task east" in (tmp_path / "one/index.html").read_text()


def test_bad_input_is_refused_before_training(clone, tmp_path):
    def mixed(task):
        return Plane(task) if task == "east" else Line()

    two, other = demonstrations(["north", "east"]), demonstrations(["north"]).as_task("west")
    for recipe, options, message in [
        ("bc", {"data": two, "env": DeafPlane}, "does not say which of 'east', 'north' it plays"),
        ("bc", {"data": two, "env": mixed}, "the same actions in all tasks"),
        ("bc", {"data": two + other, "env": Plane}, "for the task 'west', cannot make"),
        ("bc", {"data": two, "init": clone}, "'south 2' has no episodes"),
        (
            "refine",
            {"data": demonstrations() + other, "bc": clone, "env": Plane},
            "never saw the task 'west'",
        ),
    ]:
        with pytest.raises(ext.InputError, match=message):
            ext.train(recipe, out=tmp_path / "run", **options)
        assert not (tmp_path / "run/policy.pt").exists()


@pytest.mark.slow
def test_an_export_takes_the_tasks_number(tmp_path):
    data = demonstrations(["north", "east"])
    data.task_numbers = {"north": 3, "east": 7}
    ext.train("bc", data=data, out=tmp_path / "bc", **SMALL)
    ext.export(tmp_path / "bc", path := tmp_path / "policy.onnx")
    described = {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}
    assert described["tasks"] == {"east": 7, "north": 3} and list(described["observations"]) == ["obs"]
    session = onnxruntime.InferenceSession(path)
    state = {"step": np.zeros(1, np.int64), "chunk": np.zeros(session.get_inputs()[-1].shape, np.float32)}

    def act(task, obs):
        return session.run(["action"], {"obs": obs[None], "task": np.int64([task]), **state})[0][0]

    for scene, number in data.tasks.items():
        assert [play(Plane(scene), partial(act, task)).terminated for task in (3, 7)] == [
            number == 3,
            number == 7,
        ]
    with pytest.raises(Exception, match="out of data bounds"):
        act(0, np.zeros(2, np.float32))


@pytest.mark.parametrize("robot", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_refining_plays_every_task_and_resumes(clone, tmp_path, robot):
    made = []

    def make():
        made.append(AskedPlane())
        return made[-1]

    options = REFINE | {"bc": clone, "env": make if robot else Plane, "robot": robot, "out": tmp_path}
    result = ext.train("refine", **options)
    assert successes(result) == dict.fromkeys(CORNERS, (2, 1.0)) and len(made) == robot
    assert len(result["clone"]["tasks"]) > 1 and "task 'south 2'" in result.summary
    agent = ext.train("refine", **options | {"steps": 340}).agent
    agent.reset(task="south 2")
    assert play(Plane("south 2"), agent.act).terminated


@pytest.mark.slow
def test_refining_clones_first_and_one_task_needs_no_telling(tmp_path):
    two = demonstrations(["north", "east"])
    result = ext.train("refine", data=two, env=Plane, out=tmp_path / "two", pretrain=SMALL, **REFINE)
    assert successes(result) == {"east": (4, 1.0), "north": (4, 1.0)}
    one = ext.train("bc", data=two, tasks="east", env=Plane, out=tmp_path / "one", final_episodes=2, **SMALL)
    assert one["success"] == 1 and "tasks" not in one and play(Plane("east"), one.agent.act).terminated
    with pytest.raises(ext.InputError, match="never saw the task 'north'"):
        one.agent.reset(task="north")


def test_tianshous_own_classes_train_both_policies():
    def make():
        return ext.TaskEnv({task: Plane(task) for task in ("north", "east")})

    data, env = demonstrations(["north", "east"]), make()
    plain = ext.BCPolicy(observation_space=Plane.observation_space, action_space=env.action_space)
    with pytest.raises(ext.InputError, match="2 tasks, 'east', 'north', and the policy is made for 1"):
        plain.process_buffer(data)
    clone = ext.BCPolicy(
        observation_space=env.observation_space, action_space=env.action_space, **SMALL["policy"]
    )
    host_training.train_offline(clone, data, 200)
    policy = ext.RefinePolicy(clone=clone, demonstrations=data, width=16)
    host_training.train_off_policy(policy, collector := host_training.collector_for(policy, make), 120, 8)
    buffer = collector.buffer
    paid = buffer[np.flatnonzero(buffer.rew)].obs_next
    assert set(paid.task_one_hot.argmax(1)) == {0, 1}
    assert np.array_equal(paid.task_one_hot, paid.observation.round())  # east is x, and north is y
    assert policy.gate(make, episodes=6)["success"] == 1
    with pytest.raises(ext.InputError, match="should be 'east', 'north', not 'east', 'south 2'"):
        policy.check_env(ext.TaskEnv(AskedPlane(), ["east", "south 2"]))


@pytest.mark.parametrize("env", [None, GoalPlane])
def test_a_goal_vector_leads_to_goals_that_no_episode_had(env, tmp_path):
    data = ext.Episodes(demonstrate(GoalPlane(), 40))
    agent = ext.train("bc", data=data, env=env, out=tmp_path / "bc", **SMALL).agent
    for task, goal in CORNERS.items():
        agent.reset(goal=goal)
        assert play(Plane(task), agent.act).terminated
    agent.reset()
    assert play(GoalPlane(), agent.act, seed=100).terminated
    with pytest.raises(ext.InputError, match=r"finite numbers of shape \(2,\)"):
        agent.reset(goal=[1, 2, 3])
    assert (
        ext.train("bc", data=data, env=env, init=tmp_path / "bc", out=tmp_path / "more", **BRIEF)["updates"]
        == 1
    )
    with pytest.raises(ext.InputError, match="different goals, which a clone would blend"):
        ext.train("bc", data=data, env=DeafPlane, out=tmp_path / "blind", **BRIEF)
