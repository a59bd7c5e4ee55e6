// Computes nothing: the floor for the cost of a launch.
// Geometry: one warp. Bytes: none. Waits: none.
#include "platform.cuh"

KERNEL empty() {}
