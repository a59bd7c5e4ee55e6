// Takes the place of CUDA's header of this name, which also includes cuda_fp16.h.
#pragma once
#include "cuda_fp16.h"

#define _H __nv_bfloat16
#define _H2 __nv_bfloat162
#define _RAW __nv_bfloat16_raw
#define _FRACTION 7
#define _TO_FLOAT emulator::from_bf16
#define _SPLAT __bfloat162bfloat162
#define _NAMED(before, after) before##bfloat16##after
#include "emulator/float16_type.h"

using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16(0x7fff)
