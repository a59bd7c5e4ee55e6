// The step as five kernels a layer, or six if attention is split, and two for the head.
// Geometry and bytes: see matvec.cuh and attention.cuh.
// Waits: with DEPENDENT_LAUNCH, each kernel waits for the one before it. Until then it may overlap
// several earlier kernels, so it writes nothing and reads only what the step never changes: the
// weights, the token, the position and the cache's earlier entries. A kernel lets the next one
// start once it has requested its own last weights, so the next one's follow without a gap.
#include "fused_operations.cuh"

KERNEL BLOCK_BOUNDS fused_qkv(Step step, int layer, int operation) {
  in_each_role<QkvShare>(operation, [&](auto& role) { project_qkv(role, {step, layer}); });
}

KERNEL BLOCK_BOUNDS fused_attention(Step step, int layer, int operation) {
  const int position = *step.position;
  in_each_role<AttentionTask>(operation, [&](auto& role) {
    attend<true>(role, step, layer, position, Layer{step, layer}.attention());
  });
}

#if SPLITS > 1
KERNEL __launch_bounds__(THREADS) fused_merge(Step step, int layer, int operation) {
  let_dependents_start();
  Worker worker = make_worker<MERGE_BYTES>(operation);
  merge_splits(worker, step, Layer{step, layer}.attention());
}
#endif

KERNEL BLOCK_BOUNDS fused_output(Step step, int layer, int operation) {
  in_each_role<OutputShare>(operation, [&](auto& role) { project_output(role, {step, layer}); });
}

KERNEL BLOCK_BOUNDS fused_gate_up(Step step, int layer, int operation) {
  in_each_role<GateUpShare>(operation, [&](auto& role) { project_gate_up(role, {step, layer}); });
}

KERNEL BLOCK_BOUNDS fused_down(Step step, int layer, int operation) {
  in_each_role<DownShare>(operation, [&](auto& role) { project_down(role, {step, layer}); });
}

KERNEL BLOCK_BOUNDS fused_head(Step step, int, int operation) {
  in_each_role<HeadShare>(operation, [&](auto& role) { project_head(role, step, 0); });
}

KERNEL __launch_bounds__(THREADS) fused_argmax(Step step, int, int operation) {
  pick_token(make_worker<0>(operation), step, 0);
}
