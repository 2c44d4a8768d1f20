"""Writing code for LLVM. A value is a vector of float32, of any number of lanes.

The order of all arithmetic is written out, and LLVM may not change it. So a result depends on no address.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from llvmlite import ir

Value = Any
BIT, BYTE, INT, LONG, FLOAT = *map(ir.IntType, (1, 8, 32, 64)), ir.FloatType()
ROW = LONG.as_pointer()
LOOP = ir.FunctionType(ROW, [ROW])
STORED = {torch.float32: FLOAT, torch.bool: BYTE, torch.int64: LONG}
LOG_2_HIGH, LOG_2_LOW = 0.693359375, math.log(2) - 0.693359375  # an integer times the first is exact
ROUNDER = 1.5 * 2**23  # to add it and take it away again rounds a float32 to an integer


class _Bfloat16(ir.HalfType):
    def __str__(self) -> str:
        return "bfloat"


class Code(ir.IRBuilder):
    """A function that is being written. It is given a row of integers, and returns where the next begins."""

    def __init__(self, module: ir.Module, name: str) -> None:
        super().__init__(ir.Function(module, LOOP, name).append_basic_block())
        self.row, self.n_read = self.function.args[0], 1  # a row begins with the function's own address

    def read(self, count: int) -> list[Value]:
        """The row's next integers."""
        self.n_read += count
        return [self.load(self.gep(self.row, [LONG(i)])) for i in range(self.n_read - count, self.n_read)]

    def finish(self) -> None:
        self.ret(self.gep(self.row, [LONG(self.n_read)]))

    def repeat(self, count: Value, carried: list[Value] | None = None) -> Iterator[Value]:
        """A loop of at least one round. Its body may replace the `carried` values."""
        carried, before, body = carried or [], self.block, self.append_basic_block()
        self.branch(body)
        self.position_at_end(body)
        index, *variables = (self.phi(value.type) for value in (count, *carried))
        first, carried[:] = [LONG(0), *carried], variables
        yield index
        following, after = self.add(index, LONG(1)), self.append_basic_block()
        for variable, start, then in zip([index, *variables], first, [following, *carried], strict=True):
            variable.add_incoming(start, before)
            variable.add_incoming(then, self.block)
        self.cbranch(self.icmp_signed("<", following, count), body, after)
        self.position_at_end(after)

    # Memory. `step` is the distance between lanes in bytes, or None if they are neighbours.

    def moved(self, pointer: Value, count: Value, stride: Value) -> Value:
        return self.gep(pointer, [self.mul(LONG(count) if isinstance(count, int) else count, stride)])

    def _typed(self, pointer: Value, kind: Any) -> Value:
        return self.bitcast(pointer, kind.as_pointer())

    def get(self, pointer: Value, dtype: torch.dtype, lanes: int, step: Value = None) -> Value:
        kind = ir.VectorType(STORED[dtype], lanes)
        if step is None:
            vector = self.load(self._typed(pointer, kind), align=1)
        else:
            vector = kind(ir.Undefined)
            for lane in range(lanes):
                element = self.load(self._typed(self.moved(pointer, lane, step), kind.element))
                vector = self.insert_element(vector, element, INT(lane))
        return vector if kind.element == FLOAT else self.sitofp(vector, ir.VectorType(FLOAT, lanes))

    def put(self, vector: Value, pointer: Value, dtype: torch.dtype, step: Value = None) -> None:
        kind = ir.VectorType(STORED[dtype], vector.type.count)
        if dtype == torch.bool:
            vector = self.zext(self._truth(vector), kind)
        else:
            vector = self._number(vector) if kind.element == FLOAT else self.fptosi(vector, kind)
        if step is None:
            self.store(vector, self._typed(pointer, kind), align=1)
            return
        for lane in range(kind.count):
            element = self.extract_element(vector, INT(lane))
            self.store(element, self._typed(self.moved(pointer, lane, step), kind.element))

    def pick(self, vector: Value, lanes: Sequence[int], then: Value = None) -> Value:
        """Past its end, `vector` goes on with `then`, or with zeros."""
        positions = ir.VectorType(INT, len(lanes))(list(map(INT, lanes)))
        return self.shuffle_vector(vector, then or vector.type(None), positions)

    # Arithmetic

    def apply(self, operation: str, *operands: Any) -> Value:
        """Operands may be Python's numbers, if one is a vector."""
        like = next(x for x in operands if isinstance(x, ir.Value))
        x, *others = (one if isinstance(one, ir.Value) else _filled(like, one) for one in operands)
        if operation == "where":
            return self.select(self._truth(x), *map(self._number, others))
        x, *others = map(self._number, (x, *others))
        match operation:
            case "add" | "subtract" | "multiply" | "divide":
                return getattr(self, f"f{operation[:3]}")(x, *others)
            case "<" | "<=" | "==":
                return self.fcmp_ordered(operation, x, *others)
            case "maximum" | "minimum":  # which pass NaN on
                wins = self.fcmp_ordered(">" if operation == "maximum" else "<", x, *others)
                return self.select(self.or_(wins, self.fcmp_unordered("uno", x, x)), x, *others)
            case "abs" | "sqrt" | "fmuladd":
                name = f"{'fabs' if operation == 'abs' else operation}.v{x.type.count}f32"
                return self._intrinsic(name, x, *others)
            case "pair":  # both as bfloat16, in the bits of one float32
                half, shift = _filled(x, 2**15, INT), _filled(x, 16, INT)
                low, high = (
                    self.lshr(self.add(self.bitcast(y, half.type), half), shift) for y in (x, *others)
                )
                return self.bitcast(self.or_(low, self.shl(high, shift)), x.type)
            case "fmuladd pairs":
                pairs = (self.bitcast(y, ir.VectorType(_Bfloat16(), 32)) for y in (x, others[0]))
                return self._intrinsic("x86.avx512bf16.dpbf16ps.512", others[1], *pairs)
            case "exp" | "expm1":
                return self._exp(x, minus_one=operation == "expm1")
            case "log":
                return self._log(x)
        raise ValueError(operation)

    def _intrinsic(self, name: str, *operands: Value) -> Value:
        name, kind = f"llvm.{name}", ir.FunctionType(operands[0].type, [x.type for x in operands])
        return self.call(self.module.globals.get(name) or ir.Function(self.module, kind, name), operands)

    def _truth(self, x: Value) -> Value:
        return x if x.type.element == BIT else self.fcmp_unordered("!=", x, _filled(x, 0.0))

    def _number(self, x: Value) -> Value:
        return self.select(x, _filled(x, 1.0), _filled(x, 0.0)) if x.type.element == BIT else x

    def _series(self, x: Value, coefficients: Sequence[float]) -> Value:
        total: Any = coefficients[-1]
        for coefficient in reversed(coefficients[:-1]):
            total = self.apply("fmuladd", total, x, coefficient)
        return total

    def _exp(self, x: Value, minus_one: bool) -> Value:
        """2ⁿ·exp(r) with |r| < 0.35, by Taylor's series. It is 0 below -87.7, and infinite above 88.4."""
        do = self.apply
        x = do("where", do("<", x, -88.0), -88.0, x)
        x = do("where", do("<", 89.0, x), 89.0, x)
        shifted = do("fmuladd", x, 1 / math.log(2), ROUNDER + 127)
        n, bits = do("subtract", shifted, ROUNDER + 127), self.bitcast(shifted, _filled(x, 0, INT).type)
        power = self.bitcast(self.shl(bits, _filled(x, 23, INT)), x.type)
        r = do("fmuladd", n, -LOG_2_LOW, do("fmuladd", n, -LOG_2_HIGH, x))
        series = self._series(r, [1 / math.factorial(k) for k in range(1, 8)])
        whole = do("multiply", power, do("fmuladd", series, r, 1.0))
        if not minus_one:
            return whole
        return do("where", do("==", n, 0.0), do("multiply", series, r), do("subtract", whole, 1.0))

    def _log(self, x: Value) -> Value:
        """n·log 2 + 2·atanh((m − 1)/(m + 1)), for x = 2ⁿ·m with m between √½ and √2."""
        do, shift, root_half = self.apply, _filled(x, 23, INT), _filled(x, 0x3F3504F3, INT)
        bits = self.bitcast(x, shift.type)
        n = self.ashr(self.sub(bits, root_half), shift)
        m = self.bitcast(self.sub(bits, self.shl(n, shift)), x.type)
        s = do("divide", do("subtract", m, 1.0), do("add", m, 1.0))
        series = do("multiply", s, self._series(do("multiply", s, s), [2 / k for k in (1, 3, 5, 7, 9)]))
        finite = do(
            "where", do("<", x, math.inf), do("fmuladd", self.sitofp(n, x.type), math.log(2), series), x
        )
        return do("where", do("<", 0.0, x), finite, do("where", do("==", x, 0.0), -math.inf, math.nan))


def _filled(like: Value, number: float, kind: Any = FLOAT) -> Value:
    return ir.VectorType(kind, like.type.count)([kind(number)] * like.type.count)
