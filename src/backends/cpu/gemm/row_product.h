// One row, or a few, times a matrix, in float32. It reads each element of the matrix once, and so
// goes as fast as memory lets it.
#pragma once

#include "backends/cpu/gemm/gemm.h"

namespace sculler::cpu {

inline constexpr int64_t kMostThinRows = 12;

bool suits_row_product(const Gemm<float>& p);

// Uses the thread pool where that pays.
void multiply_row(const Gemm<float>& p);

}  // namespace sculler::cpu
