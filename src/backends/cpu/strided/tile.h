// Tiles: the small matrices in which strided tensors are moved and converted.
#pragma once

#include <cstddef>
#include <cstdint>

#include "sculler/dtype.h"

namespace sculler::cpu {

// Where a matrix's elements lie. Strides count elements, and may be zero or negative.
struct Tile {
  std::byte* data;
  DType dtype;
  int64_t row_stride;
  int64_t col_stride;

  std::byte* row(int64_t index) const {
    return data + index * row_stride * static_cast<int64_t>(item_size(dtype));
  }
  bool has_contiguous_rows(int64_t cols) const { return col_stride == 1 || cols == 1; }
  bool is_packed(int64_t rows, int64_t cols) const {
    return has_contiguous_rows(cols) && (row_stride == cols || rows == 1);
  }
};

// Room for one tile. Several stay in the L1 cache together.
struct TileBuffer {
  static constexpr int64_t kBytes = 8192;

  Tile packed(DType dtype, int64_t cols) { return {bytes, dtype, cols, 1}; }

  alignas(64) std::byte bytes[kBytes];
};

// The type that holds `dtype` exactly and that loops are written for.
constexpr DType compute_dtype(DType dtype) {
  if (kIntegral.contains(dtype)) return DType::kInt64;
  if (kComplex.contains(dtype)) return DType::kComplex128;
  return dtype == DType::kFloat64 ? dtype : DType::kFloat32;
}

// How many elements of `dtype` fit a buffer, also once they are widened.
constexpr int64_t tile_capacity(DType dtype) {
  return TileBuffer::kBytes / static_cast<int64_t>(item_size(compute_dtype(dtype)));
}

// If the dtypes differ, rows * cols must be within the capacity of both.
void copy_tile(const Tile& to, const Tile& from, int64_t rows, int64_t cols);

// Transposes 4-byte items past the caches, which spares reading the target first. `from` is dense
// with contiguous columns, and `to` has contiguous rows.
void stream_transposed_tile(const Tile& to, const Tile& from, int64_t rows, int64_t cols);

}  // namespace sculler::cpu
