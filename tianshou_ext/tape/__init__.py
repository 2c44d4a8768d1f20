"""Records a function of tensors once, and replays it without torch's cost for each call.

`recorder` listens while torch runs the function, and `rules` turn each operation into `steps` of `formulas`.
`passes` fuse those, `program` gives them memory, and `loops`, `codegen` and `compiler` make machine code of
them. `watch` notices when a recording is out of date, and `replay` ties it all together. Nothing here knows
an algorithm.
"""

from tianshou_ext.tape.recorder import changing, is_recording, require_finite_loss
from tianshou_ext.tape.replay import Backend, Tape

__all__ = ["Backend", "Tape", "changing", "is_recording", "require_finite_loss"]
