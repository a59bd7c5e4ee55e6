"""A module in the form that the runtime takes: plain data, which is kept in the build cache."""

from msgspec import Struct

# As in runtime/interface.h.
SHARED_WINDOW, LOCAL_WINDOW, PARAMETER_WINDOW = 1 << 56, 2 << 56, 3 << 56
VARIABLE_SHIFT, MOST_SHARED_VARIABLES = 18, 511
MOST_INSTRUCTIONS = 2**20


class Constant(Struct, frozen=True, array_like=True):
    """A number, to which loading adds the address of a global variable if it names one."""

    value: int
    variable: str | None = None


class GlobalVariable(Struct, array_like=True):
    nbytes: int
    is_constant: bool
    initial: bytes
    # The addresses that it starts with: at which byte, and of what.
    pointers: list[tuple[int, Constant]]


class SharedVariable(Struct, array_like=True):
    name: str
    nbytes: int


class KernelEntry(Struct):
    entry: int
    slots: int
    stack_bytes: int
    # The offset and the size of each.
    parameters: list[tuple[int, int]]
    # Dynamic shared memory comes first, with no size.
    shared: list[SharedVariable]
    directives: dict[str, list[int]]
    # The instructions that it can reach, as ranges.
    code: list[tuple[int, int]]


class Table(Struct):
    opcodes: list[str]
    # Seven 32-bit numbers for each instruction, as `InstructionRow` has them.
    rows: bytes
    operands: bytes
    constants: list[Constant]
    variables: dict[str, GlobalVariable]
    kernels: dict[str, KernelEntry]
    # For each instruction, the number of its line in `lines`.
    line_numbers: list[int]
    lines: list[str]
