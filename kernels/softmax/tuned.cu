// Row softmax built for one width, COLS, with each row held in registers.
// Geometry: LANES threads a row, VECTORS 16-byte vectors a thread. Rows of up to a warp share a
// block of THREADS; a wider row has a block, or a cluster of blocks, to itself.
// Bytes: one read and one write of the matrix.
// Waits: the warps of a row for each other, once. The hardware keeps a cluster resident together.
#include "slice.cuh"
#include "team.cuh"

static_assert(LANES * VECTORS >= COLS / PER_VECTOR, "the threads hold the whole row");

KERNEL TEAM_BOUNDS tuned(const Element* x, Element* y, int rows) {
  const Team team;
  const int row = team.row();
  // Lanes past the last row repeat it, because the shuffles need the whole warp.
  const Stretch stretch{i64(min(row, rows - 1)) * COLS, COLS};
  Slice<LANES, VECTORS, COLS % PER_VECTOR == 0> slice;
  slice.load(x, stretch);
  const Partial mine = slice.exponentiate();
  const float scale =
      LANES <= WARP ? __fdividef(1.0f, mine.sum) : scale_within(mine, team.merge_warps(mine));
  if (row < rows) slice.store_scaled(y, stretch, scale);
}
