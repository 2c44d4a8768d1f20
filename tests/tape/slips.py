"""Slips that the tape's tests must catch. `make mutations` plants them."""

from functools import partial

from tests.mutations import Slip

in_loops = partial(Slip, folder="tianshou_ext/tape")
in_watch = partial(in_loops, test="tape/test_tape.py")

SLIPS = [
    in_loops("leaves out the last columns", "rest // last, last))", "rest // last * (size < 16), last))"),
    in_loops("adds only half of a vector's lanes", "range(half, 2 * half))", "range(half))"),
    in_loops("cuts exp's series short", "for k in range(1, 8)", "for k in range(1, 6)"),
    in_loops("forgets LayerNorm's variance in the gradient", " - normed * (inner * normed).mean(axes)", ""),
    in_loops("corrects only Adam's first moment", "sqrt(square) * unbias", "sqrt(square)"),
    in_loops("fuses a result that is read again", "n_uses == 2", "True"),
    in_loops("fuses across a change of what is read", "last_write.get(read, -1) < then", "True"),
    in_loops("keeps the copy of a factor that changed", "if key[0] not in written", "if written"),
    in_loops("leaves out the last square", "code.add(length, LONG(side - 1))", "length"),
    in_loops("frees memory at its first use", "last_use.get(block) == time", "block.is_temporary and time"),
    in_watch("misses a longer list", "list(map(len, self._sized)) == self._sizes", "True"),
    in_watch("misses a weight that moved", "*map(Tensor.data_ptr, self.tensors), ", ""),
    in_watch("trusts a recording unchecked", "all(map(_is_close, actual, expected))", "True"),
]
