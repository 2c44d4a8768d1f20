"""Every policy and recipe on a GPU. Without one, these are skipped."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import tianshou_ext as ext
from tests.cases import Camera, train
from tests.commands import run
from tests.core.test_contract import behaviour, each
from tests.families import CASES, RUNS
from tests.tasks import PixelLine

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def devices(policy):
    return {weight.device.type for weight in policy.parameters()}


@pytest.mark.parametrize(
    ("case", "kind"),
    [pytest.param(case, kind, id=f"{case.name}-{kind.__name__}") for case in CASES for kind in case.kinds],
)
def test_trains_on_cuda_and_loads_on_either_device(case, kind, tmp_path):
    train(case.new(kind, device="cuda"), kind).save(tmp_path / "policy.pt")
    for device in ("cpu", "cuda"):
        loaded = ext.load(tmp_path / "policy.pt", device=device)
        assert devices(loaded) == {device}
        assert np.isfinite(behaviour(case, loaded, kind)).all()


@each(lambda case: "PPO" not in case.name and case.name not in ("OCARLPolicy", "SMORLPolicy"))
def test_cuda_graphs_learn_what_torch_does(case):
    def trained(backend):
        np.random.seed(0)
        torch.manual_seed(0)
        policy = train(case.new(case.kind, device="cuda", backend=backend), case.kind)
        assert policy.backend_in_use()[0] == backend
        return policy.state_dict()

    torch.testing.assert_close(trained("cuda-graph"), trained("torch"), rtol=1e-3, atol=1e-4)


@each(lambda case: PixelLine in case.kinds and not case.with_encoder)
@pytest.mark.parametrize("frozen", [False, True])
def test_an_encoder_of_ones_own_moves_to_the_gpu(case, frozen):
    policy = case.new(PixelLine, encoder=Camera().requires_grad_(not frozen), device="cuda")
    assert devices(train(policy, PixelLine)) == {"cuda"}


@pytest.mark.usefixtures("among_runs")
@pytest.mark.parametrize("name", RUNS)
def test_a_run_goes_on_from_one_device_to_the_other_and_exports(name):
    steps, updates = "", 0
    for device in ("cuda", "cuda", "cpu", "cuda"):
        assert run(f"train {RUNS[name]} {steps} --device {device} --out moved") == 0
        result = json.loads(Path("moved/result.json").read_text())
        assert result["updates"] > updates
        updates = result["updates"]
        steps = f"--steps {int(1.4 * (result['env_steps'] or updates))}"
    assert run("export moved --out policy.onnx") == 0  # which checks the model against the agent
