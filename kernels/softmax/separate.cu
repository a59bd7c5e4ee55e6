// The study's tiled softmax as three ordinary kernels.
// Geometry: a block of THREADS for each tile (A and C) or row (B).
// Bytes: two reads and one write of the elements.
// Waits: none but the kernel boundaries.
#include "tile_tasks.cuh"

KERNEL separate_a(TiledSoftmax work) { reduce_tile(work, blockIdx.x); }
KERNEL separate_b(TiledSoftmax work) { merge_row(work, blockIdx.x); }
KERNEL separate_c(TiledSoftmax work) { normalise_tile(work, blockIdx.x); }
