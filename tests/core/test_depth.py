"""A depth map is a camera, whose scale is that of its space."""

import gymnasium as gym
import h5py
import numpy as np
import onnxruntime
import pytest
import torch

import tianshou_ext as ext
from tianshou_ext.data.episodes.validation import infer_observation_space
from tianshou_ext.nn.observations import ObservationPreprocessor

SHAPE = (16, 16, 1)
SMALL = {"batch_size": 16, "progress": False, "policy": {"width": 16, "keypoints": 0, "head": "regression"}}


def wall(distance, dtype=np.uint16):
    return np.full(SHAPE, distance, dtype)


def recordings():
    """The action is -1 before a wall at 500 millimetres, and 1 at 1,500."""
    return ext.load_episodes(
        [{"obs": np.stack([wall(x)] * 4), "act": np.full((3, 1), x / 500 - 2)} for x in (500, 1500) * 2]
    )


class Facing(gym.Env):
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, obs, farthest):
        self.obs, self.observation_space = obs, gym.spaces.Box(0, farthest, SHAPE, obs.dtype)

    def reset(self, *, seed=None, options=None):
        return self.obs, {}

    def step(self, action):
        return self.obs, 0.0, True, False, {}


@pytest.mark.parametrize(("unit", "dtype"), [(1000, np.uint16), (1, np.float32)])
def test_the_bounds_become_0_and_255(unit, dtype):
    reader = ObservationPreprocessor(gym.spaces.Box(unit, 6 * unit, SHAPE, dtype))
    levels = reader(np.stack([wall(x * unit, dtype) for x in (0, 1, 2, 6, 9)]))
    assert reader.image_shape == (1, 16, 16)
    torch.testing.assert_close(levels[:, 0], torch.tensor([0.0, 0, 51, 255, 255]))


@pytest.mark.parametrize(("farthest", "dtype"), [(65535, np.uint16), (np.inf, np.float32)])
def test_bounds_that_say_nothing_are_refused(farthest, dtype):
    with pytest.raises(ext.InputError, match="the farthest depth that matter"):
        ObservationPreprocessor(gym.spaces.Box(0, farthest, SHAPE, dtype))


def test_without_an_environment_a_code_for_too_far_does_not_set_the_scale():
    data = recordings()
    data[0].obs[:, 0] = 65535
    assert infer_observation_space(data).high.max() == 3000


def test_weights_bring_their_scale():
    near, far = (ObservationPreprocessor(gym.spaces.Box(0, high, SHAPE)) for high in (2, 4))
    far.load_state_dict(near.state_dict())
    assert (far(wall(2, np.float32)) == 255).all()


def test_a_clone_acts_on_depth_as_its_export_does_and_refuses_other_units(tmp_path):
    run, model = tmp_path / "run", tmp_path / "clone.onnx"
    options = {"env": lambda: Facing(wall(900), 2000), "final_episodes": 1, "steps": 150}
    agent = ext.train("bc", data=recordings(), out=run, **options, **SMALL).agent
    ext.export(run, model)
    session = onnxruntime.InferenceSession(model)
    zeros = {"step": np.zeros(1, np.int64), "chunk": np.zeros(session.get_inputs()[-1].shape, np.float32)}
    for distance, recorded in ((500, -1), (1500, 1)):
        agent.reset()
        assert (action := agent.act(wall(distance))) == pytest.approx(recorded, abs=0.2)
        assert session.run(None, {"obs": wall(distance)[None]} | zeros)[0][0] == pytest.approx(action, 1e-4)
    with pytest.raises(ext.InputError, match="metres in place of millimetres"):
        ext.evaluate(run, env=lambda: Facing(wall(0.9, np.float32), 2), episodes=1)


def test_recorded_depth_is_left_out_only_if_the_user_says_so(tmp_path):
    with h5py.File(data := tmp_path / "takes.hdf5", "w") as file:
        file["data/demo_0/obs/depth"] = np.stack([wall(500)] * 4)
        file["data/demo_0/obs/joints"], file["data/demo_0/actions"] = np.eye(4), np.full((4, 1), 0.5)
    options = {"data": data, "out": tmp_path / "run", "steps": 1, "progress": False}
    with pytest.raises(ext.InputError, match=r"obs/depth.*--cameras false"):
        ext.train("bc", **options)
    assert ext.train("bc", cameras=False, **options).agent.policy.observations.keys == ["joints"]
