// Row softmax for narrow rows of COLS that do not start on 16-byte boundaries. A block's rows lie
// end to end, so it copies them to shared memory and back in whole vectors, and only the last
// block has elements left over. `tuned` instead moves both ends of every row one by one.
// Geometry: LANES threads a row, at most a warp, and THREADS / LANES rows a block.
// Bytes: one read and one write of the matrix.
// Waits: two block barriers.
#include "element.cuh"
#include "partial.cuh"

constexpr int BLOCK_ROWS = THREADS / LANES;
constexpr int BLOCK_VECTORS = BLOCK_ROWS * COLS / PER_VECTOR;
constexpr int ROUNDS = (BLOCK_VECTORS + THREADS - 1) / THREADS;
constexpr int VALUES = (COLS + LANES - 1) / LANES;

static_assert(WARP % LANES == 0, "a row lies within a warp");
static_assert(BLOCK_ROWS % PER_VECTOR == 0, "every block starts on a 16-byte boundary");

// The whole warp calls this, because of the shuffles. Lanes past the last row touch no memory.
DEVICE void softmax_in_place(Element* row, bool exists) {
  const int lane = threadIdx.x % LANES;
  const auto holds = [&](int i) { return exists && i * LANES + lane < COLS; };
  float values[VALUES];
  float max = minus_infinity();
#pragma unroll
  for (int i = 0; i < VALUES; ++i) {
    values[i] = holds(i) ? to_float(row[i * LANES + lane]) : minus_infinity();
    max = fmaxf(max, values[i]);
  }
  const float shift = shift_for(max_of_lanes<LANES>(max));
  float sum = 0.0f;
#pragma unroll
  for (int i = 0; i < VALUES; ++i) sum += values[i] = exp_shifted(values[i], shift);
  const float scale = __fdividef(1.0f, reduce_lanes<Sum, LANES>(sum));
#pragma unroll
  for (int i = 0; i < VALUES; ++i)
    if (holds(i)) row[i * LANES + lane] = to_element(values[i] * scale);
}

KERNEL __launch_bounds__(THREADS) shared_rows(const Element* x, Element* y, int rows) {
  __shared__ uint4 staged[BLOCK_VECTORS];
  Element* elements = reinterpret_cast<Element*>(staged);
  const int own_rows = min(BLOCK_ROWS, rows - int(blockIdx.x) * BLOCK_ROWS);
  const int count = own_rows * COLS, vectors = count / PER_VECTOR;
  const i64 start = i64(blockIdx.x) * BLOCK_ROWS * COLS;
  const int loose = vectors * PER_VECTOR + threadIdx.x;
  const auto vector_in = [](int round) { return round * THREADS + int(threadIdx.x); };

  // All loads are issued before the first is used.
  uint4 loaded[ROUNDS] = {};
#pragma unroll
  for (int i = 0; i < ROUNDS; ++i)
    if (vector_in(i) < vectors) loaded[i] = load_vector(x + start + PER_VECTOR * vector_in(i));
  if (loose < count) elements[loose] = x[start + loose];
#pragma unroll
  for (int i = 0; i < ROUNDS; ++i)
    if (vector_in(i) < vectors) staged[vector_in(i)] = loaded[i];
  __syncthreads();  // the block's input is in shared memory

  const int row = threadIdx.x / LANES;
  softmax_in_place(elements + row * COLS, row < own_rows);
  __syncthreads();  // the block's output has replaced it

#pragma unroll
  for (int i = 0; i < ROUNDS; ++i)
    if (vector_in(i) < vectors)
      store_vector(y + start + PER_VECTOR * vector_in(i), staged[vector_in(i)]);
  if (loose < count) y[start + loose] = elements[loose];
}
