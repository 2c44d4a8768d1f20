"""Sprites in a scene whose light changes, as from day to night."""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from encoders.detection import Detector, Objects, check_frames
from encoders.sprite_fitting import BATCH, SAMPLE, fit_sprites, logit
from encoders.sprites import SpriteModel
from encoders.tiles import cut, join

OTHER_LIGHTS, ROUNDS = 7, 6
SAME_LIGHT = 0.02  # the largest difference in a colour, from 0 to 1, between the tints of one light
FIRST_CONTRAST = 0.5  # faint sprites also match bright objects, but bright sprites miss faint ones
STEADY = 0.9  # with this share of the frames in one light, the light does not change


class LitSprites(Detector):
    """The same sprites in several lights, so that an object keeps its category when the light changes.

    Each light is a copy of one `SpriteModel`, with an affine map applied to its colours. A frame is read by
    the copy under which it is likeliest. Cells that are not `lit`, such as a status bar's, are always read by
    the first. `fit_lit_sprites` makes one.
    """

    lit: Tensor

    def __init__(self, n_lights: int, *sprite_arguments: Any) -> None:
        first = SpriteModel(*sprite_arguments)
        super().__init__(first.n_categories, first.code_size)
        self.arguments = [n_lights, *sprite_arguments]
        self.models: Any = nn.ModuleList(copy.deepcopy(first) for _ in range(n_lights))
        self.register_buffer("lit", torch.ones(len(first.background), dtype=torch.bool))

    def forward(self, pixels: Tensor) -> Objects:
        residuals, gains, log_densities = self.in_each_light(pixels)
        light = self.likeliest(log_densities)
        return self.models[0].objects(self._under(light, residuals), self._under(light, gains))

    def redraw(self, pixels: Tensor) -> Tensor:
        """The frames as the model explains them, each in its own light."""
        _, gains, log_densities = self.in_each_light(pixels)
        drawn = torch.stack([model.paint(x) for model, x in zip(self.models, gains, strict=True)])
        return self._pixels(self._under(self.likeliest(log_densities), drawn))

    @torch.no_grad()
    def in_first_light(self, pixels: Tensor) -> Tensor:
        """The frames redrawn in the first light, plus what the model does not explain."""
        _, gains, log_densities = self.in_each_light(pixels)
        drawn = self._pixels(self.models[0].paint(self._under(self.likeliest(log_densities), gains)))
        return (drawn + pixels - self.redraw(pixels)).clamp(0, 255).round().to(pixels)

    def in_each_light(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each copy's residuals, gains and log densities: [lights, B, N, ...]."""
        cells = self.models[0].cells(pixels)
        residuals = cells - torch.stack([model.background for model in self.models]).sigmoid()[:, None]
        gains = [model.gains(x) for model, x in zip(self.models, residuals, strict=True)]
        log_densities = list(map(self.models[0].log_density, residuals, gains))
        return residuals, torch.stack(gains), torch.stack(log_densities)

    def likeliest(self, log_densities: Tensor) -> Tensor:
        """Each frame's light [B]."""
        return (log_densities * self.lit).sum(-1).argmax(0)

    def _pixels(self, cells: Tensor) -> Tensor:
        return 255 * join(cells, self.models[0].shape, self.models[0].tile)

    def _under(self, light: Tensor, values: Tensor) -> Tensor:
        """From [lights, B, N, ...] to [B, N, ...]."""
        frame, cell = (torch.arange(size, device=light.device) for size in (light.shape[0], len(self.lit)))
        return values[light[:, None] * self.lit, frame[:, None], cell]


def light_changes(frames: Tensor, tile: int) -> bool:
    """Whether `frames` [n, C, H, W] often have another tint than their commonest."""
    return bool(_in_usual_light(_tints(_spread(frames), tile)).float().mean() < STEADY)


def in_light_of(frames: Tensor, image: Tensor) -> Tensor:
    """`image` [C, H, W] under the affine map of its colours that fits each of `frames` [n, C, H, W] best."""
    colours, seen = image.flatten(1).T / 255, frames.flatten(2).mT / 255
    relit = torch.stack([_recolour(colours, _colour_map(colours, one)) for one in seen])
    return 255 * relit.mT.reshape(frames.shape)


def fit_lit_sprites(frames: Tensor, *, tile: int = 8, **sprite_options: Any) -> LitSprites:
    """The sprites of `frames` [n, C, H, W], 0 to 255, and their lights. The options are `fit_sprites`'s.

    The first sprites come from the frames in the commonest light. Lights are fitted to the other frames by
    expectation-maximisation: each frame goes to its likeliest light, and each light is the least-squares map
    from the sprites' colours to its frames'. Then all frames are brought into the commonest light and both
    are fitted again, as some objects may come out only at night.
    """
    check_frames(frames)
    tints = _tints(frames, tile)
    usual = _in_usual_light(tints)
    unusual = _spread((~usual).nonzero()[:, 0])
    fit = partial(fit_sprites, tile=tile, **sprite_options)
    with_lights = partial(_with_lights, pixels=frames[unusual], tints=tints[unusual] - tints[usual].mean(0))
    draft = with_lights(fit(frames=frames[usual], n_categories=None))
    in_usual_light = torch.cat([draft.in_first_light(x) for x in frames.split(BATCH)])
    return with_lights(fit(frames=in_usual_light)).eval()


def _spread(rows: Tensor) -> Tensor:
    return rows[:: len(rows) // SAMPLE + 1]


def _tints(frames: Tensor, tile: int) -> Tensor:
    """How the colour of each frame's typical cell differs from that cell's usual one: [n, C]."""
    shape = (frames.shape[1], frames.shape[2], frames.shape[3])
    parts = (
        cut(part, shape, tile).flatten(1, 2).unflatten(2, (-1, shape[0])) for part in frames.split(SAMPLE)
    )
    colours = torch.cat([part.float().mean(2) for part in parts]) / 255
    shifts, n_cells = colours - colours.median(0).values, colours.shape[1]
    # Objects have the largest shifts, and cells that no light reaches have the smallest.
    middling = shifts.norm(dim=2).argsort(1)[:, 2 * n_cells // 5 : 3 * n_cells // 5 + 1]
    return shifts.take_along_dim(middling[..., None], 1).mean(1)


def _in_usual_light(tints: Tensor) -> Tensor:
    """[n]: the frames that are near the tint that the most are near."""
    near = torch.cdist(_spread(tints), tints, p=torch.inf) <= SAME_LIGHT
    return near[near.sum(1).argmax()]


@torch.no_grad()
def _with_lights(sprites: SpriteModel, pixels: Tensor, tints: Tensor) -> LitSprites:
    """The other lights start as clusters of the `tints` [n, C] of `pixels`, which are all in other lights."""
    from sklearn.cluster import KMeans  # slow to import

    n_others = min(OTHER_LIGHTS, len(tints.unique(dim=0)))
    detector = LitSprites(1 + n_others, *sprites.arguments).to(pixels.device)
    for model in detector.models:
        model.load_state_dict(sprites.state_dict())
    if not n_others:
        return detector
    clusters = KMeans(n_others, n_init=3, random_state=0).fit(tints.cpu()).cluster_centers_
    floor = sprites.background.sigmoid().view(-1, sprites.shape[0]).median(0).values
    contrast = FIRST_CONTRAST * torch.eye(len(floor)).to(floor)
    for model, tint in zip(detector.models[1:], torch.tensor(clusters).to(floor), strict=True):
        _relight(model, sprites, torch.vstack([contrast, floor + tint - floor @ contrast]))
    for _ in range(ROUNDS):
        _refit_lights(detector, pixels)
    return detector


def _refit_lights(detector: LitSprites, pixels: Tensor) -> None:
    """One round of expectation-maximisation. A cell is lit if the lights make it likelier."""
    parts = [detector.in_each_light(part)[1:] for part in pixels.split(BATCH)]  # the residuals are large
    gains, log_densities = (torch.cat(x, 1) for x in zip(*parts, strict=True))
    sprites, lights = detector.models[0], detector.likeliest(log_densities)
    detector.lit = lit = (log_densities[lights, range(len(lights))] - log_densities[0]).sum(0) > 0
    for light in lights[lights > 0].unique().tolist():
        chosen = lights == light
        cells = sprites.paint(gains[light, chosen]), sprites.cells(pixels[chosen])
        colours, seen = (x[:, lit].reshape(-1, sprites.shape[0]) for x in cells)
        _relight(detector.models[light], sprites, _colour_map(colours, seen))


def _colour_map(colours: Tensor, seen: Tensor) -> Tensor:
    """The affine map [C + 1, C] from `colours` to `seen`: [n, C], 0 to 1. Of several, the least change."""
    inputs = pad(colours, (0, 1), value=1).double()
    change = torch.linalg.pinv(inputs.T @ inputs, rtol=1e-6) @ inputs.T @ (seen - colours).double()
    return torch.eye(*change.shape).to(seen) + change.to(seen)


def _recolour(colours: Tensor, colour_map: Tensor) -> Tensor:
    return colours @ colour_map[:-1] + colour_map[-1]


def _relight(model: SpriteModel, sprites: SpriteModel, colour_map: Tensor) -> None:
    for lit, plain in ((model.background, sprites.background), (model.colour, sprites.colour)):
        colours = plain.sigmoid().view(-1, colour_map.shape[1])
        lit.copy_(logit(_recolour(colours, colour_map)).view_as(lit))
