// Takes the place of CUDA's header of this name.
#pragma once

#define _H __half
#define _H2 __half2
#define _RAW __half_raw
#define _FRACTION 10
#define _TO_FLOAT emulator::from_fp16
#define _SPLAT __half2half2
#define _NAMED(before, after) before##half##after
#include "emulator/float16_type.h"

using half = __half;
using half2 = __half2;
using nv_half = __half;
using nv_half2 = __half2;
using __nv_half = __half;
using __nv_half2 = __half2;

#define CUDART_ZERO_FP16 __ushort_as_half(0)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_NAN_FP16 __ushort_as_half(0x7fff)
