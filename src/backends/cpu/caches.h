// The sizes of the processor's caches, from which kernels take the sizes of their blocks.
#pragma once

#include <cstdint>

namespace sculler::cpu {

// One core's, held between 256 KiB and 2 MiB. A processor that does not tell, or has two kinds of
// core, is taken to have 1 MiB.
int64_t l2_cache_bytes();

}  // namespace sculler::cpu
