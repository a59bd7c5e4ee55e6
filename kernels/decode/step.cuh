// The sizes and the buffers of one decode step. The plan defines the model's sizes (LAYERS, HIDDEN,
// HEADS, KV_HEADS, HEAD_WIDTH, MLP, VOCABULARY, CAPACITY) and the configuration.
#pragma once
#include "trace.cuh"

using bf16 = unsigned short;

constexpr int WARPS = THREADS / WARP;
constexpr int Q_WIDTH = HEADS * HEAD_WIDTH;
constexpr int QKV_WIDTH = Q_WIDTH + 2 * KV_HEADS * HEAD_WIDTH;
// This many bf16 values make one 16-byte vector.
constexpr int VECTOR = 8;
constexpr float LOG2_E = 1.4426950408889634f;

// Every kernel gets this by value. `step_argument` in kernel_arguments.py has the same order.
struct Step {
  // Each holds its weights of all layers, end to end. Matrices are row-major [out, in].
  const bf16 *embedding, *attention_norm, *qkv, *q_norm, *k_norm, *output, *mlp_norm, *gate, *up,
      *down, *final_norm, *head;
  const float *cosines, *sines;
  const int *token, *position;
  bf16 *keys, *values;
  float* logits;
  int* next_token;
  // The activations, in the order in which a layer writes them. All layers use the same ones.
  float *projected, *partials, *attended, *after_attention, *activated, *after_mlp, *after_layers;
  u64* candidates;
  // Only the megakernel has these two: its count of launches, and whether a wait ever gave up.
  u32 *launches, *gave_up;
  Stamp* stamps;

  DEVICE const bf16* embedded() const { return embedding + i64(*token) * HIDDEN; }
};

DEVICE constexpr int ceil_div(int count, int size) { return (count + size - 1) / size; }
DEVICE constexpr int larger(int a, int b) { return a > b ? a : b; }
DEVICE constexpr int smaller(int a, int b) { return a < b ? a : b; }
DEVICE int lane_in_warp() { return threadIdx.x % WARP; }

// Where an entry of the keys or the values starts.
DEVICE i64 cache_offset(int layer, int kv_head, int position) {
  return (i64(layer * KV_HEADS + kv_head) * CAPACITY + position) * HEAD_WIDTH;
}
