// Attention of one new token over the cache, with a running softmax.
// Geometry: a task is TASK_HEADS query heads of one KV head, over one of SPLITS runs of positions.
// With several splits, each task leaves a partial, and a further task for each head merges them.
// Bytes: each task reads its keys and values once. Waits: for q, and for the block's own workers.
#pragma once
#include "activations.cuh"
#include "arithmetic.cuh"
#include "block.cuh"
#include "reader.cuh"

constexpr int ATTENTION_TASKS = HEADS / TASK_HEADS * SPLITS;
// A position's key, and likewise its value, lies in this many neighbouring lanes.
constexpr int ENTRY_LANES = HEAD_WIDTH / VECTOR;
// A partial holds a head's weighted values, the largest score, the sum of weights, and padding.
constexpr int PARTIAL_FLOATS = HEAD_WIDTH + 4, PARTIAL_QUADS = PARTIAL_FLOATS / 4;
// It stands for the largest of no scores. Minus infinity would make a NaN when subtracted.
constexpr float NO_SCORE = -1e30f;

// The scratch space holds the queries, the new key and value as bf16, and each head's partials.
// Those are one for each warp, and one for the new entry.
constexpr int NEW_ENTRIES_AT = TASK_HEADS * HEAD_QUADS, PARTIALS_AT = NEW_ENTRIES_AT + HEAD_QUADS;
constexpr int HEAD_PARTIALS_QUADS = (WARPS + 1) * PARTIAL_QUADS;
constexpr int MERGE_BYTES = sizeof(float4) * SPLITS * PARTIAL_QUADS;

// Rounds of keys and of values take turns, and a thread has the same positions in both.
using CacheTiles = Tiling<VECTOR * WARP * MOST_VECTORS_A_LANE, 2>;

constexpr int MOST_CACHE_ROUNDS =
    2 * ceil_div(ceil_div(CAPACITY, SPLITS) * ENTRY_LANES, CacheTiles::ROUND_VECTORS);
// The sums of several heads leave fewer registers for rounds, above all in a crowded SM.
constexpr bool IS_CROWDED = RESIDENT_BLOCKS * THREADS > 256;
constexpr int MOST_HELD_CACHE_ROUNDS =
    IS_CROWDED && STAGES ? 1 : TASK_HEADS > (IS_CROWDED ? 1 : 2) ? 2 : MOST_ROUNDS_IN_REGISTERS;
using CacheReader = Reader<CacheTiles, MOST_CACHE_ROUNDS, true, MOST_HELD_CACHE_ROUNDS>;

struct AttentionTask {
  static constexpr bool USES_RING = CacheReader::USES_RING;
  static constexpr int SCRATCH_BYTES =
      sizeof(float4) * (PARTIALS_AT + TASK_HEADS * HEAD_PARTIALS_QUADS);
  int first_head, kv_head, split;
  Stream<CacheTiles> stream;

  // The splits share the entries that are in the cache. A fused task brings the newest one itself.
  DEVICE AttentionTask(const Step& step, int layer, int position, bool is_fused, u32 number)
      : first_head(number / SPLITS * TASK_HEADS), kv_head(first_head / (HEADS / KV_HEADS)),
        split(number % SPLITS) {
    const u32 positions = is_fused ? position : position + 1;
    const int first = positions * split / SPLITS, end = positions * (split + 1) / SPLITS;
    const i64 offset = cache_offset(layer, kv_head, first);
    stream = {step.keys + offset, step.values + offset, (end - first) * ENTRY_LANES};
  }
};

// The first lanes of a warp each hold eight columns of `total`.
DEVICE void store_partial(float4* partial, Octet total, float largest, float sum) {
  const int lane = lane_in_warp();
  if (lane < ENTRY_LANES) partial[2 * lane] = total.low, partial[2 * lane + 1] = total.high;
  if (lane == 0) partial[HEAD_QUADS] = {largest, sum, 0, 0};
}

