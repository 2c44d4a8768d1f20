"""A detector of objects at any position, angle and size, which learns from pasted cutouts."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, l1_loss

from encoders.cutouts import POSE_SIZE, Cutouts, paste, pose
from encoders.detection import PRESENT, Detector, Objects
from encoders.tiles import coordinate_grid

STRIDE, WIDTH = 4, 32
BATCH, OBJECTS_IN_A_SCENE = 16, 4
LEAST_SEEN = 0.4  # an object that is more hidden than this counts as absent


class CentreDetector(Detector):
    """Each cell of 4 x 4 pixels says whether an object's centre is near, where, and of what kind and pose.

    It is a small CenterNet (Zhou, Wang and Krähenbühl, "Objects as Points", 2019), and `fit_centres` makes
    one. An object's code is its radius, with the image's width as 2; the harmonics of its outline, which turn
    with it (see `cutouts.pose`); and the probability of each category.
    """

    background: Tensor

    def __init__(self, shape: tuple[int, int, int], n_categories: int, slots: int = 16) -> None:
        super().__init__(n_categories, POSE_SIZE + n_categories)
        self.arguments, self.slots = [tuple(shape), n_categories, slots], slots
        self.register_buffer("background", torch.zeros(shape))
        convolutions = [
            nn.Conv2d(2 * shape[0], WIDTH // 2, 4, stride=2, padding=1),
            nn.Conv2d(WIDTH // 2, WIDTH, 4, stride=2, padding=1),
            *(nn.Conv2d(WIDTH, WIDTH, 3, padding=step, dilation=step) for step in (1, 2, 1)),
        ]
        self.layers = nn.Sequential(*(nn.Sequential(one, nn.ReLU(inplace=True)) for one in convolutions))
        self.output = nn.Conv2d(WIDTH, 3 + POSE_SIZE + n_categories, 1)

    def cells(self, scenes: Tensor, background: Tensor) -> tuple[Tensor, ...]:
        """For colours from 0 to 1, and N cells: their middles [N, 2], and what they say, in cells' widths.

        That is the logit of presence [B, N, 1], the centre's offset, the pose, and the categories' logits.
        """
        difference = scenes - background
        # Colour counts only where something is, so that the background cannot tell the place.
        colours = scenes * (8 * difference.abs().amax(1, keepdim=True)).clamp(max=1)
        inputs = torch.cat([difference, colours], 1).contiguous(memory_format=torch.channels_last)
        maps = self.output(self.layers(inputs))
        rows, columns = maps.shape[2:]
        middles = coordinate_grid(rows, columns).flatten(0, 1) * torch.tensor([columns, rows]) / 2
        return middles.to(maps), *maps.flatten(2).mT.split([1, 2, POSE_SIZE, self.n_categories], -1)

    def forward(self, pixels: Tensor) -> Objects:
        if pixels.shape[1:] != self.background.shape:
            raise ValueError(
                f"pixels should be [N, *{tuple(self.background.shape)}], not {tuple(pixels.shape)}"
            )
        middles, logit, offset, poses, kinds = self.cells(pixels / 255, self.background)
        presence = logit.sigmoid()
        fields = torch.cat([presence, middles + offset, poses, kinds.softmax(-1)], -1)
        # Up to four cells report one object. The nearest speaks for it, and silences the others.
        rank = presence[..., 0] - 0.1 * offset.norm(dim=-1)
        fields = _best(fields, rank, 4 * self.slots)
        near = (fields[:, :, None, 1:3] - fields[:, None, :, 1:3]).square().sum(-1) < 0.75**2
        presence = fields[..., :1] * (near.float().tril(-1).sum(-1, keepdim=True) == 0)
        fields = _best(torch.cat([presence, fields[..., 1:]], -1), presence[..., 0], self.slots)
        presence, centre, radius, harmonics, kinds = fields.split(
            [1, 2, 1, POSE_SIZE - 1, self.n_categories], -1
        )
        unit = 2 * STRIDE / pixels.new_tensor(self.background.shape[:0:-1], dtype=centre.dtype)
        code = torch.cat([radius * unit[0], harmonics, kinds], -1)
        presence = presence[..., 0] * (presence[..., 0] > 0.1)
        return Objects(presence, (centre * unit - 1).clamp(-1, 1), kinds.argmax(-1), code)


def _best(rows: Tensor, rank: Tensor, count: int) -> Tensor:
    best = rank.topk(min(count, rank.shape[1])).indices
    return rows.gather(1, best[..., None].expand(-1, -1, rows.shape[2]))


def fit_centres(cutouts: Cutouts, updates: int = 2000, slots: int = 16) -> CentreDetector:
    """Train on scenes of cutouts pasted over one another, in which every centre is known."""
    channels, height, width = cutouts.background.shape
    detector = CentreDetector((channels, height, width), cutouts.n_categories, slots)
    detector.background.copy_(cutouts.background)
    layers: list[Any] = list(detector.layers)
    for layer in layers:
        layer.insert(1, nn.BatchNorm2d(layer[0].out_channels))
    optim = torch.optim.Adam(detector.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optim, 1e-2, total_steps=updates + 1, pct_start=0.11)
    for _ in range(updates):
        optim.zero_grad()
        _loss(detector, cutouts).backward()
        optim.step()
        schedule.step()
    # With batch norm folded into the weights, the answer for a frame cannot depend on the others beside it.
    for layer in layers:
        layer[0] = nn.utils.fuse_conv_bn_eval(layer[0].eval(), layer.pop(1).eval())
    return detector.eval()


def _loss(detector: CentreDetector, cutouts: Cutouts) -> Tensor:
    """Cross-entropy of presence in every cell; and near a centre, of the category, plus absolute errors."""
    slots = (BATCH, OBJECTS_IN_A_SCENE)
    patches, labels = (x.unflatten(0, slots) for x in cutouts.draw(BATCH * OBJECTS_IN_A_SCENE))
    true_poses = _in_cells(pose(patches.flatten(0, 1))).unflatten(0, slots)
    background = _crops(cutouts.background, max(32, 3 * patches.shape[-1] // 2))
    centres = torch.rand(*slots, 2) * torch.tensor(background.shape[:1:-1])
    scenes, seen = paste(background, patches * (torch.rand(*slots, 1, 1, 1) < 0.75), centres)
    scenes += 0.03 * torch.rand(BATCH, 1, 1, 1) * torch.randn_like(scenes)

    middles, logit, offset, poses, kinds = detector.cells(scenes, background)
    offsets = centres[:, None] / STRIDE - middles[:, None]
    distance, nearest = offsets.norm(dim=-1).masked_fill(seen[:, None] < LEAST_SEEN, torch.inf).min(-1)
    # Between these distances a cell may say either, as no network could keep to a sharp edge.
    near, unsure = distance < 1.25, (distance > 0.75) & (distance < 1.25)
    scene, cell = near.nonzero(as_tuple=True)
    slot = nearest[near]
    total = (
        binary_cross_entropy_with_logits(logit[..., 0], near.float(), (~unsure).float(), reduction="sum")
        + cross_entropy(kinds[near], labels[scene, slot], reduction="sum")
        + l1_loss(offset[near], offsets[scene, cell, slot], reduction="sum")
        + l1_loss(poses[near], true_poses[scene, slot], reduction="sum")
    )
    return total / near.sum().clamp(min=1)


def _in_cells(poses: Tensor) -> Tensor:
    return torch.cat([poses[:, :1] / STRIDE, poses[:, 1:]], 1)


def _crops(image: Tensor, side: int) -> Tensor:
    """`BATCH` random parts. The network is convolutional, and learns as much from a small, crowded scene."""
    height, width = (min(side, whole) for whole in image.shape[1:])
    tops, lefts = (
        torch.randint(room + 1, (BATCH,)) for room in (image.shape[1] - height, image.shape[2] - width)
    )
    return torch.stack([image[:, y : y + height, x : x + width] for y, x in zip(tops, lefts, strict=True)])


def redraw(objects: Objects, cutouts: Cutouts) -> Tensor:
    """Frames [B, C, H, W], 0 to 255, with the cutout of the nearest pose in the place of each object."""
    patches, labels = cutouts.draw(2000)
    extent = torch.tensor(cutouts.background.shape[:0:-1])
    found = torch.cat([objects.code[..., :1] * extent[0] / 2, objects.code[..., 1:POSE_SIZE]], -1)
    distances = torch.cdist(_in_cells(found.flatten(0, 1)), _in_cells(pose(patches)))
    nearest = distances.masked_fill(objects.label.view(-1, 1) != labels, torch.inf).argmin(1)
    chosen = patches[nearest.view_as(objects.label)] * (objects.presence >= PRESENT)[..., None, None, None]
    scenes = cutouts.background.expand(len(chosen), -1, -1, -1)
    return 255 * paste(scenes, chosen, (objects.centre + 1) * extent / 2)[0]
