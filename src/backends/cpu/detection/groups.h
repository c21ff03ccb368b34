// Rows that are grouped by image.
#pragma once

#include <vector>

#include "backends/cpu/kernels.h"

namespace sculler::cpu {

// Where each image's rows begin, and then their end. Raises unless `counts` add up to `rows`.
inline std::vector<int64_t> group_starts(const Tensor& counts, int64_t rows) {
  const Tensor held = in_c_order(in_dtype(counts, DType::kInt64));
  std::vector<int64_t> starts = {0};
  for (const int64_t count : std::span(held.data<int64_t>(), held.numel())) {
    require(count >= 0 && count <= rows - starts.back(),
            "image {} cannot have {} of the {} boxes, of which earlier images have {}",
            starts.size() - 1, count, rows, starts.back());
    starts.push_back(starts.back() + count);
  }
  require(starts.back() == rows, "the images' counts add up to {}, but there are {} boxes",
          starts.back(), rows);
  return starts;
}

}  // namespace sculler::cpu