// The softmax of one head over the positions that this thread has seen, for eight of its columns.
class RunningSoftmax {
 public:
  // Scores are in units of log2. `is_there(i)` says whether the round has that position.
  template <int COUNT, class IsThere>
  DEVICE void weigh(const uint4 (&keys)[COUNT], Octet query, IsThere is_there) {
    const float before = largest;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      const float score = sum_of_lanes<1, ENTRY_LANES>(dot(keys[i], query));
      weights[i] = is_there(i) ? score : minus_infinity();
      largest = fmaxf(largest, weights[i]);
    }
    rescale(before);
#pragma unroll
    for (int i = 0; i < COUNT; ++i) sum += weights[i] = fast_exp2(weights[i] - largest);
    compute_now(sum);
  }

  template <int COUNT>
  DEVICE void add(const uint4 (&values)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      const Octet value = widened(values[i]);
      const float4 weight{weights[i], weights[i], weights[i], weights[i]};
      total = {multiply_add(value.low, weight, total.low),
               multiply_add(value.high, weight, total.high)};
    }
  }

  // Merges the warp's positions into one partial.
  DEVICE void store_for_warp(float4* partial) {
    const float before = largest;
#pragma unroll
    for (int bit = ENTRY_LANES; bit < WARP; bit *= 2)
      largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, bit));
    rescale(before);
    store_partial(partial, {over_warp(total.low), over_warp(total.high)}, largest, over_warp(sum));
  }

 private:
  static DEVICE float over_warp(float value) { return sum_of_lanes<ENTRY_LANES, WARP>(value); }
  static DEVICE float4 over_warp(float4 four) {
    return {over_warp(four.x), over_warp(four.y), over_warp(four.z), over_warp(four.w)};
  }

  DEVICE void rescale(float largest_before) {
    const float factor = fast_exp2(largest_before - largest);
    sum *= factor;
    total = {total.low * factor, total.high * factor};
  }

  float largest = NO_SCORE, sum = 0, weights[MOST_VECTORS_A_LANE];
  Octet total{};
};

struct MergedColumn {
  float largest, sum, total;

  DEVICE float attended() const { return __fdividef(total, sum); }
};

// One column of COUNT partials that lie in a row in shared memory.
template <int COUNT>
DEVICE MergedColumn merge_partials(const float4* quads, int column) {
  const float* partials = reinterpret_cast<const float*>(quads);
  MergedColumn merged{NO_SCORE, 0, 0};
#pragma unroll
  for (int i = 0; i < COUNT; ++i)
    merged.largest = fmaxf(merged.largest, partials[i * PARTIAL_FLOATS + HEAD_WIDTH]);
#pragma unroll
  for (int i = 0; i < COUNT; ++i) {
    const float* partial = partials + i * PARTIAL_FLOATS;
    const float factor = fast_exp2(partial[HEAD_WIDTH] - merged.largest);
    merged.sum = fmaf(partial[HEAD_WIDTH + 1], factor, merged.sum);
    merged.total = fmaf(partial[column], factor, merged.total);
  }
  return merged;
}

// Brings a task's queries into shared memory. If IS_FUSED, they come straight from the projection,
// with the new key and value. Those are then normalised, rotated and put in the cache here.
template <bool IS_FUSED>
class NewHeads {
 public:
  DEVICE NewHeads(const Step& step, int layer, int position, const AttentionTask& task)
      : step(step), task(task), entry(cache_offset(layer, task.kv_head, position)) {
    if (IS_FUSED) rotation = Rotation(step, position);
    if (IS_FUSED && HAS_QK_NORM)
      gains = load_quad((is_query() ? step.q_norm : step.k_norm) + layer * HEAD_WIDTH, quad());
  }

  DEVICE void read(const Activations& projected) {
    const int head = is_query() ? task.first_head + slot()
                                : HEADS + (slot() - TASK_HEADS) * KV_HEADS + task.kv_head;
    projected.read(loaded, [&](int) { return slot() < COUNT ? head * HEAD_QUADS + quad() : -1; });
  }

  DEVICE void prepare(float4* scratch) const {
    if (threadIdx.x / WARP * WARP >= COUNT * HEAD_QUADS) return;
    float4 four = loaded[0];
    if (IS_FUSED) four = rotation.of(HAS_QK_NORM ? normalise_head(four, widened(gains)) : four);
    constexpr float SCORE_SCALE = LOG2_E * (HEAD_WIDTH == 64 ? 0.125f : 0.08838834764831845f);
    if (is_query()) scratch[threadIdx.x] = four * SCORE_SCALE;
    else if (slot() < COUNT) append(rounded(is_key() ? four : loaded[0]), scratch);
  }

