"""How encoders meet cameras. The contract suite holds every policy to the same."""

import json
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from torch import nn

import tianshou_ext as ext
from tests import host_training
from tests.bc.cases import new_bc
from tests.cases import Camera, same, train, weights
from tests.commands import run
from tests.gps.cases import new_mdgps
from tests.ppo.cases import new_ppo
from tests.sac.cases import new_sac
from tests.skills.cases import new_skills
from tests.tasks import CameraLine, Line, PixelLine, StereoLine, line_demonstrations
from tests.tdmpc.cases import new_skill_tdmpc, new_tdmpc
from tianshou_ext.algorithms.ppo.config import PPORecipe
from tianshou_ext.envs.skills import stacked_space
from tianshou_ext.nn.features import CameraShift, Features
from tianshou_ext.nn.observations import ObservationPreprocessor

# Runs on `StereoLine` from when cameras were joined, and what they did. Never write it anew.
JOINED = zipfile.ZipFile(Path(__file__).with_name("joined_cameras.zip"))
OLD = json.loads(JOINED.read("answers.json"))


def frames(kind, *leading):
    """Random observations, and their images as an encoder takes them."""
    obs = {
        name: np.random.randint(256, size=(*leading, *space.shape)).astype(space.dtype)
        for name, space in kind.observation_space.items()
    }
    pixels = {name: torch.tensor(obs[name]).float() for name in ("front", "wrist")}
    return obs, {name: x if x.shape[-3] == 3 else x.movedim(-1, -3) for name, x in pixels.items()}


@pytest.mark.parametrize("kind", [CameraLine, StereoLine])
@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_the_features_are_those_of_each_camera_and_then_the_numbers(kind, frozen, shared):
    front = Camera()
    wrist = front if shared else Camera()
    encoder = front if shared else nn.ModuleDict({"wrist": wrist, "front": front})
    reader, (obs, pixels) = ObservationPreprocessor(kind.observation_space), frames(kind, 5)
    features = Features(reader, "", encoder.requires_grad_(not frozen)).eval()
    reader.update(reader.flatten(obs))
    numbers = torch.tensor((obs["x"] - obs["x"].mean()) / obs["x"].std())
    expected = torch.cat([front(pixels["front"]), wrist(pixels["wrist"]), numbers], 1)
    torch.testing.assert_close(features(reader(obs)), expected)


@pytest.mark.parametrize("consecutive", [False, True])
@pytest.mark.parametrize("channels", [3, 6])
def test_a_pair_of_frames_is_stacked_if_the_encoder_takes_that(consecutive, channels):
    reader, encoder = (
        ObservationPreprocessor(stacked_space(CameraLine.observation_space, 2), ["previous", "current"]),
        Camera(channels),
    )
    features, (obs, pixels) = Features(reader, "", encoder).eval(), frames(CameraLine, 2, 6)
    steps = {"previous": [0, 1, 2], "current": [1, 2, 3] if consecutive else [3, 4, 5]}
    rows = reader({when: {name: x[:, t] for name, x in obs.items()} for when, t in steps.items()})
    pairs = [[x[:, t].flatten(0, 1) for t in steps.values()] for x in pixels.values()]
    inputs = [x for pair in pairs for x in (pair if channels == 3 else [torch.cat(pair, 1)])]
    expected = torch.cat(list(map(encoder, inputs)), 1)
    torch.testing.assert_close(features(rows)[..., :-2].flatten(0, 1), expected)


def test_each_camera_has_a_default_encoder_of_its_own():
    front, wrist = new_sac(StereoLine).actor.features.encoder
    assert front.layers[0].in_channels == wrist.layers[0].in_channels == 3
    assert not same(weights(front), weights(wrist))


def test_cameras_are_shifted_apart_and_a_pairs_frames_together():
    reader = ObservationPreprocessor(stacked_space(StereoLine.observation_space, 2))
    obs, _ = frames(StereoLine, 20)
    rows = reader(dict.fromkeys(["previous", "current"], obs | {"wrist": obs["front"]}))
    assert torch.equal(CameraShift(reader.cameras, [0, 0])(rows), rows)
    front, wrist = reader.cameras.split(CameraShift(reader.cameras, [2, 2])(rows))
    assert all(torch.equal(*pair.chunk(2, 1)) for pair in (front, wrist))
    assert not torch.equal(front, wrist)


@pytest.mark.parametrize("new", [new_sac, new_ppo])
@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (Camera(6), r"cannot read front \[N, 3, 8, 8\] and wrist \[N, 3, 10, 12\]: .*6 channels"),
        (nn.Flatten(0), "it gave 192 rows for 1"),
        (nn.ModuleDict({"front": Camera()}), r"the cameras are \['front', 'wrist'\]"),
        (nn.ModuleList([Camera()]), "1 encoders for 2 cameras"),
    ],
)
def test_an_encoder_that_does_not_fit_is_named(new, encoder, message):
    with pytest.raises(ext.InputError, match=message):
        new(CameraLine, encoder=encoder)


class WholeDict(nn.Linear):
    def forward(self, obs):
        return super().forward(obs["x"] + obs["front"].mean((1, 2, 3))[:, None])


def test_ppo_and_the_adapter_give_the_whole_observation_to_an_encoder_that_takes_it():
    encoder, (obs, pixels) = WholeDict(1, 4), frames(CameraLine, 2)
    assert new_ppo(CameraLine, encoder=encoder).encoder is encoder
    net = partial(ext.EncoderNet, CameraLine.observation_space)
    torch.testing.assert_close(net(encoder)(obs)[0], encoder(pixels | {"x": torch.tensor(obs["x"])}))

    encoder = Camera().requires_grad_(False)
    features = net(encoder).train()(obs)[0]
    assert not encoder.training
    torch.testing.assert_close(
        features, torch.cat([*map(encoder, pixels.values()), torch.tensor(obs["x"])], 1)
    )


