// Softmax of packed rows of any lengths with no scheduler: the control that shows how much of
// `dataflow`'s gain comes only from reading once.
// Geometry: LANES threads a row, a block of THREADS or a cluster, with VECTORS vectors a thread.
// Bytes: one read and one write. What those registers cannot hold of a row is read twice.
// Waits: the warps of a row for each other, once.
#include "slice.cuh"
#include "team.cuh"

static_assert(LANES >= THREADS, "a row has whole blocks");
constexpr int HELD = LANES * VECTORS * PER_VECTOR;

KERNEL TEAM_BOUNDS rowwise(const Element* x, Element* y, const i64* row_starts) {
  const Team team;
  const i64 start = row_starts[team.row()];
  const int length = row_starts[team.row() + 1] - start;
  const auto stretch_at = [&](int first) {
    return Stretch{start + first, min(HELD, length - first)};
  };
  Slice<LANES, VECTORS, ALIGNED> slice;

  // Backwards, so that the stretch left in registers is a full one.
  Partial held, seen = empty_partial();
  for (int first = (length - 1) / HELD * HELD; first >= 0; first -= HELD) {
    slice.load(x, stretch_at(first));
    held = slice.exponentiate();
    seen = merge(seen, held);
  }
  const Partial row = team.merge_warps(seen);
  slice.store_scaled(y, stretch_at(0), scale_within(held, row));
  for (int first = HELD; first < length; first += HELD) {
    slice.load(x, stretch_at(first));
    slice.exponentiate_from(row.max);
    slice.store_scaled(y, stretch_at(first), __fdividef(1.0f, row.sum));
  }
}
