"""The matrix product behind every layer, forwards and backwards.

A row of an operand may begin anywhere in a flat array. The overlapping windows of a convolution
are therefore rows as they lie, where BLAS would need them copied out and their gradients added
back. The innermost tile is written on LLVM's vector types, which compile for any CPU, because
the vectoriser will not keep a tile in registers by itself.
"""

from __future__ import annotations

from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from fastfeat.cnn.network import Array
from fastfeat.kernels.jit import jit_inner

# (data, index, stride): row i begins at data[index[i] * stride].
Rows = tuple[Array, Array, int]

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
_LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
_TILE_ROWS = 6
_TILE_VECTORS = 4 if "+avx512f" in _FEATURES or "+neon" in _FEATURES else 2  # 32 or 16 registers


def _tile(n_vectors: int) -> Any:
    """Return a function that adds up the tile of `matmul` with its corner at (row, column)."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        *operands, sizes = arguments
        a_step, n_rows, n_columns, depth, row, column = cgutils.unpack_tuple(builder, sizes)
        integer, vector = row.type, ir.VectorType(ir.FloatType(), _LANES)
        lanes = ir.VectorType(ir.IntType(32), _LANES)
        zero = vector(None)

        def start(operand: int, i: Any) -> Any:
            data, index, stride = cgutils.unpack_tuple(builder, operands[operand])
            data_type, index_type, _ = signature.args[operand]
            data = context.make_array(data_type)(context, builder, data).data
            index = context.make_array(index_type)(context, builder, index).data
            return builder.gep(data, [builder.mul(builder.load(builder.gep(index, [i])), stride)])

        def vector_at(row_start: Any, j: int) -> Any:
            pointer = builder.gep(row_start, [builder.add(column, integer(j * _LANES))])
            return builder.bitcast(pointer, vector.as_pointer())

        def splat(value: Any) -> Any:
            empty = ir.VectorType(value.type, _LANES)(None)
            single = builder.insert_element(empty, value, lanes.element(0))
            return builder.shuffle_vector(single, empty, lanes(None))

        # Rows past the end repeat the first, and like surplus columns they add zero to c.
        rows = [builder.add(row, integer(i)) for i in range(_TILE_ROWS)]
        inside = [builder.icmp_signed("<", i, n_rows) for i in rows]
        rows = [builder.select(ok, i, row) for ok, i in zip(inside, rows, strict=True)]
        a_rows = [start(0, i) for i in rows]
        cells = product(range(_TILE_ROWS), range(n_vectors))
        sums = {cell: cgutils.alloca_once_value(builder, zero) for cell in cells}

        with cgutils.for_range(builder, depth) as loop:
            b_row, a_column = start(1, loop.index), builder.mul(loop.index, a_step)
            b = [builder.load(vector_at(b_row, j), align=4) for j in range(n_vectors)]
            a = [splat(builder.load(builder.gep(a_row, [a_column]))) for a_row in a_rows]
            for (i, j), total in sums.items():
                term = builder.fmul(a[i], b[j], flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)

        n_left = splat(builder.trunc(builder.sub(n_columns, column), lanes.element))
        c_rows = [start(2, i) for i in rows]
        for (i, j), total in sums.items():
            wanted = builder.icmp_signed("<", lanes([*range(j * _LANES, (j + 1) * _LANES)]), n_left)
            addend = builder.select(wanted, builder.load(total), zero)
            addend = builder.select(inside[i], addend, zero)
            c = vector_at(c_rows[i], j)
            builder.store(builder.fadd(builder.load(c, align=4), addend), c, align=4)
        return context.get_dummy_value()

    @intrinsic
    def tile(_: Any, a: Any, b: Any, c: Any, sizes: Any) -> Any:
        return types.void(a, b, c, types.UniTuple(types.int64, 6)), emit

    return tile


_wide_tile, _narrow_tile = _tile(_TILE_VECTORS), _tile(1)


@jit_inner
def matmul(a: Rows, a_step: int, b: Rows, c: Rows, n_rows: int, n_columns: int, depth: int) -> None:
    """c[i, j] += sum over k of a[i, k * a_step] * b[k, j]. Rows of c may overlap.

    Whole vectors are read and written, so b and c need `network.SLACK` after their last row.
    """
    column = 0
    while column < n_columns:
        wide = n_columns - column > (_TILE_VECTORS - 1) * _LANES
        for row in range(0, n_rows, _TILE_ROWS):
            sizes = (a_step, n_rows, n_columns, depth, row, column)
            if wide:
                _wide_tile(a, b, c, sizes)
            else:
                _narrow_tile(a, b, c, sizes)
        column += _LANES * (_TILE_VECTORS if wide else 1)
