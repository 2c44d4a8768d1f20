"""Hunter's five tiles. A dot lets the floor show through."""

import numpy as np

PALETTE = {
    "s": (214, 196, 140),  # sand
    "d": (196, 176, 120),  # darker sand
    "g": (70, 140, 60),  # zombie
    "r": (200, 40, 40),
    "p": (90, 60, 120),
    "f": (240, 180, 150),  # face
    "b": (40, 90, 200),
    "k": (30, 30, 30),
    "w": (245, 245, 245),
    "n": (120, 75, 40),  # brown
    "o": (130, 130, 135),  # stone
    "m": (85, 85, 90),  # mortar
}

# floor, zombie, player, cow, wall
DRAWING = """
ssssssss ..gggg.. ..nnnn.. ........ ooomoooo
sdssssss ..rggr.. ..kffk.. k.k..... ooomoooo
sssssdss ..gggg.. ..ffff.. wwwnnwww ooomoooo
ssssssss ggppppgg .bbbbbb. kwwnnwnw mmmmmmmm
ssdsssss g.pppp.g .fbbbbf. ffwwwwnn ooooooom
ssssssds ..pppp.. ..bbbb.. ..wwnwww ooooooom
ssssssss ..g..g.. ..k..k.. ..w...w. ooooooom
sssdssss .gg..g.. ..k..k.. ..k...k. mmmmmmmm
"""

_letters = np.array([list(map(list, line.split())) for line in DRAWING.strip().splitlines()]).swapaxes(0, 1)
_letters = np.where(_letters == ".", _letters[0], _letters)
TILES = np.array([PALETTE[letter] for letter in _letters.flat], np.uint8).reshape(5, 8, 8, 3)
