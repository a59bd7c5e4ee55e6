// The study's tiled softmax on a ready queue. Every worker claims each task by a load and a
// compare-and-swap on a word that all share. That is slow, and is kept: it is the study's design.
// Geometry: a reset kernel, then persistent blocks of THREADS.
// Bytes: two reads and one write of the elements.
// Waits: an idle block for tasks that running blocks will enqueue, never for a block to start.
#include "tile_tasks.cuh"

constexpr u32 NO_TASK = 0xffffffffu;

struct Queue {
  u32* cursors;     // indexed by Cursor
  u32* ready;       // one FIFO, with room for every B and C task
  u32* tiles_done;  // finished A tasks of each row
};

enum Cursor { HEAD, TAIL, NEXT_A, CURSORS };

DEVICE u32 task_code(TaskKind kind, u32 number) { return number * TASK_KINDS + kind; }

KERNEL dag_reset(Queue queue, int rows, int tiles) {
  const int at = blockIdx.x * THREADS + threadIdx.x;
  if (at < CURSORS) queue.cursors[at] = 0;
  if (at < rows + tiles) queue.ready[at] = NO_TASK;
  if (at < rows) queue.tiles_done[at] = 0;
}

DEVICE bool try_advance(u32* cursor, u32 seen) { return atomicCAS(cursor, seen, seen + 1) == seen; }

// Returns NO_TASK once every task has an owner.
DEVICE u32 claim(const Queue& queue, u32 rows, u32 tiles) {
  for (;;) {
    const u32 head = load_relaxed(queue.cursors + HEAD), tail = load_relaxed(queue.cursors + TAIL);
    if (head == rows + tiles) return NO_TASK;
    if (head < tail && try_advance(queue.cursors + HEAD, head)) {
      u32 task;  // its producer has reserved the slot, and is about to fill it
      while ((task = load_acquire(queue.ready + head)) == NO_TASK) {}
      return task;
    }
    const u32 tile = load_relaxed(queue.cursors + NEXT_A);
    if (tile < tiles && try_advance(queue.cursors + NEXT_A, tile)) return task_code(TASK_A, tile);
    __nanosleep(32);
  }
}

DEVICE void enqueue(const Queue& queue, TaskKind kind, u32 first, u32 count) {
  u32* slots = queue.ready + atomicAdd(queue.cursors + TAIL, count);
  for (u32 i = 0; i < count; ++i) store_release(slots + i, task_code(kind, first + i));
}

KERNEL dag(TiledSoftmax work, Queue queue, int rows, int tiles) {
  __shared__ u32 claimed;
  const auto tiles_in = [&](int row) -> u32 {
    return work.first_tile[row + 1] - work.first_tile[row];
  };
  for (;;) {
    // Thread 0 also wrote the results of A and B, so its releases publish them.
    if (threadIdx.x == 0) claimed = claim(queue, rows, tiles);
    __syncthreads();
    const u32 task = claimed;
    if (task == NO_TASK) return;
    const int number = task / TASK_KINDS;
    if (task % TASK_KINDS == TASK_A) {
      reduce_tile(work, number);
      if (threadIdx.x == 0) {
        const int row = work.tiles[number].row;
        if (add_acquire_release(queue.tiles_done + row, 1) + 1 == tiles_in(row))
          enqueue(queue, TASK_B, row, 1);
      }
    } else if (task % TASK_KINDS == TASK_B) {
      merge_row(work, number);
      if (threadIdx.x == 0) enqueue(queue, TASK_C, work.first_tile[number], tiles_in(number));
    } else {
      normalise_tile(work, number);
    }
    __syncthreads();  // every thread has read `claimed`
  }
}