 private:
  static constexpr int COUNT = TASK_HEADS + (IS_FUSED ? 2 : 0);
  static_assert(COUNT * HEAD_QUADS <= THREADS && (HEAD_WIDTH == 64 || HEAD_WIDTH == 128));
  static DEVICE int slot() { return threadIdx.x / HEAD_QUADS; }
  static DEVICE int quad() { return threadIdx.x % HEAD_QUADS; }
  static DEVICE bool is_query() { return slot() < TASK_HEADS; }
  static DEVICE bool is_key() { return slot() == TASK_HEADS; }

  DEVICE void append(uint2 pairs, float4* scratch) const {
    reinterpret_cast<uint2*>(scratch + NEW_ENTRIES_AT)[threadIdx.x - NEW_ENTRIES_AT] = pairs;
    // No task reads this entry from the cache during the step, so one task writes it, at any time.
    if (task.split == 0 && task.first_head % (HEADS / KV_HEADS) == 0)
      reinterpret_cast<uint2*>((is_key() ? step.keys : step.values) + entry)[quad()] = pairs;
  }

  const Step& step;
  const AttentionTask& task;
  const i64 entry;
  Rotation rotation{};
  uint2 gains{};
  float4 loaded[1];
};

DEVICE Octet own_part_of_query(const float4* scratch, int slot) {
  const float4* query = scratch + slot * HEAD_QUADS + threadIdx.x % ENTRY_LANES * 2;
  return {query[0], query[1]};
}

// The new entry makes a partial of its own, which counts only in the first split. Every warp scores
// it, so that no branch keeps ptxas from doing that while the warp's other shuffles are under way.
class NewEntry {
 public:
  DEVICE NewEntry(const float4* scratch, const AttentionTask& task) {
    const uint4* own =
        reinterpret_cast<const uint4*>(scratch + NEW_ENTRIES_AT) + threadIdx.x % ENTRY_LANES;
    const Octet query = own_part_of_query(scratch, threadIdx.x / WARP % TASK_HEADS);
    score = sum_of_lanes<1, ENTRY_LANES>(dot(own[0], query));
    if (task.split > 0) score = minus_infinity();
    value = own[ENTRY_LANES];
  }

  DEVICE void store(float4* partials) const {
    const int slot = threadIdx.x / WARP;
    if (slot >= TASK_HEADS) return;
    float4* partial = partials + slot * HEAD_PARTIALS_QUADS + WARPS * PARTIAL_QUADS;
    store_partial(partial, widened(value), score, 1);
  }

 private:
  float score;
  uint4 value;
};

struct AttentionVectors {
  Activations projected, partials, attended;
};

// Publishes the task's heads: as they are if it has all positions, and otherwise as partials.
template <int COUNT>
DEVICE void write_heads(const AttentionTask& task, const float4* partials,
                        const AttentionVectors& vectors) {
#pragma unroll 1
  for (u32 at = threadIdx.x; at < TASK_HEADS * HEAD_WIDTH; at += THREADS) {
    const int slot = at / HEAD_WIDTH, column = at % HEAD_WIDTH, head = task.first_head + slot;
    const auto merged = merge_partials<COUNT>(partials + slot * HEAD_PARTIALS_QUADS, column);
    if (SPLITS == 1) {
      vectors.attended.write(head * HEAD_WIDTH + column, merged.attended());
    } else {
      const int first = (head * SPLITS + task.split) * PARTIAL_FLOATS;
      vectors.partials.write(first + column, merged.total);
      // The padding is written too, since a reader waits for every word.
      if (HEAD_WIDTH + column < PARTIAL_FLOATS)
        vectors.partials.write(first + HEAD_WIDTH + column, column ? merged.sum : merged.largest);
    }
  }
}

