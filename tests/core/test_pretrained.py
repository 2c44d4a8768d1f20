"""Pretrained encoders, as tiny models that the tests save in Hugging Face's format."""

import json
import shutil

import pytest
import torch

import tianshou_ext as ext
from tests.commands import SHORT, run
from tests.refine.cases import FLAGS, rewarded_demonstrations
from tests.runs.test_export import assert_plays_as_its_agent
from tests.tasks import CameraLine, PixelLine
from tianshou_ext.nn.features import pretrained_encoder

ATTENTION = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 7}
STAGES = {"embedding_size": 4, "hidden_sizes": [4, 8], "depths": [1, 1]}
MODELS = {
    "resnet": STAGES,
    "regnet": STAGES | {"groups_width": 4},
    "convnext": STAGES | {"num_stages": 2},
    "convnextv2": STAGES | {"num_stages": 2},
    "dinov2": ATTENTION,
    "dinov2_with_registers": ATTENTION,
    "vit": ATTENTION | {"intermediate_size": 8},
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(kind):
    import transformers  # here, as it takes seconds

    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **MODELS[kind]))
    model.save_pretrained(kind)
    return model.eval()


@pytest.mark.parametrize("kind", MODELS)
def test_the_features_keep_the_layout(kind):
    saved(kind)
    encoder, images = pretrained_encoder(kind), torch.zeros(2, 3, 126, 250)
    images[1, :, -12:, :12] = 255
    plain, marked = encoder(images).reshape(2, 4, 4, 32)
    assert (marked - plain).norm(dim=-1).argmax() == 3 * 4 + 0
    assert encoder(images[:, :1]).shape == (2, 512)


def test_the_model_gets_its_own_weights_and_scaling(tmp_path):
    model, scaling = saved("resnet"), {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.1, 0.2, 0.3]}
    (tmp_path / "resnet/preprocessor_config.json").write_text(json.dumps(scaling))
    encoder, images = pretrained_encoder("resnet"), 255 * torch.rand(2, 3, 32, 32)
    mean, std = (torch.tensor(values)[:, None, None] for values in scaling.values())
    cells = model((images / 255 - mean) / std).last_hidden_state.permute(0, 2, 3, 1)
    expected = torch.nn.functional.layer_norm(cells, [8]) @ encoder.projection
    torch.testing.assert_close(encoder(images), expected.flatten(1), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_a_refined_policy_opens_and_exports_without_the_models_folder():
    saved("resnet")
    rewarded_demonstrations(CameraLine).save("demos.npz")
    options = f"--steps 60 --eval-episodes 2 --pretrain.steps 10 {FLAGS} {SHORT}"
    inputs = "--env tests.tasks:CameraLine --data demos.npz --encoder resnet"
    assert run(f"train refine {inputs} {options} --out run") == 0
    shutil.rmtree("resnet")
    agent = ext.Agent.load("run")
    assert agent.policy.clone.features.size == 2 * 512 + 1
    assert run("export run --out policy.onnx") == 0
    assert_plays_as_its_agent("policy.onnx", agent, CameraLine())


def test_another_family_takes_it_too():
    saved("dinov2")
    sizes = {"steps": 40, "batch_size": 8, "eval_episodes": 1, "final_episodes": 1, "eval_every": 40}
    result = ext.train("sac", env=PixelLine, encoder="dinov2", out="run", progress=False, **sizes)
    assert result.agent.policy.observations(PixelLine().reset(seed=0)[0]).shape == (512,)


def test_cloning_shows_a_frozen_encoder_each_frame_once():
    encoder, seen, data = torch.nn.Flatten(), [], rewarded_demonstrations(PixelLine)
    encoder.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
    options = {"validation": 0, "keep_failures": True}
    ext.train("bc", data=data, encoder=encoder, steps=20, out="run", progress=False, policy=options)
    assert 0 <= sum(seen) - sum(one.n_observations for one in data) < 5


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("sac --encoder ./no/such/folder", "cannot load the encoder './no/such/folder'"),
        ("sac --encoder pickled", "model.safetensors"),
        ("sac --encoder custom", "its model_type is mine, and not one of convnext"),
        ("sac --encoder resnet --env tests.tasks:Line", "the encoder cannot read numbers"),
        ("mdgps --encoder resnet --env tests.tasks:Line", "--encoder needs"),
    ],
)
def test_a_model_that_cannot_be_used_gets_one_line(command, message, tmp_path, capsys):
    weights = saved("resnet").state_dict()
    for name in ("pickled", "custom"):
        shutil.copytree("resnet", name)
    (tmp_path / "pickled/model.safetensors").unlink()
    torch.save(weights, "pickled/pytorch_model.bin")
    config = {"model_type": "mine", "auto_map": {"AutoConfig": "code.Config"}}
    (tmp_path / "custom/config.json").write_text(json.dumps(config))
    capsys.readouterr()
    recipe, flags = command.split(" ", 1)
    assert run(f"train {recipe} --env tests.tasks:PixelLine {flags} --out run") == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "run").exists()
