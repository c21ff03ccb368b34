// The SIMD routines behind copy_tile, each over contiguous elements.
#pragma once

#include <cstdint>

namespace sculler::cpu {

using Conversion = void (*)(void* to, const void* from, int64_t count);

struct SimdRuns {
  void (*fill)(uint32_t* to, uint32_t value, int64_t count);
  // Copies past the caches, and fetches as much from the address `upcoming`. `flush_stream` must
  // follow before another thread reads the copy.
  void (*stream)(uint32_t* to, const uint32_t* from, int64_t count, uintptr_t upcoming);
  void (*flush_stream)();
  // The other side is float32.
  Conversion from_float16;
  Conversion to_float16;
  Conversion from_bfloat16;
  Conversion to_bfloat16;
};

// The table for the instruction set now in force.
const SimdRuns& simd_runs();

}  // namespace sculler::cpu
