import math
import sys
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.baselines.plain_tdmpc import member
from encoders import ConvEncoder, FrameEncoder, ImpalaEncoder, RandomShift
from tests.tasks import DictLine, PixelLine
from tests.tdmpc.cases import new_tdmpc
from tianshou_ext import InputError
from tianshou_ext.nn.dual import DualVariable
from tianshou_ext.nn.mlp import mlp
from tianshou_ext.nn.normalizers import RunningNormalizer
from tianshou_ext.nn.observations import ObservationPreprocessor
from tianshou_ext.nn.optim import adam, gradient_step


@pytest.mark.parametrize("n_out", [1, 3])
def test_an_ensemble_equals_its_members(n_out):
    ensemble, x = mlp(4, [8, 8], n_out, norm="layer", members=3), torch.randn(5, 4)
    torch.testing.assert_close(ensemble(x), torch.stack([member(ensemble, k)(x) for k in range(3)]))


@given(st.lists(st.integers(1, 20), min_size=2, max_size=5))
def test_standardising_in_pieces_equals_doing_it_at_once(sizes):
    rows = torch.randn(sum(sizes), 3) * torch.tensor([5.0, 0.01, 0.0]) + 7.3
    standardizer = RunningNormalizer(3)
    for piece in rows.split(sizes):
        standardizer.update(piece)
    result = standardizer(rows)
    torch.testing.assert_close(result.mean(0), torch.zeros(3), atol=1e-2, rtol=0)
    torch.testing.assert_close(result.std(0, correction=0), torch.tensor([1.0, 1.0, 0.0]), atol=1e-2, rtol=0)


def test_a_column_that_barely_moved_is_clipped_and_raw_observations_are_not():
    standardizer, far = RunningNormalizer(1), torch.tensor([[-30.0], [1.0]])
    assert torch.equal(standardizer(far), far)
    standardizer.update(1e-4 * torch.randn(100, 1))
    assert standardizer(far).tolist() == [[-10], [10]]


def test_a_dual_variable_rests_on_its_floor_and_leaves_it_again():
    alpha = DualVariable(0.2, partial(adam, lr=0.3, betas=(0.0, 0.9)), floor=0.1)
    for _ in range(10):
        alpha.step(torch.tensor(0.0), target=1.0)
    assert alpha.value == pytest.approx(0.1)
    alpha.step(torch.tensor(2.0), target=1.0)
    assert alpha.value > 0.12


@pytest.mark.parametrize("value", [0.0, 0.3])
def test_a_fixed_dual_variable_keeps_its_value(value):
    alpha = DualVariable(value, floor=0.5)
    alpha.step(torch.tensor(9.0), target=1.0)
    assert alpha.value == pytest.approx(value)


def test_a_non_finite_loss_stops_before_it_harms_the_weights():
    weight = torch.ones(1, requires_grad=True)
    with pytest.raises(FloatingPointError):
        gradient_step(adam([weight], 0.1), weight.sum() * math.nan)
    assert weight.item() == 1


def test_dict_parts_are_joined_in_the_order_chosen():
    obs = {"label": 1, "arm": {"x": np.float32([0.5])}, "bias": np.float32([[1, 2]])}
    assert ObservationPreprocessor(DictLine.observation_space, ["bias", "arm"])(obs).tolist() == [1, 2, 0.5]
    assert ObservationPreprocessor(DictLine.observation_space, ["arm/x", "bias"])(obs).tolist() == [0.5, 1, 2]


@pytest.mark.parametrize(
    ("space", "keys", "message"),
    [
        (DictLine.observation_space, None, "'label' must be a Box.*obs_keys"),
        (DictLine.observation_space, ["leg"], "no key 'leg'; its keys are: arm/x"),
        (Box(0, 1, (16, 16, 3)), None, "must be uint8"),
    ],
)
def test_unusable_observation_spaces(space, keys, message):
    with pytest.raises(InputError, match=message):
        ObservationPreprocessor(space, keys)


@pytest.mark.parametrize("arrange", [lambda x: x, lambda x: x.transpose(1, 2, 0), lambda x: x[..., None]])
def test_image_layouts_give_the_same_pixels(arrange):
    image = np.random.randint(0, 256, (3, 10, 12), np.uint8)
    observations = ObservationPreprocessor(Box(0, 255, arrange(image).shape, np.uint8))
    assert observations.image_shape == (3, 10, 12)
    assert observations(arrange(image)).tolist() == image.ravel().tolist()


@pytest.mark.parametrize(
    ("kind", "shape", "size"),
    [(ConvEncoder, (9, 84, 84), 288), (FrameEncoder, (6, 32, 32), 32), (ImpalaEncoder, (3, 64, 64), 2048)],
)
def test_encoders_have_the_papers_sizes(kind, shape, size):
    assert kind(shape)(torch.zeros(2, *shape)).shape == (2, size)


def test_random_shift_is_a_crop_of_the_edge_padded_image():
    image = torch.randn(1, 2, 6, 7)
    padded = torch.nn.functional.pad(image, [2] * 4, mode="replicate")[0]
    crops = {padded[:, y : y + 6, x : x + 7].numpy().tobytes() for y in range(5) for x in range(5)}
    assert {one.numpy().tobytes() for one in RandomShift(2)(image.expand(400, -1, -1, -1))} == crops


def test_a_users_own_encoders_module_is_reported_only_when_it_matters(tmp_path, monkeypatch):
    (tmp_path / "encoders.py").write_text("raise SystemExit('must not be imported')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "encoders")
    new_tdmpc()
    with pytest.raises(InputError, match=r"encoders\.py hides"):
        new_tdmpc(PixelLine)


@pytest.mark.parametrize("options", [{}, {"amsgrad": True, "weight_decay": 0.1}])
def test_our_adam_takes_the_steps_of_torchs(options):
    ours, theirs = (torch.nn.Parameter(torch.linspace(-1, 1, 5)) for _ in range(2))
    for weight, optim in (
        (ours, adam([ours], 0.1, **options)),
        (theirs, torch.optim.Adam([theirs], 0.1, **options)),
    ):
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optim, 0.9)
        for step in range(12):
            gradient_step(optim, (weight * (step % 3 + weight)).sum())
            scheduler.step()
    torch.testing.assert_close(ours, theirs)
