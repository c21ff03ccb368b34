#include "backends/cpu/strided/tile.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/gemm/microkernels.h"
#include "backends/cpu/strided/simd_runs.h"
#include "core/allocator.h"
#include "core/element.h"

namespace sculler::cpu {
namespace {

// Runs shorter than this do not repay a call or a vector.
constexpr int64_t kShortRun = 8;

Tile transposed(const Tile& tile) {
  return {tile.data, tile.dtype, tile.col_stride, tile.row_stride};
}

template <class T>
void fill_run(T* to, T value, int64_t count) {
  if constexpr (std::is_same_v<T, uint32_t>) {
    simd_runs().fill(to, value, count);
  } else {
    std::fill_n(to, count, value);
  }
}

// Shuffles move bits untouched, so the float routines serve every type of their size.
template <class Float>
void transpose_items(const Tile& to, const Tile& from, int64_t rows, int64_t cols) {
  micro_kernels<Float>().transpose(reinterpret_cast<const Float*>(from.data), from.col_stride, cols,
                                   rows, reinterpret_cast<Float*>(to.data), to.row_stride);
}

template <class T>
void move_items(const Tile& to, const Tile& from, int64_t rows, int64_t cols) {
  const int64_t to_step = to.col_stride;
  const int64_t from_step = from.col_stride;
  const bool writes_runs = to_step == 1 && cols >= kShortRun;
  if constexpr (sizeof(T) == 4 || sizeof(T) == 8) {
    if (writes_runs && from.row_stride == 1 && from_step != 0 && from_step != 1 &&
        rows >= kShortRun / 2) {
      return transpose_items<std::conditional_t<sizeof(T) == 4, float, double>>(to, from, rows,
                                                                                cols);
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    T* target = reinterpret_cast<T*>(to.data) + row * to.row_stride;
    const T* source = reinterpret_cast<const T*>(from.data) + row * from.row_stride;
    if (writes_runs && from_step == 1) {
      std::memcpy(target, source, cols * sizeof(T));
    } else if (writes_runs && from_step == 0) {
      fill_run(target, *source, cols);
    } else {
      for (int64_t col = 0; col < cols; ++col) target[col * to_step] = source[col * from_step];
    }
  }
}

void move_tile(const Tile& to, const Tile& from, int64_t rows, int64_t cols) {
  if (cols < kShortRun && rows > cols) {
    return move_tile(transposed(to), transposed(from), cols, rows);
  }
  visit_item_size(to.dtype, [&]<class T>(T) { move_items<T>(to, from, rows, cols); });
}

template <class To, class From>
void convert_items(void* to, const void* from, int64_t count) {
  To* __restrict target = static_cast<To*>(to);
  const From* __restrict source = static_cast<const From*>(from);
  for (int64_t i = 0; i < count; ++i) target[i] = convert<To>(source[i]);
}

template <class Body>
Conversion visit_compute_dtype(DType dtype, const Body& body) {
  return visit_as<float, double, int64_t, Complex128>(dtype, body);
}

// Only conversions to and from the compute types are compiled; for the others this is null.
Conversion find_conversion(DType to, DType from) {
  if (from == DType::kBool) from = DType::kUInt8;  // whose loops the compiler vectorises
  const bool widens = to == compute_dtype(to);
  if (!widens && from != compute_dtype(from)) return nullptr;
  if (to == DType::kFloat32 && kHalf.contains(from)) {
    return from == DType::kFloat16 ? simd_runs().from_float16 : simd_runs().from_bfloat16;
  }
  if (from == DType::kFloat32 && kHalf.contains(to)) {
    return to == DType::kFloat16 ? simd_runs().to_float16 : simd_runs().to_bfloat16;
  }
  return visit_compute_dtype(widens ? to : from, [&]<class Wide>(Wide) {
    return visit_dtype(widens ? from : to, [&]<class Other>(Other) -> Conversion {
      return widens ? convert_items<Wide, Other> : convert_items<Other, Wide>;
    });
  });
}

void convert_tile(const Tile& to, const Tile& from, int64_t rows, int64_t cols) {
  const Conversion conversion = find_conversion(to.dtype, from.dtype);
  if (conversion != nullptr && to.is_packed(rows, cols) && from.is_packed(rows, cols)) {
    return conversion(to.data, from.data, rows * cols);
  }
  if (conversion != nullptr && to.col_stride == 1 && from.col_stride == 1 && cols >= kShortRun) {
    for (int64_t row = 0; row < rows; ++row) conversion(to.row(row), from.row(row), cols);
    return;
  }
  // Take one step towards a case above.
  TileBuffer buffer;
  DType between = compute_dtype(from.dtype);
  if (conversion != nullptr) between = from.is_packed(rows, cols) ? to.dtype : from.dtype;
  const Tile staged = buffer.packed(between, cols);
  copy_tile(staged, from, rows, cols);
  copy_tile(to, staged, rows, cols);
}

}  // namespace

void copy_tile(const Tile& to, const Tile& from, int64_t rows, int64_t cols) {
  if (to.dtype == from.dtype) {
    move_tile(to, from, rows, cols);
  } else {
    convert_tile(to, from, rows, cols);
  }
}

void stream_transposed_tile(const Tile& to, const Tile& from, int64_t rows, int64_t cols) {
  constexpr int64_t kCols = 128, kStride = skewed<float>(kCols), kItem = sizeof(uint32_t);
  const SimdRuns& runs = simd_runs();
  const Scratch<uint32_t> buffer(rows * kStride);
  const Tile staged = {reinterpret_cast<std::byte*>(buffer.data()), to.dtype, kStride, 1};
  Tile block = from;
  for (int64_t col = 0; col < cols; col += kCols) {
    const int64_t width = std::min(kCols, cols - col);
    transpose_items<float>(staged, block, rows, width);
    block.data += rows * width * kItem;
    for (int64_t i = 0; i < rows; ++i) {
      runs.stream(reinterpret_cast<uint32_t*>(to.row(i)) + col, &buffer[i * kStride], width,
                  reinterpret_cast<uintptr_t>(block.data) + i * width * kItem);
    }
  }
  runs.flush_stream();
}

}  // namespace sculler::cpu