template <bool IS_FUSED>
DEVICE void attend_in_task(Worker& worker, const Step& step, int layer, int position, int number,
                           const AttentionVectors& vectors) {
  TaskTimer timer(step, worker.operation, number);
  const AttentionTask task(step, layer, position, IS_FUSED, number);
  NewHeads<IS_FUSED> new_heads(step, layer, position, task);
  CacheReader reader(worker.ring, task.stream);
  before_reading_input();
  new_heads.read(vectors.projected);
  reader.start();
  new_heads.prepare(worker.scratch);
  worker.sync();  // the new heads are in shared memory
  timer.end_wait();

  RunningSoftmax heads[TASK_HEADS];
  const auto weigh = [&](const auto& keys, auto is_there) {
#pragma unroll
    for (int head = 0; head < TASK_HEADS; ++head)
      heads[head].weigh(keys, own_part_of_query(worker.scratch, head), is_there);
  };
  const auto add = [&](const auto& values) {
#pragma unroll
    for (int head = 0; head < TASK_HEADS; ++head) heads[head].add(values);
  };

  constexpr int PERIOD = larger(CacheReader::PERIOD, 2);
  const auto take_period = [&](int first) {
#pragma unroll
    for (int turn = 0; turn < PERIOD; turn += 2) {
      const int round = first + turn;
      if (round >= MOST_CACHE_ROUNDS || round >= task.stream.rounds()) break;
      const auto is_there = [&](int i) { return task.stream.holds(round, i); };
      reader.take(round, turn, [&](const auto& keys) { weigh(keys, is_there); });
      reader.take(round + 1, turn + 1, add);
    }
  };
  // Without a loop, a short task has no code to request rounds that it cannot have.
  if constexpr (MOST_CACHE_ROUNDS <= 2 * PERIOD) {
    take_period(0);
    take_period(PERIOD);
  } else {
#pragma unroll 1
    for (int first = 0; first < task.stream.rounds(); first += PERIOD) take_period(first);
  }

  float4* partials = worker.scratch + PARTIALS_AT;
  const auto store_partials = [&] {
    float4* of_warp = partials + threadIdx.x / WARP * PARTIAL_QUADS;
#pragma unroll
    for (int head = 0; head < TASK_HEADS; ++head)
      heads[head].store_for_warp(of_warp + head * HEAD_PARTIALS_QUADS);
  };
  if constexpr (IS_FUSED) {
    const NewEntry new_entry(worker.scratch, task);
    store_partials();
    new_entry.store(partials);
  } else {
    store_partials();
  }
  worker.sync();  // the warps' partials are in shared memory
  timer.end();
  write_heads<WARPS + IS_FUSED>(task, partials, vectors);
  if (PERSISTENT) worker.sync();  // the next task may use the scratch space
}

// Calls `work(number)` for this block's tasks. An ordinary kernel has a block for each task.
template <int TASKS, class Work>
DEVICE void each_task(Work work) {
#pragma unroll 1
  for (int number = blockIdx.x; !PERSISTENT || number < TASKS; number += BLOCKS) {
    work(number);
    if (!PERSISTENT || TASKS <= BLOCKS) break;
  }
}

// Unless IS_FUSED, the queries have been rotated, and the new key and value are in the cache.
template <bool IS_FUSED, class Role>
DEVICE void attend(Role& role, const Step& step, int layer, int position,
                   const AttentionVectors& vectors) {
  each_task<ATTENTION_TASKS>([&](int number) {
    if constexpr (Role::WORKS) {
      attend_in_task<IS_FUSED>(role, step, layer, position, number, vectors);
    } else {
      if (PERSISTENT && HAS_QK_NORM) {
        prefetch_to_l2(step.q_norm + layer * HEAD_WIDTH, HEAD_WIDTH * sizeof(bf16));
        prefetch_to_l2(step.k_norm + layer * HEAD_WIDTH, HEAD_WIDTH * sizeof(bf16));
      }
      role.ring.feed(AttentionTask(step, layer, position, IS_FUSED, number).stream);
    }
  });
  ++role.operation;
}

DEVICE void merge_splits(Worker& worker, const Step& step, const AttentionVectors& vectors) {
  constexpr int QUADS = SPLITS * PARTIAL_QUADS, COUNT = ceil_div(QUADS, THREADS);
  each_task<HEADS>([&](int head) {
    TaskTimer timer(step, worker.operation, head);
    const auto own = [](int i) -> int { return i * THREADS + threadIdx.x; };
    float4 quads[COUNT];
    wait_for_prerequisite();
    vectors.partials.read(quads,
                          [&](int i) { return own(i) < QUADS ? head * QUADS + own(i) : -1; });
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
      if (own(i) < QUADS) worker.scratch[own(i)] = quads[i];
    worker.sync();  // the head's partials are in shared memory
    timer.end_wait();
    if (threadIdx.x < HEAD_WIDTH) {
      const float attended = merge_partials<SPLITS>(worker.scratch, threadIdx.x).attended();
      timer.end();
      vectors.attended.write(head * HEAD_WIDTH + threadIdx.x, attended);
    }
    if (PERSISTENT) worker.sync();  // the next task may use the scratch space
  });
  ++worker.operation;
}

DEVICE void merge_splits(Feeder&, const Step&, const AttentionVectors&) {}
