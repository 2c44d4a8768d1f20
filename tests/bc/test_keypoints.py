"""The clone's default encoder for a camera, and the two stages in which it is trained."""

import copy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch import nn

import tianshou_ext as ext
from encoders import ConvEncoder, RandomShift
from tests.cases import same
from tests.host_training import train_offline
from tests.tasks import CameraLine, PixelLine, line_demonstrations

SPACES = {"observation_space": Box(0, 255, (16, 16, 3), np.uint8), "action_space": Box(-1, 1, (1,))}
WALLPAPER = np.random.default_rng(0).integers(200, size=(16, 16, 3), dtype=np.uint8)


def with_square(corners):
    frames = np.tile(WALLPAPER, (len(corners), 1, 1, 1))
    for frame, (row, column) in zip(frames, corners, strict=True):
        frame[row : row + 4, column : column + 4] = 255
    return frames


@pytest.mark.parametrize("reconstruction", [1.0, 0.0])
@pytest.mark.slow
def test_the_keypoints_redraw_an_object_that_the_actions_say_nothing_of(reconstruction):
    frames = with_square(np.random.randint(2, 11, size=(200, 2)))
    data = ext.Episodes([ext.Episode(frames, np.random.uniform(-1, 1, (199, 1)))])
    clone = ext.BCPolicy(**SPACES, keypoints=2, width=16, reconstruction=reconstruction)
    encoder = train_offline(clone, data, 150).eval().features.encoder
    pixels = torch.tensor(frames).movedim(-1, 1).float()
    assert (encoder.with_loss(pixels, pixels)[1] < 0.6) == bool(reconstruction)
    assert (encoder.background[0] - torch.tensor(WALLPAPER[0])).abs().max() < 1


def test_a_batch_can_share_one_shift():
    images = torch.zeros(4, 1, 5, 5)
    images[..., 2, 2] = 1
    places = torch.stack([RandomShift(1, alike=True)(images).flatten(1).argmax(1) for _ in range(99)])
    assert (places == places[:, :1]).all()
    assert places.unique().tolist() == [6, 7, 8, 11, 12, 13, 16, 17, 18]


def test_the_encoders_are_then_fixed_and_read_each_frame_once():
    env, data, seen = CameraLine(), line_demonstrations(CameraLine), []
    clone = ext.BCPolicy(
        observation_space=env.observation_space, action_space=env.action_space, encoder_updates=3
    )
    before = copy.deepcopy(train_offline(clone, data, 3))
    clone.features.encoder[0].register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
    train_offline(clone, data, 20)
    assert sum(seen) == sum(one.n_observations for one in data)
    assert same(clone.features.state_dict(), before.features.state_dict())
    assert not same(clone.heads.state_dict(), before.heads.state_dict())


@pytest.mark.parametrize("stop", [10, 30], ids=["in the first stage", "in the second"])
def test_a_resumed_run_is_the_same(stop, tmp_path):
    options = {"data": line_demonstrations(PixelLine), "steps": 80, "eval_every": 10, "batch_size": 8}
    options |= {"policy": {"width": 8}, "progress": False}
    whole = ext.train("bc", out=tmp_path / "a", **options).agent.policy
    with pytest.raises(ZeroDivisionError):
        ext.train("bc", out=tmp_path / "b", callback=lambda x: 0 / (stop - x["updates"]), **options)
    resumed = ext.train("bc", out=tmp_path / "b", **options).agent.policy
    assert whole.config.encoder_updates == 20
    assert same(whole.state_dict(), resumed.state_dict())


def test_a_network_of_ones_own_reads_the_plain_encoder():
    clone = ext.BCPolicy(**SPACES, network=nn.Linear(32, 2))
    assert type(clone.features.encoder) is ConvEncoder
