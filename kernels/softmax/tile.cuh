// An entry of the table of tiles.
#pragma once
#include "platform.cuh"

struct alignas(16) Tile {
  i64 start;
  int length, row;
};
