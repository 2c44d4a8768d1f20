"""Image encoders in plain torch. Each takes a (channels, height, width) and maps pixels [N, C, H, W] in the
range 0 to 255 to features [N, F]."""

from encoders.impala import ImpalaEncoder
from encoders.pixels import ConvEncoder, FrameEncoder, RandomShift

__all__ = ["ConvEncoder", "FrameEncoder", "ImpalaEncoder", "RandomShift"]
