"""Choosing between the detectors, by how well each redraws frames that it has not seen."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from encoders.centres import fit_centres, redraw
from encoders.cutouts import find_cutouts
from encoders.detection import Detector, NoObjectsError, check_frames
from encoders.lights import fit_lit_sprites, in_light_of, light_changes
from encoders.sprite_fitting import fit_sprites

Method = Literal["auto", "sprites", "lit_sprites", "centres"]
DEFAULT_TILE, HELD_OUT = 8, 64
GOOD_ENOUGH = 0.97  # sprites that explain this much leave nothing for another detector to gain


class Discovery(NamedTuple):
    detector: Detector
    explained: dict[str, float]  # by each method that found any objects


def discover(
    frames: Tensor, *, method: Method = "auto", updates: int = 1000, **sprite_options: Any
) -> Discovery:
    """The detector that explains the last of `frames` [n, C, H, W], 0 to 255, after learning from the rest.

    A sprite model makes `updates` updates, and the centre detector twice as many. The other options are
    those of `fit_sprites`. Asking for `n_categories` or a `max_shift` asks for sprites.
    """
    check_frames(frames)
    if method not in ("auto", *FITS) or updates < 1:
        known = "auto, sprites, lit_sprites or centres"
        raise ValueError(f"method must be {known}, and updates positive: not {method}, {updates}")
    given = {name: x for name, x in sprite_options.items() if x is not None}
    if method == "centres" and given:
        raise ValueError(f"{min(given)} is an option of the sprite model, and the method is centres")
    if method == "auto" and (given.get("n_categories") or given.get("max_shift")):
        method = "sprites"
    is_tiled = "tile" in given or not any(side % DEFAULT_TILE for side in frames.shape[2:])
    last = frames[-max(len(frames) // 20, 1) :]
    seen, held_out = frames[: max(len(frames) - len(last), 1)], last[:: max(len(last) // HELD_OUT, 1)]
    background = seen[:: len(seen) // 500 + 1].median(0).values

    methods: list[str] = [method]
    if method == "auto":
        methods = ["sprites", "centres"] if is_tiled else ["centres"]
        if is_tiled and light_changes(seen, given.get("tile", DEFAULT_TILE)):
            methods.insert(0, "lit_sprites")
    if "lit_sprites" in methods:  # or the lights alone would explain most of a scene, whatever its objects
        background = in_light_of(held_out, background)
    found, explained, failure = dict[str, Detector](), dict[str, float](), None
    for name in methods:
        try:
            found[name], redrawn = FITS[name](seen, held_out, updates, given)
        except NoObjectsError as error:
            failure = error
            continue
        explained[name] = explained_share(held_out, redrawn, background)
        if explained[name] >= GOOD_ENOUGH:
            break
    if not found:
        raise NoObjectsError(failure)
    return Discovery(found[max(explained, key=explained.__getitem__)], explained)


def explained_share(frames: Tensor, redrawn: Tensor, background: Tensor) -> float:
    """How much of the frames' squared difference from their background is gone in `redrawn`: 1 at best.

    Each error is multiplied by its neighbour's, and not by itself, so that pixel noise counts for nothing.
    """

    def energy(drawn: Tensor) -> float:
        error = frames.float() - drawn.to(frames.device)
        return float(sum((one[..., 1:] * one[..., :-1]).sum() for one in (error, error.mT)))

    return min(1 - energy(redrawn) / max(energy(background), 1.0), 1.0)


def _sprites(
    fit: Callable[..., Any], seen: Tensor, held_out: Tensor, updates: int, options: dict
) -> tuple[Detector, Tensor]:
    model = fit(seen, updates=updates, **options)
    with torch.no_grad():
        return model, model.redraw(held_out)


def _centres(seen: Tensor, held_out: Tensor, updates: int, options: dict) -> tuple[Detector, Tensor]:
    cutouts = find_cutouts(seen)
    detector = fit_centres(cutouts, 2 * updates)
    with torch.no_grad():
        return detector, redraw(detector(held_out.cpu()), cutouts)


FITS: dict[str, Callable[..., tuple[Detector, Tensor]]] = {
    "sprites": partial(_sprites, fit_sprites),
    "lit_sprites": partial(_sprites, fit_lit_sprites),
    "centres": _centres,
}
