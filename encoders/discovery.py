"""Choosing between the detectors, by how well each redraws frames that it has not seen."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from encoders.centres import fit_centres, redraw
from encoders.cutouts import find_cutouts
from encoders.detection import Detector, NoObjectsError, check_frames
from encoders.lights import fit_lit_sprites, in_light_of, light_changes
from encoders.sprite_fitting import fit_sprites

DEFAULT_TILE, HELD_OUT = 8, 64
GOOD_ENOUGH = 0.97  # a detector that explains this much leaves nothing for another to gain

Options = dict[str, Any]  # those of `fit_sprites` that were given


class Method(NamedTuple):
    applies: Callable[[Tensor, Options], bool]  # to these frames
    fit: Callable[[Tensor, Tensor, int, Options], tuple[Detector, Tensor]]  # and redraw the held-out ones


class Discovery(NamedTuple):
    detector: Detector
    explained: dict[str, float]  # by each method that found any objects


def discover(
    frames: Tensor, *, method: str = "auto", updates: int = 1000, **sprite_options: Any
) -> Discovery:
    """The detector that explains the last of `frames` [n, C, H, W], 0 to 255, after learning from the rest.

    `method` is one of `METHODS`, or "auto" for all that apply. A sprite model makes `updates` updates, and
    the centre detector twice as many. The other options are those of `fit_sprites`.
    """
    check_frames(frames)
    if method not in ("auto", *METHODS) or updates < 1:
        known = ", ".join(["auto", *METHODS])
        raise ValueError(f"method must be one of {known}, and updates positive: not {method}, {updates}")
    options = {name: x for name, x in sprite_options.items() if x is not None}
    if method == "centres" and options:
        raise ValueError(f"{min(options)} is an option of the sprite model, and the method is centres")
    last = frames[-max(len(frames) // 20, 1) :]
    seen, held_out = frames[: max(len(frames) - len(last), 1)], last[:: max(len(last) // HELD_OUT, 1)]
    # In each frame's own light, or a change of light would count as an object.
    background = in_light_of(held_out, seen[:: len(seen) // 500 + 1].median(0).values)

    names = (
        [name for name, one in METHODS.items() if one.applies(seen, options)]
        if method == "auto"
        else [method]
    )
    if not names:
        raise ValueError("n_categories and max_shift are for sprites: give a tile that divides the frames")
    found, explained, failure = dict[str, Detector](), dict[str, float](), None
    for name in names:
        try:
            found[name], redrawn = METHODS[name].fit(seen, held_out, updates, options)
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


def _is_tiled(frames: Tensor, options: Options) -> bool:
    return "tile" in options or not any(side % DEFAULT_TILE for side in frames.shape[2:])


def _is_tiled_in_changing_light(frames: Tensor, options: Options) -> bool:
    return _is_tiled(frames, options) and light_changes(frames, options.get("tile", DEFAULT_TILE))


def _needs_no_sprites(frames: Tensor, options: Options) -> bool:
    return not (options.get("n_categories") or options.get("max_shift"))


def _sprites(
    fit: Callable[..., Any], seen: Tensor, held_out: Tensor, updates: int, options: Options
) -> tuple[Detector, Tensor]:
    model = fit(seen, updates=updates, **options)
    with torch.no_grad():
        return model, model.redraw(held_out)


def _centres(seen: Tensor, held_out: Tensor, updates: int, options: Options) -> tuple[Detector, Tensor]:
    cutouts = find_cutouts(seen)
    detector = fit_centres(cutouts, 2 * updates)
    with torch.no_grad():
        return detector, redraw(detector(held_out.cpu()), cutouts)


# In the order in which they are tried.
METHODS = {
    "lit_sprites": Method(_is_tiled_in_changing_light, partial(_sprites, fit_lit_sprites)),
    "sprites": Method(_is_tiled, partial(_sprites, fit_sprites)),
    "centres": Method(_needs_no_sprites, _centres),
}
