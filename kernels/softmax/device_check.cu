// Flags an output that is outside its tolerance anywhere, so that the tuner can drop a wrong
// candidate without copying its output to the host.
// Geometry: blocks of THREADS, striding over the elements. Bytes: one read of each array.
// Waits: none.
#include "element.cuh"

KERNEL device_check(const Element* y, const float* expected, i64 elements, float absolute, float relative,
              u32* is_wrong) {
  for (i64 at = i64(blockIdx.x) * THREADS + threadIdx.x; at < elements; at += gridDim.x * THREADS) {
    const float got = to_float(y[at]), right = expected[at];
    if (!(got == right || fabsf(got - right) <= absolute + relative * right)) *is_wrong = 1;
  }
}
