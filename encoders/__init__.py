"""Encoders and object discovery in plain torch.

An image encoder is made for a (channels, height, width), and maps pixels [N, C, H, W] in the range 0 to 255
to features [N, F]. A trunk keeps the layout: it gives a map [N, F, rows, columns].
"""

from encoders.centres import CentreDetector
from encoders.detection import Detector, NoObjectsError, Objects, Oracle
from encoders.discovery import discover
from encoders.impala import ImpalaEncoder, ImpalaTrunk
from encoders.keypoints import KeypointEncoder
from encoders.lights import LitSprites
from encoders.ocarl import CategoryAwareEncoder, OCARLEncoder, RelationalHead
from encoders.pixels import ConvEncoder, FrameEncoder, RandomShift
from encoders.smorl import GoalAttention, QueryAttention, SMORLEncoder
from encoders.sprite_fitting import fit_sprites
from encoders.sprites import SpriteModel
from encoders.tiles import TileTrunk

__all__ = [
    "CategoryAwareEncoder",
    "CentreDetector",
    "ConvEncoder",
    "Detector",
    "FrameEncoder",
    "GoalAttention",
    "ImpalaEncoder",
    "ImpalaTrunk",
    "KeypointEncoder",
    "LitSprites",
    "NoObjectsError",
    "OCARLEncoder",
    "Objects",
    "Oracle",
    "QueryAttention",
    "RandomShift",
    "RelationalHead",
    "SMORLEncoder",
    "SpriteModel",
    "TileTrunk",
    "discover",
    "fit_sprites",
]
