// A tile of TILE elements, held in the registers of one warp.
#pragma once
#include "slice.cuh"

using TileSlice = Slice<WARP, TILE / WARP / PER_VECTOR, ALIGNED>;
