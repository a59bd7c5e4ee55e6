// The step as a framework would launch it, with a kernel for each operation. As in serving engines,
// q, k and v are one projection, and so are gate and up.
// Geometry and bytes: see matvec.cuh and attention.cuh. The norm is one block, and the elementwise
// kernels give a thread four values. Waits: none between blocks.
#include "argmax.cuh"
#include "attention.cuh"
#include "matvec.cuh"

// What only this variant keeps in memory. The residual stream is `step.after_layers`, in place.
struct Temporaries {
  float *normed, *update, *gate, *up;
};

#define SMALL_BLOCK __launch_bounds__(THREADS)

DEVICE float4* quads(float* values) { return reinterpret_cast<float4*>(values); }

// Calls `work(quad)` for this thread's quad.
template <int QUADS, class Work>
DEVICE void elementwise(const Step& step, int operation, Work work) {
  const TaskTimer timer(step, operation, blockIdx.x);
  const int quad = blockIdx.x * THREADS + threadIdx.x;
  if (quad < QUADS) work(quad);
  timer.end();
}

// The same for HEAD_COUNT heads of the projection. Whole warps call `work(head, quad, values)`, as
// its shuffles need, so an odd head's spare lanes get zeros and a `head` past the last.
template <int HEAD_COUNT, class Work>
DEVICE void headwise(const Step& step, int operation, Work work) {
  constexpr int QUADS = HEAD_COUNT * HEAD_QUADS;
  elementwise<ceil_div(QUADS, WARP) * WARP>(step, operation, [&](int quad) {
    work(quad / HEAD_QUADS, quad, quad < QUADS ? quads(step.projected)[quad] : float4{});
  });
}

template <class Share>
DEVICE void project(const Step& step, int layer, int operation, const bf16* weights, float* from,
                    float* to) {
  in_each_role<Share>(operation, [&](auto& role) {
    multiply<false>(role, step, Share(layer, weights), {between_kernels(from)},
                    [&](int row, float sum, float) { to[row] = sum; });
  });
}

DEVICE void normalise(const Step& step, int operation, const bf16* gains, float* to) {
  auto& squares = make_worker<0>(operation).header.squares;
  const TaskTimer timer(step, operation, 0);
  HeldInput<HIDDEN, true> held({between_kernels(step.after_layers), gains});
  held.read();
  held.apply_gains();
  held.share_squares(squares);
  __syncthreads();
  const float factor = held.factor(squares);
  held.hand_out([&](int quad, float4 four) { quads(to)[quad] = four * factor; });
  timer.end();
}

DEVICE AttentionVectors attention_vectors(const Step& step) {
  return {between_kernels(step.projected), between_kernels(step.partials),
          between_kernels(step.attended)};
}

KERNEL SMALL_BLOCK embed(Step step, int, int operation, Temporaries) {
  elementwise<HIDDEN / 4>(step, operation, [&](int quad) {
    quads(step.after_layers)[quad] = widened(load_quad(step.embedded(), quad));
  });
}

KERNEL SMALL_BLOCK attention_norm(Step step, int layer, int operation, Temporaries own) {
  normalise(step, operation, step.attention_norm + layer * HIDDEN, own.normed);
}

KERNEL BLOCK_BOUNDS qkv(Step step, int layer, int operation, Temporaries own) {
  project<QkvShare>(step, layer, operation, step.qkv, own.normed, step.projected);
}

#if HAS_QK_NORM
KERNEL SMALL_BLOCK qk_norm(Step step, int layer, int operation, Temporaries) {
  headwise<HEADS + KV_HEADS>(step, operation, [&](int head, int quad, float4 four) {
    const bf16* gains = (head < HEADS ? step.q_norm : step.k_norm) + layer * HEAD_WIDTH;
    four = normalise_head(four, widened(load_quad(gains, quad % HEAD_QUADS)));
    if (head < HEADS + KV_HEADS) quads(step.projected)[quad] = four;
  });
}
#endif