def test_ppo_stores_frozen_features_for_all_its_passes_and_standardises_the_numbers():
    encoder = Camera().requires_grad_(False)
    policy = new_ppo(CameraLine, encoder=encoder, recompute_advantage=True)
    encoder.seen, collector = 0, host_training.collector_for(policy, partial(CameraLine, goal=9))
    host_training.train_on_policy(policy, collector, 1, 40, 16, repeat=3)
    assert encoder.seen == 2 * (40 + 4)  # four more where the rollout was cut
    assert policy.observations.standardizer.count == 40


def test_ppo_has_one_default_for_images_of_any_size():
    space = Dict({"atari": Box(0, 255, (84, 84), np.uint8), "odd": Box(0, 255, (9, 21, 3), np.uint8)})
    policy = new_ppo(observation_space=space)
    assert policy.config.trunk == PPORecipe().policy.trunk == "tile"
    obs = {name: part.sample()[None] for name, part in space.items()}
    before = policy.values(obs)
    obs["atari"][0, -1, -1] ^= 128
    assert policy.values(obs) != before


def test_a_frozen_part_of_any_other_network_stays_frozen():
    norm = nn.BatchNorm1d(2).requires_grad_(False)
    before = weights(norm)
    train(new_mdgps(network=nn.Sequential(norm, nn.Linear(2, 1))), updates=1)
    train(new_skills(prior=nn.Sequential(norm, nn.Linear(2, 4))), updates=2)
    assert same(before, weights(norm))


def test_a_frozen_encoder_of_numbers_changes_nothing_but_the_work():
    def trained(frozen):
        torch.manual_seed(0)
        np.random.seed(0)
        encoder = nn.Linear(2, 4).requires_grad_(False)
        if not frozen:  # a weight that trains, and has no effect
            encoder.unused = nn.Parameter(torch.zeros(()))
        return weights(train(new_tdmpc(encoder=encoder), updates=4).model.critics)

    torch.testing.assert_close(trained(frozen=True), trained(frozen=False))


def test_skills_and_their_planner_take_one_encoder():
    skills = new_skills(PixelLine, encoder=Camera())
    with pytest.raises(ext.InputError, match="give it no other"):
        new_skill_tdmpc(skills=skills, encoder=Camera())


@pytest.mark.parametrize(("recipe", "owner"), [("skill-sac", "skills"), ("skill-tdmpc", "model")])
def test_train_gives_the_encoder_to_the_skills_unless_the_learner_takes_one(recipe, owner, tmp_path):
    short = {"steps": 30, "n_envs": 1, "eval_episodes": 1, "final_episodes": 1, "progress": False}
    pretrain = {"steps": 2, "final_episodes": 1, "policy": {"skill_length": 3}}
    updates = {"distill_updates": 1, "pretrain_updates": 1}
    planner = {"policy": updates, "warmup_updates": 1} if owner == "model" else {}
    inputs = {"env": Line, "data": line_demonstrations(), "encoder": nn.Linear(2, 7)}
    policy = ext.train(
        recipe, out=tmp_path, pretrain=pretrain, batch_size=4, **inputs | short | planner
    ).agent.policy
    assert policy.skills.features.size == (7 if owner == "skills" else 2)
    assert policy.custom_networks == ([] if owner == "skills" else ["encoder"])


@pytest.fixture
def old_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    JOINED.extractall()


def first_action(path, **networks):
    return ext.Agent.load(path, deterministic=True, **networks).act(StereoLine().reset(seed=0)[0])


@pytest.mark.usefixtures("old_runs")
@pytest.mark.filterwarnings("ignore:.*began with other versions")
@pytest.mark.parametrize("name", OLD["commands"])
def test_a_run_with_joined_cameras_acts_as_it_did_and_goes_on(name):
    np.testing.assert_allclose(first_action(name), OLD["actions"][name], atol=1e-5)
    before = ext.load(name).n_updates
    steps = {"skills": 8, "ppo": 120}[name]
    assert run(f"train {name} --env tests.tasks:StereoLine --steps {steps} --out {name}") == 0
    assert ext.load(name).n_updates > before


@pytest.mark.usefixtures("old_runs")
def test_a_run_starts_from_one_with_joined_cameras():
    assert run(f"train {OLD['commands']['ppo']} --init ppo --out new") == 0
    assert len(ext.load("new").observations.cameras) == 1


def test_a_script_resumes_joined_cameras_with_the_loaded_policy(tmp_path):
    def resumed(policy):
        with ext.resumable(tmp_path, policy, policy.process_buffer(line_demonstrations(StereoLine))) as run:
            run.save_data(run.epoch + 1, 0, 0)
            run.log_info_data({}, 0)
            return run.epoch

    first = resumed(new_bc(StereoLine, joined_cameras=True))
    with pytest.raises(ext.InputError, match=r"get the policy from tianshou_ext\.load"):
        resumed(new_bc(StereoLine))
    assert resumed(ext.load(tmp_path)) == first + 1


@pytest.mark.usefixtures("old_runs")
def test_of_an_old_files_drifted_copies_the_one_that_acted_is_kept():
    action = first_action("drifted.pt", encoder=Camera(6).requires_grad_(False))
    np.testing.assert_allclose(action, OLD["actions"]["drifted.pt"], atol=1e-5)
