// The step as five fused operations a layer, and the head. fused.cu makes a kernel of each, and
// megakernel.cu runs them all in one.
#pragma once
#include "argmax.cuh"
#include "attention.cuh"
#include "matvec.cuh"

// One layer in one launch. Only the megakernel counts launches, and only its tags depend on them.
struct Layer {
  const Step& step;
  int number;
  u32 launch;

  DEVICE Activations of(float* values) const { return tagged(values, launch * LAYERS + number); }

  // The last layer has a vector of its own. A block that has rows of the head but none of qkv has
  // not followed the other one, and could not tell its contents from an earlier layer's.
  DEVICE Activations result(int layer) const {
    if (layer == LAYERS - 1) return tagged(step.after_layers, launch);
    return tagged(step.after_mlp, launch * (LAYERS - 1) + layer);
  }

  DEVICE AttentionVectors attention() const {
    return {of(step.projected), of(step.partials), of(step.attended)};
  }

  // The first layer's input is the token's embedding.
  DEVICE const bf16* embedded() const { return number == 0 ? step.embedded() : nullptr; }

 private:
  DEVICE Activations tagged(float* values, u32 earlier_writes) const {
    return {values, PERSISTENT ? tag_after(earlier_writes) : 0, step.gave_up};
  }
};

// The norm, and the projections to q, k and v.
template <class Role>
DEVICE void project_qkv(Role& role, const Layer& layer) {
  const Step& step = layer.step;
  const Input input{layer.result(layer.number - 1), step.attention_norm + layer.number * HIDDEN,
                    layer.embedded()};
  multiply<true>(role, step, QkvShare(layer.number, step.qkv), input,
                 [&](int row, float sum, float) { layer.of(step.projected).write(row, sum); });
}

// The output projection and the residual. It has the same rows as `project_down`, so each thread
// finds its residual where it wrote it itself.
template <class Role>
DEVICE void project_output(Role& role, const Layer& layer) {
  const Step& step = layer.step;
  const bf16* embedded = layer.embedded();
  multiply<false>(
      role, step, OutputShare(layer.number, step.output), {layer.of(step.attended)},
      [&](int row, float sum, float x) { layer.of(step.after_attention).write(row, x + sum); },
      [&](int row) {
        return embedded ? u32(embedded[row]) << 16 : layer.result(layer.number - 1).read_back(row);
      });
}

// The norm, the gate and up projections, and SwiGLU.
template <class Role>
DEVICE void project_gate_up(Role& role, const Layer& layer) {
  const Step& step = layer.step;
  const Input input{layer.of(step.after_attention), step.mlp_norm + layer.number * HIDDEN};
  multiply<true>(role, step, GateUpShare(layer.number, step.gate, step.up), input,
                 [&](int row, float gate, float up) {
                   layer.of(step.activated).write(row, swiglu(gate, up));
                 });
}

// The down projection and the residual.
template <class Role>
DEVICE void project_down(Role& role, const Layer& layer) {
  const Step& step = layer.step;
  multiply<false>(
      role, step, DownShare(layer.number, step.down), {layer.of(step.activated)},
      [&](int row, float sum, float x) { layer.result(layer.number).write(row, x + sum); },
      [&](int row) { return layer.of(step.after_attention).read_back(row); });
}

// The final norm, the logits, and the block's candidate for the next token.
template <class Role>
DEVICE void project_head(Role& role, const Step& step, u32 launch) {
  const Input input{Layer{step, LAYERS, launch}.result(LAYERS - 1), step.final_norm};
  u64 best = 0;
  multiply<true>(role, step, HeadShare(0, step.head), input,
                 [&](int row, float logit, float) {
                   step.logits[row] = logit;
                   best = better(best, candidate(logit, row));
                 });
  if constexpr (Role::WORKS) post_candidate(role, step, best, tag_after(launch));
}
