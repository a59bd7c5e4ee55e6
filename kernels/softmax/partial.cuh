// The softmax statistics of part of a row, and how parts merge.
#pragma once
#include "reduce.cuh"

struct alignas(8) Partial {
  float max;
  float sum;  // of exp(x - max)
};

DEVICE Partial empty_partial() { return {minus_infinity(), 0.0f}; }

// Subtracting before scaling keeps the error proportional to the difference, not to x.
DEVICE float exp_shifted(float x, float shift) {
  constexpr float LOG2_E = 1.4426950408889634f;
  return fast_exp2((x - shift) * LOG2_E);
}

DEVICE float sum_rebased(Partial part, float max) {
  return part.sum * exp_shifted(part.max, shift_for(max));
}

DEVICE Partial merge(Partial a, Partial b) {
  const float max = fmaxf(a.max, b.max);
  return {max, sum_rebased(a, max) + sum_rebased(b, max)};
}

template <int SPAN = WARP>
DEVICE Partial merge_lanes(Partial part) {
  const float max = max_of_lanes<SPAN>(part.max);
  return {max, reduce_lanes<Sum, SPAN>(sum_rebased(part, max))};
}

// The factor that turns a part's exponentials into the row's softmax.
DEVICE float scale_within(Partial part, Partial row) {
  return __fdividef(exp_shifted(part.max, row.max), row.sum);
}
