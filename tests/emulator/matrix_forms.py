"""The tensor-core instructions, with the places that PTX gives to their matrices' elements."""

import re

import numpy as np
from exact_floats import FORMATS, decoded, encoded
from inline_ptx import spelled
from integer_forms import clamped
from operand_samples import LANES, bits_in, packed, signed, unpacked
from warp_forms import collective_forms

_MEET = "bar.warp.sync -1;"


def _per_register(name):
    return max(32 // bits_in(name), 1)


def _kinds(name, elements):
    """The kinds of the registers in which a warp holds so many elements."""
    count = _per_register(name)
    kind = f"small {name}x{count}" if name in FORMATS else name if count == 1 else "b32"
    return [kind] * (elements // LANES // count)


def _vector(letter, first, count):
    return "{" + ", ".join(f"{letter}{first + at}" for at in range(count)) + "}"


def _values(name, columns):
    """Return each lane's elements, lowest first."""
    width, count = bits_in(name), _per_register(name)

    def value(bits):
        if name in FORMATS:
            return int(decoded(name, bits))
        return signed(bits, width) if name[0] == "s" else bits

    lanes = zip(*columns, strict=True)
    return np.array(
        [[value(x) for each in own for x in unpacked(each, width, count)] for own in lanes]
    )


def _registers(words, name, values):
    """The opposite of `_values`, for accumulators."""

    def bits(value):
        if name in FORMATS:
            return encoded(name, value)
        return clamped(value, name) if "satfinite" in words else value

    grouped = values.reshape(LANES, -1, _per_register(name)).swapaxes(0, 1).tolist()
    return [[packed(map(bits, each), bits_in(name)) for each in column] for column in grouped]


def _shape_in(opcode):
    return map(int, re.search(r"m(\d+)n(\d+)k(\d+)", opcode).groups())


def _places(role, name, rows, columns):
    """Return the row and the column of each element of each lane."""
    lane, at = np.indices((LANES, rows * columns // LANES))
    group, member, run = lane // 4, lane % 4, _per_register(name)
    if role == "c":
        return group + 8 * (at // 2), 2 * member + at % 2
    register, along = at // run, run * member + at % run
    if role == "b":
        return along + 4 * run * register, group
    return group + 8 * (register % 2), along + 4 * run * (register // 2)


def _mma(opcode):
    (m, n, k), (_, *names) = _shape_in(opcode), opcode.split(".")[-4:]
    shapes = [(m, k), (k, n), (m, n)]
    kinds = [
        _kinds(name, rows * columns) for name, (rows, columns) in zip(names, shapes, strict=True)
    ]
    starts = np.cumsum([0, *map(len, kinds)])

    def oracle(words, *columns):
        a, b, c = matrices = [np.zeros(each, int) for each in shapes]
        for at, (role, matrix) in enumerate(zip("abc", matrices, strict=True)):
            places = _places(role, names[at], *matrix.shape)
            matrix[places] = _values(names[at], columns[starts[at] : starts[at + 1]])
        return _registers(words, names[2], (a @ b + c)[places])

    sources = ", ".join(_vector("s", starts[at], len(kinds[at])) for at in range(3))
    return collective_forms(
        opcode,
        f"{', '.join(kinds[2])} <- {', '.join(kind for each in kinds for kind in each)}",
        oracle,
        f"OP {_vector('d', 0, len(kinds[2]))}, {sources};",
    )


def _wmma(opcode, name, accumulator):
    """The lanes write the matrices to shared memory in order, and read the result from there."""
    (m, n, k), (*layouts, shape) = _shape_in(opcode), opcode.split(".")[4:7]
    names, shapes, layouts = (
        [name, name, accumulator],
        [(m, k), (k, n), (m, n)],
        [*layouts, layouts[1]],
    )
    kinds = [
        _kinds(name, rows * columns) for name, (rows, columns) in zip(names, shapes, strict=True)
    ]
    starts = np.cumsum([0, *map(len, kinds)])
    orders = ["C" if each == "row" else "F" for each in layouts]

    def oracle(words, *columns):
        a, b, c = (
            _values(names[at], columns[starts[at] : starts[at + 1]])
            .ravel()
            .reshape(shapes[at], order=orders[at])
            for at in range(3)
        )
        return _registers(words, accumulator, (a @ b + c).ravel(orders[2]))

    code, fragments = [_MEET], []
    for at, role in enumerate("abc"):
        size, own = 8 if names[at] == "f64" else 4, len(kinds[at])
        # A fragment of halves always has eight registers.
        count = 8 if names[at] == "f16" and role != "c" else own
        fragments.append(_vector(role, 0, count))
        ending = f"sync.aligned.{layouts[at]}.{shape}.shared.{names[at]}"
        words = [f"b{8 * size} [word+{1024 * at + size * each}]" for each in range(own)]
        code += [
            f".reg .{'f64' if size == 8 else 'b32'} {role}<{count}>;",
            f"mad.lo.u32 word, lane, {size * own}, shared;",
            *(f"st.shared.{word}, s{starts[at] + each};" for each, word in enumerate(words)),
            f"{_MEET} wmma.load.{role}.{ending} {fragments[at]}, [shared+{1024 * at}];",
        ]
    code += [
        f"OP {fragments[2]}, {', '.join(fragments)};",
        f"wmma.store.d.{ending} [shared+2048], {fragments[2]}; {_MEET}",
        *(f"ld.shared.{word.replace(' ', f' d{each}, ')};" for each, word in enumerate(words)),
    ]
    return collective_forms(
        opcode,
        f"{', '.join(kinds[2])} <- {', '.join(kind for each in kinds for kind in each)}",
        oracle,
        " ".join(code),
    )


def _tile(column):
    """Return the 8 x 8 matrix that one register of a warp holds."""
    return np.array([unpacked(each, 16, 2) for each in column]).reshape(8, 8)


def _column(words, tile):
    return [
        packed(each, 16) for each in (tile.T if "trans" in words else tile).reshape(-1, 2).tolist()
    ]


def _loaded(words, *columns):
    """Each lane has written the row whose address it gives."""
    rows = np.hstack([_tile(each).reshape(LANES, 2) for each in columns])
    return [_column(words, tile) for tile in rows.reshape(4, 8, 8)[: int(words[4][1])]]


def _stored(words, *columns):
    """Each lane reads the row whose address it gave, and unused rows stay zero."""
    rows = np.zeros((LANES, 4), int)
    for at, column in enumerate(columns):
        rows[8 * at : 8 * at + 8] = np.reshape(_column(words, _tile(column)), (8, 4))
    return rows.T.tolist()


def _tile_moves(count):
    # The rows lie in no order in memory.
    start = f"{_MEET} xor.b32 word, lane, 13; mad.lo.u32 word, word, 48, shared;"
    ending, some = f".sync.aligned.m8n8.x{count}{{,.trans}}.shared.b16", ", ".join(["b32"] * count)
    row = "b32, b32, b32, b32"
    yield from collective_forms(
        "ldmatrix" + ending,
        f"{some} <- {row}",
        _loaded,
        f"{start} st.shared.v4.b32 [word], {_vector('s', 0, 4)}; {_MEET}"
        f"OP {_vector('d', 0, count)}, [word];",
    )
    yield from collective_forms(
        "stmatrix" + ending,
        f"{row} <- {some}",
        _stored,
        f"{start} st.shared.v4.b32 [word], {{0, 0, 0, 0}}; {_MEET}"
        f"OP [word], {_vector('s', 0, count)}; {_MEET}"
        f"ld.shared.v4.b32 {_vector('d', 0, 4)}, [word];",
    )


_MMA = [
    "m16n8k{8,16}.row.col.{f16.f16.f16.f16,f32.f16.f16.f32,f32.bf16.bf16.f32}",
    "m16n8k{4,8}.row.col.f32.tf32.tf32.f32",
    "m16n8k{16,32}.row.col.f32.{e4m3,e5m2}.{e4m3,e5m2}.f32",
    "{m8n8k4,m16n8k4,m16n8k8,m16n8k16}.row.col{,.rn}.f64.f64.f64.f64",
    "{m8n8k16,m16n8k16,m16n8k32}.row.col{,.satfinite}.s32.{s8.s8,u8.s8,s8.u8}.s32",
    "{m8n8k32,m16n8k32,m16n8k64}.row.col{,.satfinite}.s32.{s4.u4,u4.s4}.s32",
]
_WMMA = [
    ("{row.col,col.row}.{m16n16k16,m8n32k16,m32n8k16}.f32.f32", "f16", "f32"),
    ("{row.row,col.col}.m16n16k16.f16.f16", "f16", "f16"),
    ("row.col.{m16n16k16,m8n32k16,m32n8k16}.f32.bf16.bf16.f32", "bf16", "f32"),
    ("{row.col,col.row}.m16n16k8.f32.tf32.tf32.f32", "tf32", "f32"),
    ("{row.col,col.row}.m8n8k4{,.rn}.f64.f64.f64.f64", "f64", "f64"),
    ("row.col.{m16n16k16,m8n32k16,m32n8k16}.s32.s8.s8.s32", "s8", "s32"),
    ("col.row.m16n16k16.s32.u8.u8.s32{,.satfinite}", "u8", "s32"),
]


def _matrix_forms():
    for pattern in _MMA:
        for opcode in spelled(f"mma.sync.aligned.{pattern}"):
            yield from _mma(opcode)
    for pattern, *names in _WMMA:
        for opcode in spelled(f"wmma.mma.sync.aligned.{pattern}"):
            yield from _wmma(opcode, *names)
    for count in (1, 2, 4):
        yield from _tile_moves(count)
    yield from collective_forms(
        "movmatrix.sync.aligned.m8n8.trans.b16",
        "b32 <- b32",
        lambda words, column: [_column(words, _tile(column))],
    )


MATRIX_FORMS = list(_matrix_forms())
