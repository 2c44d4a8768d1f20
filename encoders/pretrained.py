"""A frozen vision model from Hugging Face, as an encoder that keeps the image's layout."""

import json
from contextlib import suppress
from typing import Any, Self

import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import interpolate, layer_norm

# The configs of these name no further model or code to fetch.
CONVOLUTIONAL = ("convnext", "convnextv2", "regnet", "resnet")
TRANSFORMERS = ("dinov2", "dinov2_with_registers", "vit")
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
GRID, CHANNELS = 4, 32
# Given in place of whatever a config says, as these two can name code on the hub.
LOCAL_CODE: dict[str, Any] = {"trust_remote_code": False, "attn_implementation": "eager"}


class PretrainedEncoder(nn.Module):
    """Gives 32 numbers for each cell of a 4 x 4 grid: a fixed random projection of the model's last layer.

    Pooling over the whole image would lose where things are, and the whole layer would not fit in a replay.
    The constructor makes a model without its weights, from the plain data in `arguments`.
    """

    mean: Tensor
    std: Tensor
    projection: Tensor

    def __init__(self, config: dict[str, Any], image_mean: list[float], image_std: list[float]) -> None:
        super().__init__()
        self.arguments, self.kind = [config, image_mean, image_std], _supported(config)
        settings = transformers.AutoConfig.for_model(**config)
        self.model = transformers.AutoModel.from_config(settings, dtype=torch.float32, **LOCAL_CODE)
        for name, values in {"mean": image_mean, "std": image_std}.items():
            self.register_buffer(name, 255 * torch.tensor(values).reshape(-1, 1, 1))
        width = settings.hidden_size if self.kind in TRANSFORMERS else settings.hidden_sizes[-1]
        projection = torch.randn(width, CHANNELS, generator=torch.Generator().manual_seed(0))
        self.register_buffer("projection", projection / width**0.5)
        self.requires_grad_(False).eval()

    @classmethod
    def from_pretrained(cls, name: str) -> Self:
        """By its name on the hub, or its folder. Only safetensors are read, and none of its code is run."""
        config, _ = transformers.PretrainedConfig.get_config_dict(name)
        _supported(config)
        model = transformers.AutoModel.from_pretrained(name, use_safetensors=True, **LOCAL_CODE)
        scaling = IMAGENET
        with suppress(OSError):  # a folder of the model alone
            scaling = scaling | transformers.ImageProcessingMixin.get_image_processor_dict(name)[0]
        config = json.loads(model.config.to_json_string())
        plain = {key: value for key, value in config.items() if key not in ("id2label", "label2id")}
        encoder = cls(plain, scaling["image_mean"], scaling["image_std"])
        encoder.model.load_state_dict(model.state_dict())
        return encoder

    def forward(self, pixels: Tensor) -> Tensor:
        images = (pixels - self.mean) / self.std  # which also gives a grey image three channels
        cells = self._patches(images) if self.kind in TRANSFORMERS else self.model(images).last_hidden_state
        cells = layer_norm(cells.movedim(1, -1), cells.shape[1:2]) @ self.projection
        rows, columns = (_pooling(size).to(cells) for size in cells.shape[1:3])
        return torch.einsum("ri,nijf,cj->nrcf", rows, cells, columns).flatten(1)

    def _patches(self, images: Tensor) -> Tensor:
        """[N, F, rows, columns]. The image is resized to whole patches, or its edge would be cut off."""
        patch = self.model.config.patch_size
        grid = [max(round(side / patch), 1) for side in images.shape[2:]]
        images = interpolate(images, [patch * cells for cells in grid], mode="bilinear")
        options = {"interpolate_pos_encoding": True} if self.kind == "vit" else {}
        tokens = self.model(images, **options).last_hidden_state
        return tokens[:, -grid[0] * grid[1] :].transpose(1, 2).unflatten(2, grid)


def _pooling(size: int) -> Tensor:
    """[GRID, size]: how much of each cell of the grid each of `size` cells covers."""
    return torch.eye(size).repeat_interleave(GRID, 0).reshape(GRID, size, size).mean(1)


def _supported(config: dict[str, Any]) -> str:
    if (kind := config.get("model_type")) not in CONVOLUTIONAL + TRANSFORMERS:
        raise ValueError(
            f"its model_type is {kind}, and not one of {', '.join(CONVOLUTIONAL + TRANSFORMERS)}"
        )
    return str(kind)
