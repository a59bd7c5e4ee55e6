// Tensor-core instructions: ldmatrix, stmatrix, movmatrix, mma.sync and wmma.
//
// PTX leaves the layout of a wmma fragment open. Here it is that of mma.sync, tiled.
// Products are summed as doubles and rounded once, where a GPU may truncate each partial sum.
#include "floats.h"
#include "order.h"

namespace {

enum class Role { A, B, ACCUMULATOR };

// How a matrix lies in the registers of a warp.
struct Fragment {
  Role role;
  Type type;
  u32 rows, columns;

  Fragment(Role role, const Form& form, Type type) : role(role), type(type) {
    const u32 m = form.shape[0], n = form.shape[1], k = form.shape[2];
    rows = role == Role::B ? k : m;
    columns = role == Role::A ? k : n;
  }

  u32 per_register() const { return larger(32 / type.bits, 1); }
  u32 registers() const { return rows * columns / LANES / per_register(); }

  // Calls `visit` with the lane, the register, the shift in it, the row and the column of each
  // element. Registers beyond those that the matrix needs repeat the first ones.
  template <class Visit>
  void for_elements(u32 register_count, Visit visit) const {
    const u32 packed = per_register(), run_length = role == Role::ACCUMULATOR ? 2 : packed;
    for (u32 lane = 0; lane < LANES; ++lane) {
      for (u32 element = 0; element < register_count * packed; ++element) {
        const u32 tile = element % (registers() * packed) / run_length;
        const u32 across = lane / 4, along = lane % 4 * run_length + element % run_length;
        const u32 tile_rows = role == Role::B ? 4 * run_length : 8, tiles_down = rows / tile_rows;
        const u32 row = tile % tiles_down * tile_rows + (role == Role::B ? along : across);
        const u32 column = role == Role::B ? tile / tiles_down * 8 + across
                                           : tile / tiles_down * 4 * run_length + along;
        visit(lane, element / packed, element % packed * type.bits, row, column);
      }
    }
  }
};

using Matrix = double[64][64];

void read_matrix(Matrix& matrix, const Warp& warp, const Operand* operands,
                 const Fragment& fragment) {
  fragment.for_elements(
      fragment.registers(), [&](u32 lane, u32 at, u32 shift, u32 row, u32 column) {
        const u64 bits = warp.get(operands[at], lane) >> shift;
        const Type& type = fragment.type;
        matrix[row][column] =
            type.kind == Type::FLOAT ? decode_float(type, bits) : i64(type.extend(bits));
      });
}

// The elements of a register come lowest first, so each is added to those before it.
void write_element(Warp& warp, Operand result, u32 lane, u32 shift, u64 bits) {
  warp.set(result, lane, (shift ? warp.get(result, lane) : 0) | bits << shift);
}

bool begin_matrix_instruction(Warp& warp, const Instruction& instruction) {
  if (!is_warp_complete(warp, instruction)) return false;
  if (warp.active != ALL_LANES) fail("partial warp", warp, instruction, first_lane(warp.active));
  meet(warp, ALL_LANES);
  return true;
}

void multiply(Warp& warp, const Instruction& instruction) {
  if (!begin_matrix_instruction(warp, instruction)) return;
  const Form& form = *instruction.form;
  // A wmma on halves names only the types of its accumulators.
  const Type half{Type::FLOAT, 16, 1, 5, 10};
  const bool names_inputs = form.type_count == 4;
  const Fragment a(Role::A, form, names_inputs ? form.types[1] : half);
  const Fragment b(Role::B, form, names_inputs ? form.types[2] : half);
  const Fragment c(Role::ACCUMULATOR, form, form.last_type()),
      d(Role::ACCUMULATOR, form, form.type());
  Matrix left, right, sum;
  read_matrix(left, warp, instruction.sources(), a);
  read_matrix(right, warp, instruction.sources() + (names_inputs ? a.registers() : 8), b);
  read_matrix(sum, warp, instruction.operands + instruction.count - c.registers(), c);
  for (u32 row = 0; row < a.rows; ++row)
    for (u32 step = 0; step < a.columns; ++step)
      for (u32 column = 0; column < b.columns; ++column)
        sum[row][column] = fma(left[row][step], right[step][column], sum[row][column]);
  d.for_elements(instruction.results, [&](u32 lane, u32 at, u32 shift, u32 row, u32 column) {
    const double value = sum[row][column];
    const u64 bits = d.type.kind == Type::FLOAT ? encode_float(d.type, value)
                     : form.has("satfinite")    ? clamped_integer(d.type, i64(value))
                                                : i64(value);
    write_element(warp, instruction.operands[at], lane, shift, bits);
  });
}

template <bool STORES>
void move_fragment(Warp& warp, const Instruction& instruction) {
  if (!begin_matrix_instruction(warp, instruction)) return;
  const Form& form = *instruction.form;
  const Fragment fragment(form.has("a")   ? Role::A
                          : form.has("b") ? Role::B
                                          : Role::ACCUMULATOR,
                          form, form.type());
  const Operand *values = instruction.operands + (STORES ? 2 : 0), *address = instruction.sources();
  const u32 count = STORES ? fragment.registers() : instruction.results, size = form.type().bytes();
  const bool by_columns = form.has("col"), has_stride = instruction.count > count + 2;
  const u64 stride = has_stride   ? u32(warp.get(instruction.operands[count + 2], 0))
                     : by_columns ? fragment.rows
                                  : fragment.columns;
  const u64 start = address_in(warp, address, 0, form.space);
  if (start % 16 || stride * size % 16)
    fail("misaligned", warp, instruction, 0, start % 16 ? start : start + stride * size);
  fragment.for_elements(count, [&](u32 lane, u32 at, u32 shift, u32 row, u32 column) {
    const u64 element = start + size * (by_columns ? column * stride + row : row * stride + column);
    if (!STORES)
      return write_element(warp, values[at], lane, shift,
                           load_element(warp, instruction, lane, element, size));
    const u64 bits = warp.get(values[at], lane) >> shift;
    store_bytes(warp, instruction, lane, locate(warp, instruction, lane, element, size, size),
                &bits, size);
  });
  meet(warp, ALL_LANES);
}

// Eight lanes give the addresses of the rows of each 8 x 8 matrix, and all the lanes hold it.
template <bool STORES>
void move_tiles(Warp& warp, const Instruction& instruction) {
  if (!begin_matrix_instruction(warp, instruction)) return;
  const Operand* values = instruction.operands + (STORES ? 2 : 0);
  const u32 count = instruction.count - 2;
  Place rows[LANES];
  for (u32 lane = 0; lane < 8 * count; ++lane)
    rows[lane] =
        locate(warp, instruction, lane,
               address_in(warp, instruction.sources(), lane, instruction.form->space), 16, 16);
  for (u32 at = 0; at < count; ++at) {
    u16 tile[8][8];
    const auto element = [&](u32 lane, u32 half) -> u16& {
      const u32 row = lane / 4, column = lane % 4 * 2 + half;
      return instruction.form->has("trans") ? tile[column][row] : tile[row][column];
    };
    for (u32 lane = 0; STORES && lane < LANES; ++lane)
      for (u32 half = 0; half < 2; ++half)
        element(lane, half) = warp.get(values[at], lane) >> 16 * half;
    for (u32 row = 0; row < 8; ++row) {
      const u32 lane = 8 * at + row;
      if (STORES) store_bytes(warp, instruction, lane, rows[lane], tile[row], 16);
      else check_order(warp, instruction, lane, rows[lane], 16, Effect::READ);
      memcpy(tile[row], rows[lane].data(), 16);
    }
    for (u32 lane = 0; !STORES && lane < LANES; ++lane)
      warp.set(values[at], lane, element(lane, 0) | u32(element(lane, 1)) << 16);
  }
  meet(warp, ALL_LANES);
}

void transpose_tile(Warp& warp, const Instruction& instruction) {
  if (!begin_matrix_instruction(warp, instruction)) return;
  u16 tile[8][8];
  memcpy(tile, warp.low(instruction.operands[1]), sizeof tile);
  for (u32 lane = 0; lane < LANES; ++lane) {
    const u32 row = lane / 4, column = lane % 4 * 2;
    warp.set(instruction.operands[0], lane, tile[column][row] | u32(tile[column + 1][row]) << 16);
  }
}

}  // namespace

