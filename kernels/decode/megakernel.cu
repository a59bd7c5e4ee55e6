// The whole step in one cooperative launch of a block an SM, with a fixed schedule.
// Geometry and bytes: those of fused.cu, whose operations it runs one after another.
// Waits: each operation polls its own input, for a bounded time. See activations.cuh.
// The expected tags follow from a count of launches in device memory, so a graph can replay the
// kernel with frozen arguments, and nothing is reset between launches.
#include "fused_operations.cuh"

struct WholeStep {
  static constexpr int WIDEST_INPUT = larger(larger(HIDDEN, Q_WIDTH), MLP);
  static constexpr int SCRATCH_BYTES =
      larger(input_bytes(WIDEST_INPUT), larger(AttentionTask::SCRATCH_BYTES, MERGE_BYTES));
  static constexpr bool USES_RING = STAGES > 0;
};

template <class Role>
DEVICE void run_step(Role& role, const Step& step, int position, u32 launch) {
#pragma unroll 1
  for (int number = 0; number < LAYERS; ++number) {
    const Layer layer{step, number, launch};
    project_qkv(role, layer);
    attend<true>(role, step, number, position, layer.attention());
    if (SPLITS > 1) merge_splits(role, step, layer.attention());
    project_output(role, layer);
    project_gate_up(role, layer);
    project_down(role, layer);
  }
  project_head(role, step, launch);
  if constexpr (Role::WORKS) {
    if (blockIdx.x != 0) return;
    pick_token(role, step, tag_after(launch));
    // Every block has posted its candidate, and so has read the count.
    if (threadIdx.x == 0) store_relaxed(step.launches, launch + 1);
  }
}

KERNEL BLOCK_BOUNDS megakernel(Step step) {
  const int position = *step.position;
  const u32 launch = load_relaxed(step.launches);
  in_each_role<WholeStep>(0, [&](auto& role) { run_step(role, step, position, launch); });
}