// Rotates q in place, and appends the rotated key and the value to the cache.
KERNEL SMALL_BLOCK rope(Step step, int layer, int operation, Temporaries) {
  const int position = *step.position;
  headwise<HEADS + 2 * KV_HEADS>(step, operation, [&](int head, int quad, float4 four) {
    const float4 rotated = Rotation(step, position).of(four);
    const auto append = [&](bf16* cache, int kv_head, float4 entry) {
      bf16* start = cache + cache_offset(layer, kv_head, position);
      reinterpret_cast<uint2*>(start)[quad % HEAD_QUADS] = rounded(entry);
    };
    if (head < HEADS) quads(step.projected)[quad] = rotated;
    else if (head < HEADS + KV_HEADS) append(step.keys, head - HEADS, rotated);
    else if (head < HEADS + 2 * KV_HEADS) append(step.values, head - HEADS - KV_HEADS, four);
  });
}

KERNEL BLOCK_BOUNDS attention(Step step, int layer, int operation, Temporaries) {
  const int position = *step.position;
  in_each_role<AttentionTask>(operation, [&](auto& role) {
    attend<false>(role, step, layer, position, attention_vectors(step));
  });
}

#if SPLITS > 1
KERNEL SMALL_BLOCK merge(Step step, int, int operation, Temporaries) {
  Worker worker = make_worker<MERGE_BYTES>(operation);
  merge_splits(worker, step, attention_vectors(step));
}
#endif

KERNEL BLOCK_BOUNDS output(Step step, int layer, int operation, Temporaries own) {
  project<OutputShare>(step, layer, operation, step.output, step.attended, own.update);
}

KERNEL SMALL_BLOCK add_residual(Step step, int, int operation, Temporaries own) {
  elementwise<HIDDEN / 4>(step, operation, [&](int quad) {
    float4& x = quads(step.after_layers)[quad];
    const float4 update = quads(own.update)[quad];
    x = {x.x + update.x, x.y + update.y, x.z + update.z, x.w + update.w};
  });
}

KERNEL SMALL_BLOCK mlp_norm(Step step, int layer, int operation, Temporaries own) {
  normalise(step, operation, step.mlp_norm + layer * HIDDEN, own.normed);
}

KERNEL BLOCK_BOUNDS gate_up(Step step, int layer, int operation, Temporaries own) {
  in_each_role<GateUpShare>(operation, [&](auto& role) {
    multiply<false>(role, step, GateUpShare(layer, step.gate, step.up),
                    {between_kernels(own.normed)},
                    [&](int row, float gate, float up) { own.gate[row] = gate, own.up[row] = up; });
  });
}

KERNEL SMALL_BLOCK activate(Step step, int, int operation, Temporaries own) {
  elementwise<MLP / 4>(step, operation, [&](int quad) {
    const float4 gate = quads(own.gate)[quad], up = quads(own.up)[quad];
    quads(step.activated)[quad] = {swiglu(gate.x, up.x), swiglu(gate.y, up.y), swiglu(gate.z, up.z),
                                   swiglu(gate.w, up.w)};
  });
}

KERNEL BLOCK_BOUNDS down(Step step, int layer, int operation, Temporaries own) {
  project<DownShare>(step, layer, operation, step.down, step.activated, own.update);
}

KERNEL SMALL_BLOCK final_norm(Step step, int, int operation, Temporaries own) {
  normalise(step, operation, step.final_norm, own.normed);
}

KERNEL BLOCK_BOUNDS head(Step step, int, int operation, Temporaries own) {
  project<HeadShare>(step, 0, operation, step.head, own.normed, step.logits);
}

KERNEL SMALL_BLOCK candidates(Step step, int, int operation, Temporaries) {
  const TaskTimer timer(step, operation, blockIdx.x);
  u64 best = 0;
  const int first = blockIdx.x * THREADS + threadIdx.x;
#pragma unroll 4
  for (int token = first; token < VOCABULARY; token += BLOCKS * THREADS)
    best = better(best, candidate(step.logits[token], token));
  post_candidate(make_worker<0>(operation), step, best, 0);
  timer.end();
}

KERNEL SMALL_BLOCK argmax(Step step, int, int operation, Temporaries) {
  pick_token(make_worker<0>(operation), step, 0);
}