#define MATRIX " sync aligned row col f16 bf16 tf32 f32 f64 s8 u8 s32 "
#define FRAGMENTS " m16n16k16 m8n32k16 m32n8k16 m16n16k8 m8n8k4" MATRIX
#define TILES " sync aligned m8n8 x1 x2 x4 trans b16" SHARED_SPACES
#define PRODUCT(name, modifiers) {name, modifiers, multiply, Spread::NEVER, nullptr, true}

const Definition MATRICES[] = {
    PRODUCT("mma",
            " m16n8k4 m16n8k8 m16n8k16 m16n8k32 m16n8k64 m8n8k16 m8n8k32 satfinite rn e4m3 e5m2 s4 "
            "u4" MATRIX),
    // With halves, this shape is four products in another layout.
    PRODUCT("mma", " sync aligned row col rn m8n8k4 f64 "),
    PRODUCT("wmma.mma", " satfinite rn" FRAGMENTS),
    {"wmma.load", " a b c global" SHARED_SPACES FRAGMENTS, move_fragment<false>},
    {"wmma.store.d", " global" SHARED_SPACES FRAGMENTS, move_fragment<true>},
    {"ldmatrix", TILES, move_tiles<false>},
    {"stmatrix", TILES, move_tiles<true>},
    {"movmatrix", " sync aligned m8n8 trans b16 ", transpose_tile},
    {}};
