#include "backends/cpu/gemm/microkernels.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/gemm/blocking.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/microkernels.cc"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "backends/cpu/gemm/tiles-inl.h"
#include "backends/cpu/gemm/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sculler::cpu::HWY_NAMESPACE {
namespace {

constexpr int kLeastSums = 8;  // in flight, to keep the multipliers busy
constexpr int kMaxRows = 9;    // each takes a general register for its address

// A one-vector tile takes a last odd row along: alone, that row would wait on its own sum.
constexpr int tallest_tile(int vectors) { return vectors == 1 ? kMaxRows : tile_rows(vectors); }

template <int kRows, class T>
HWY_INLINE void locate_rows(const Rows<T>& rows, int64_t first, T* (&starts)[kRows]) {
  if (rows.offsets) {
    const int64_t* offsets = rows.offsets + opaque(first);
    SCULLER_UNROLL for (int i = 0; i < kRows; ++i) starts[i] = rows.data + offsets[i];
  } else {
    starts[0] = rows.data + first * rows.stride;
    SCULLER_UNROLL for (int i = 1; i < kRows; ++i) starts[i] = starts[i - 1] + rows.stride;
  }
}

// With kRagged, the last vector of each row has only `last` columns.
template <bool kRagged, bool kAccumulate, int kRows, int kVectors, class T>
HWY_INLINE void store_tile(const Vec<T> (&tile)[kRows][kVectors], size_t last, T* (&c)[kRows]) {
  const Tag<T> d;
  SCULLER_UNROLL for (int i = 0; i < kRows; ++i) {
    SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) {
      T* to = c[i] + j * kLanes<T>;
      if (kRagged && j == kVectors - 1) {
        const Vec<T> v = kAccumulate ? hn::Add(tile[i][j], hn::LoadN(d, to, last)) : tile[i][j];
        store_first(v, d, to, last);
      } else {
        hn::StoreU(kAccumulate ? hn::Add(tile[i][j], hn::LoadU(d, to)) : tile[i][j], d, to);
      }
    }
  }
}

// Never fused with an addend: attention needs the same scores from tiles of every kind.
template <int kRows, int kVectors, class T>
HWY_INLINE void scale_tile(T alpha, Vec<T> (&sums)[kRows][kVectors]) {
  if (alpha == 1) return;
  const Vec<T> factor = hn::Set(Tag<T>(), alpha);
  SCULLER_UNROLL for (int i = 0; i < kRows; ++i) {
    SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::Mul(sums[i][j], factor);
  }
}

template <int kRows, int kVectors, class T>
HWY_INLINE void finish_tile(const PanelProduct<T>& p, int64_t row,
                            Vec<T> (&sums)[kRows][kVectors]) {
  const Tag<T> d;
  const size_t last = static_cast<size_t>(p.cols) % kLanes<T>;
  scale_tile(p.alpha, sums);
  if (p.bias) {
    SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) {
      const T* from = p.bias + j * kLanes<T>;
      const bool is_short = j == kVectors - 1 && last > 0;
      const Vec<T> bias = is_short ? hn::LoadN(d, from, last) : hn::LoadU(d, from);
      SCULLER_UNROLL for (int i = 0; i < kRows; ++i) sums[i][j] = hn::Add(sums[i][j], bias);
    }
  }
  T* c[kRows];
  locate_rows(p.c, row, c);
  if (last == 0) {
    p.accumulate ? store_tile<false, true>(sums, last, c) : store_tile<false, false>(sums, last, c);
  } else {
    p.accumulate ? store_tile<true, true>(sums, last, c) : store_tile<true, false>(sums, last, c);
  }
}

// The sums of a tile. `each_step()` runs once per step of depth.
template <int kRows, int kVectors, class T, class EachStep>
HWY_INLINE void sum_tile(const PanelProduct<T>& p, int64_t row, Vec<T> (&sums)[kRows][kVectors],
                         const EachStep& each_step) {
  const Tag<T> d;
  const T* a[kRows];
  locate_rows(p.a, row, a);
  SCULLER_UNROLL for (int i = 0; i < kRows; ++i) {
    SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::Zero(d);
  }
  const T* b = p.b;
  const int64_t b_stride = p.b_stride;
  const int64_t* offset = p.depth_offsets;
  const int64_t* const last_offset = offset + p.depth;
  do {
    Vec<T> b_row[kVectors];
    SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) b_row[j] = hn::LoadU(d, b + j * kLanes<T>);
    SCULLER_UNROLL for (int i = 0; i < kRows; ++i) {
      const Vec<T> scalar = hn::Set(d, a[i][*offset]);
      SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) {
        sums[i][j] = hn::MulAdd(scalar, b_row[j], sums[i][j]);
      }
    }
    each_step();
    b += b_stride;
  } while (++offset != last_offset);
}

// Bytes to advance per step of depth, so that the prefetches spread over `rows`.
template <class T>
int64_t upcoming_step(const PanelProduct<T>& p, int64_t tile_height, int64_t rows) {
  if (p.upcoming_count == 0) return 0;
  return ceil_div(p.upcoming_count * sizeof(T) * tile_height, rows * p.depth);
}

// Computes rows [begin, end) of the product, kRows at a time.
template <class T, int kRows, int kVectors, bool kPrefetches = (kVectors >= kPanelVectors)>
void multiply_tiles(const PanelProduct<T>& p, int64_t begin, int64_t end) {
  constexpr int64_t kLine = kCacheLineBytes / sizeof(T);
  const int64_t ahead_step =
      kPrefetches ? std::min(kCacheLineBytes, upcoming_step(p, kRows, p.rows)) : 0;
  uintptr_t ahead = reinterpret_cast<uintptr_t>(p.upcoming_count > 0 ? p.upcoming : p.b);

  for (int64_t row = begin; row < end; row += kRows) {
    if constexpr (kPrefetches) {
      T* c[kRows];
      locate_rows(p.c, row, c);
      SCULLER_UNROLL for (int i = 0; i < kRows; ++i) {
        SCULLER_UNROLL for (int j = 0; j < kVectors * kLanes<T>; j += kLine)
            __builtin_prefetch(c[i] + j);
      }
    }
    Vec<T> sums[kRows][kVectors];
    sum_tile(p, row, sums, [&] {
      if constexpr (kPrefetches) {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
        ahead += ahead_step;
      }
    });
    finish_tile(p, row, sums);
  }
}

// The usual product, which has nothing to fetch and whose tiles are stored as they are.
template <class T>
bool is_plain(const PanelProduct<T>& p) {
  return p.upcoming_count == 0 && p.alpha == 1 && !p.accumulate && !p.c.offsets &&
         p.cols % kLanes<T> == 0;
}

// Without the general kernel's choices, which take as long as several steps of depth.
template <class T, int kRows, int kVectors>
void multiply_plain_tiles(const PanelProduct<T>& given, int64_t begin, int64_t end) {
  const PanelProduct<T> p = given;
  const Tag<T> d;
  HWY_ALIGN static constexpr T kZeros[kVectors * kLanes<T>] = {};
  const T* const bias = p.bias ? p.bias : kZeros;
  int64_t at = begin * p.c.stride;
  for (int64_t row = begin; row < end; row += kRows) {
    Vec<T> sums[kRows][kVectors], addends[kVectors];
    sum_tile(p, opaque(row), sums, [] {});
    SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) {
      addends[j] = hn::LoadU(d, bias + j * kLanes<T>);
    }
    SCULLER_UNROLL for (int i = 0; i < kRows; ++i, at = opaque(at + p.c.stride)) {
      SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) {
        hn::StoreU(hn::Add(sums[i][j], addends[j]), d, p.c.data + at + j * kLanes<T>);
      }
    }
  }
}

template <class T>
constexpr bool kUnrolls = kUnrolledSteps > 1 && std::is_same_v<T, float>;

template <class T>
bool suits_unrolling(const PanelProduct<T>& p, int64_t tile_height) {
  return !p.c.offsets && p.cols % kLanes<T> == 0 && p.b_stride == p.cols &&
         !(p.accumulate && p.bias) &&
         p.upcoming_count * kUnrolledSteps * tile_height <=
             p.rows * p.depth * kCacheLineBytes / int64_t{sizeof(T)};
}

template <class T, int kRows, int kVectors, bool kAdjacent>
void multiply_unrolled_tiles(const PanelProduct<T>& p, int64_t begin, int64_t end) {
  const Tag<T> d;
  HWY_ALIGN static constexpr T kZeros[kVectors * kLanes<T>] = {};
  int64_t ahead_step =
      std::min(kCacheLineBytes, upcoming_step(p, kRows, end - begin) * kUnrolledSteps);
  uintptr_t ahead = reinterpret_cast<uintptr_t>(p.upcoming_count > 0 ? p.upcoming : kZeros);
  const int64_t depth = p.depth, whole = depth / kUnrolledSteps * kUnrolledSteps;
  constexpr int64_t kWidth = kVectors * kLanes<T>;
  const int64_t c_stride = p.c.stride;
  // A tile's share of what is fetched for later, as a fraction of kWhole.
  constexpr int64_t kWhole = 1 << 16;
  const int64_t share = p.later.empty() ? 0 : ceil_div(kRows * kWhole, end - begin);
  for (int64_t row = begin; row < end; row += kRows) {
    // The loop below has one prefetch, which serves `later` where nothing is upcoming.
    if (p.upcoming_count > 0 || whole == 0) {
      for (Prefetcher& later : p.later) later.fetch(ceil_div(later.instalment() * share, kWhole));
    } else if (share > 0) {
      ahead = reinterpret_cast<uintptr_t>(kZeros);
      ahead_step = 0;
      for (Prefetcher& later : p.later) {
        later.owe(ceil_div(later.instalment() * share, kWhole));
        if (ahead_step != 0 || !later.is_due()) continue;
        const Prefetcher::Walk walk = later.walk(whole / kUnrolledSteps);
        ahead = walk.address;
        ahead_step = walk.step;
      }
    }
    const T* fetched = p.c.data + opaque(row) * c_stride;
    SCULLER_UNROLL for (int i = 0; i < kRows; ++i, fetched += c_stride) {
      __builtin_prefetch(fetched);
      if (kVectors > 2) __builtin_prefetch(fetched + kWidth - 1);
    }
    const T* a[kRows];
    locate_rows(p.a, opaque(row), a);
    Vec<T> sums[kRows][kVectors];
    SCULLER_UNROLL for (int i = 0; i < kRows; ++i) {
      SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::Zero(d);
    }
    const int64_t* const offsets = p.depth_offsets;
    const auto add_step = [&](int64_t step, const T* b) HWY_ATTR __attribute__((always_inline)) {
      const int64_t offset = kAdjacent ? step : offsets[step];
      Vec<T> b_row[kVectors];
      SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) {
        b_row[j] = hn::LoadU(d, b + j * kLanes<T>);
      }
      SCULLER_UNROLL for (int i = 0; i < kRows; ++i) {
        const Vec<T> scalar = hn::Set(d, a[i][offset]);
        SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) add_product(scalar, b_row[j], sums[i][j]);
      }
    };
    const T* b = p.b;
    int64_t step = 0;
    for (; step < whole; step += kUnrolledSteps) {
      if (kAdjacent) step = opaque(step);
      SCULLER_UNROLL for (int i = 0; i < kUnrolledSteps; ++i) {
        add_step(step + i, b + i * kWidth);
      }
      b += kUnrolledSteps * kWidth;
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
      ahead += ahead_step;
    }
    for (; step < depth; ++step, b += kWidth) add_step(step, b);

    scale_tile(p.alpha, sums);
    T* c = p.c.data + opaque(row) * c_stride;
    const T* addends = p.accumulate ? c : p.bias ? p.bias : kZeros;
    const int64_t addend_stride = p.accumulate ? c_stride : 0;
    SCULLER_UNROLL for (int i = 0; i < kRows; ++i, c += c_stride, addends += addend_stride) {
      SCULLER_UNROLL for (int j = 0; j < kVectors; ++j) {
        const Vec<T> addend = hn::LoadU(d, addends + j * kLanes<T>);
        hn::StoreU(hn::Add(sums[i][j], addend), d, c + j * kLanes<T>);
      }
    }
  }
}

template <class T>
using TileKernel = void (*)(const PanelProduct<T>&, int64_t, int64_t);

// Entry (vectors - 1) * kMaxRows + (rows - 1); heights that do not fit repeat the tallest that
// does.
template <class T, int... kIndex>
constexpr std::array<TileKernel<T>, sizeof...(kIndex)> tile_kernels(
    std::integer_sequence<int, kIndex...>) {
  return {multiply_tiles<T, std::min(kIndex % kMaxRows + 1, tallest_tile(kIndex / kMaxRows + 1)),
                         kIndex / kMaxRows + 1>...};
}

template <class T, int... kIndex>
constexpr std::array<TileKernel<T>, sizeof...(kIndex)> plain_kernels(
    std::integer_sequence<int, kIndex...>) {
  return {multiply_plain_tiles<T, tile_rows(kIndex + 1), kIndex + 1>...};
}

template <class T, int... kIndex>
constexpr std::array<TileKernel<T>, sizeof...(kIndex)> fetching_kernels(
    std::integer_sequence<int, kIndex...>) {
  return {multiply_tiles<T, tile_rows(kIndex + 1), kIndex + 1, true>...};
}

// Null where the product does not suit the unrolled tiles.
template <class T>
TileKernel<T> unrolled_kernel(const PanelProduct<T>& p, int vectors) {
  if constexpr (kUnrolls<T>) {
    static constexpr TileKernel<T> kKernels[][2] = {
        {multiply_unrolled_tiles<T, tile_rows(2), 2, false>,
         multiply_unrolled_tiles<T, tile_rows(2), 2, true>},
        {multiply_unrolled_tiles<T, tile_rows(3), 3, false>,
         multiply_unrolled_tiles<T, tile_rows(3), 3, true>}};
    if (vectors > 1 && suits_unrolling(p, tile_rows(vectors))) {
      return kKernels[vectors - 2][p.is_adjacent];
    }
  }
  return nullptr;
}

// For the tiles of full height, where most of the time goes. float64 does without their code.
template <class T>
TileKernel<T> special_kernel(const PanelProduct<T>& p, int vectors) {
  if constexpr (std::is_same_v<T, float>) {
    constexpr auto kWidths = std::make_integer_sequence<int, kMaxVectors>();
    static constexpr auto kFetching = fetching_kernels<T>(kWidths);
    static constexpr auto kPlain = plain_kernels<T>(kWidths);
    if (p.waits_on_memory) return kFetching[vectors - 1];
    if (is_plain(p)) return kPlain[vectors - 1];
  }
  return nullptr;
}

template <class T>
void multiply_panel(const PanelProduct<T>& p) {
  static constexpr auto kKernels =
      tile_kernels<T>(std::make_integer_sequence<int, kMaxVectors * kMaxRows>());
  const int vectors = ceil_div(p.cols, kLanes<T>);
  const TileKernel<T>* by_height = &kKernels[(vectors - 1) * kMaxRows];
  const int height = tile_rows(vectors);
  int64_t rest = p.rows % height;
  if (rest > 0 && rest + height <= std::min<int64_t>(p.rows, tallest_tile(vectors))) rest += height;
  // A tile of few sums waits on them, so it takes rows from the one before.
  const bool evens_out = rest > 0 && rest * vectors < kLeastSums && p.rows > height;
  const int64_t second = evens_out ? (rest + height + 1) / 2 : 0;
  if (evens_out) rest += height - second;
  const int64_t whole = p.rows - second - rest;
  TileKernel<T> kernel = whole > 0 ? unrolled_kernel(p, vectors) : nullptr;
  if (!kernel) {
    for (Prefetcher& later : p.later) later.step();
    kernel = special_kernel(p, vectors);
  }
  if (whole > 0) (kernel ? kernel : by_height[height - 1])(p, 0, whole);
  if (second > 0) by_height[second - 1](p, whole, whole + second);
  if (rest > 0) by_height[rest - 1](p, p.rows - rest, p.rows);
}

// Transposes a block of at most kLanes by kLanes, and writes `stored` elements of each result row.
template <class T, bool kWhole>
HWY_INLINE void transpose_block(const T* from, int64_t from_stride, int64_t rows, int64_t cols,
                                T* to, int64_t to_stride, int64_t stored) {
  const Tag<T> d;
  constexpr int kSize = kLanes<T>;
  Vec<T> v[kSize];
  SCULLER_UNROLL for (int i = 0; i < kSize; ++i) {
    if constexpr (kWhole) {
      v[i] = hn::LoadU(d, from + i * from_stride);
    } else {
      v[i] = i < rows ? hn::LoadN(d, from + i * from_stride, cols) : hn::Zero(d);
    }
  }
  // log2(kSize) perfect shuffles transpose a square.
  if constexpr (kSize > 1) {
    constexpr int kRounds = hwy::CeilLog2(kSize);
    SCULLER_UNROLL for (int round = 0; round < kRounds; ++round) {
      Vec<T> shuffled[kSize];
      SCULLER_UNROLL for (int i = 0; i < kSize / 2; ++i) {
        shuffled[2 * i] = hn::InterleaveWholeLower(d, v[i], v[i + kSize / 2]);
        shuffled[2 * i + 1] = hn::InterleaveWholeUpper(d, v[i], v[i + kSize / 2]);
      }
      SCULLER_UNROLL for (int i = 0; i < kSize; ++i) v[i] = shuffled[i];
    }
  }
  SCULLER_UNROLL for (int i = 0; i < kSize; ++i) {
    if constexpr (kWhole) {
      hn::StoreU(v[i], d, to + i * to_stride);
    } else if (i < cols) {
      hn::StoreN(v[i], d, to + i * to_stride, stored);
    }
  }
}

// The same for a whole block of 32-byte vectors, whose halves cross over as they are loaded.
template <class T, class D = Tag<T>>
HWY_INLINE void transpose_by_halves(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  const D d;
  const hn::Half<D> half;
  constexpr int kHalf = kLanes<T> / 2;
  SCULLER_UNROLL for (int part = 0; part < 2; ++part, from += kHalf) {
    Vec<T> v[kHalf];
    SCULLER_UNROLL for (int i = 0; i < kHalf; ++i) {
      v[i] = hn::Combine(d, hn::LoadU(half, from + (i + kHalf) * from_stride),
                         hn::LoadU(half, from + i * from_stride));
    }
    SCULLER_UNROLL for (int round = 1; round < kHalf; round *= 2) {
      Vec<T> shuffled[kHalf];
      SCULLER_UNROLL for (int i = 0; i < kHalf / 2; ++i) {
        shuffled[2 * i] = hn::InterleaveLower(d, v[i], v[i + kHalf / 2]);
        shuffled[2 * i + 1] = hn::InterleaveUpper(d, v[i], v[i + kHalf / 2]);
      }
      SCULLER_UNROLL for (int i = 0; i < kHalf; ++i) v[i] = shuffled[i];
    }
    SCULLER_UNROLL for (int i = 0; i < kHalf; ++i, to += to_stride) hn::StoreU(v[i], d, to);
  }
}

// Transposes, extending the result's rows with zeros to `padded_rows` elements.
template <class T>
HWY_NOINLINE void transpose_padded(const T* from, int64_t from_stride, int64_t rows, int64_t cols,
                                   T* to, int64_t to_stride, int64_t padded_rows) {
  constexpr int64_t kSize = kLanes<T>;
  for (int64_t i = 0; i < rows; i += kSize) {
    for (int64_t j = 0; j < cols; j += kSize) {
      const T* block = from + i * from_stride + j;
      T* target = to + j * to_stride + i;
      if (i + kSize <= rows && j + kSize <= cols) {
        if constexpr (HWY_TARGET == HWY_AVX2) {
          transpose_by_halves(block, from_stride, target, to_stride);
        } else {
          transpose_block<T, true>(block, from_stride, kSize, kSize, target, to_stride, kSize);
        }
      } else {
        transpose_block<T, false>(block, from_stride, rows - i, std::min(kSize, cols - j), target,
                                  to_stride, std::min(kSize, padded_rows - i));
      }
    }
  }
}

template <class T>
void transpose(const T* from, int64_t from_stride, int64_t rows, int64_t cols, T* to,
               int64_t to_stride) {
  // Where the result's lines lie far apart, a few at a time are written from end to end.
  const int64_t band = to_stride > 4 * from_stride ? kLanes<T> : cols;
  for (int64_t j = 0; j < cols; j += band) {
    transpose_padded(from + j, from_stride, rows, std::min(band, cols - j), to + j * to_stride,
                     to_stride, rows);
  }
}

// Reads a few source rows side by side from end to end, an order that hardware prefetchers follow.
// A single row would write to every panel at once, and panels often share their cache sets.
template <class T>
void pack_rows(const T* source, int64_t stride, int64_t rows, int64_t cols, int64_t width,
               T* panels) {
  const Tag<T> d;
  constexpr int64_t kBand = 8;
  for (int64_t band = 0; band < rows; band += kBand) {
    const int64_t height = std::min(kBand, rows - band);
    for (int64_t first = 0; first < cols; first += width) {
      const T* from = source + band * stride + first;
      T* to = panels + first * rows + band * width;
      const int64_t count = std::min(width, cols - first);
      if (count == kMaxVectors * kLanes<T>) {
        for (int64_t i = 0; i < height; ++i, from += stride, to += width) {
          SCULLER_UNROLL for (int64_t j = 0; j < kMaxVectors * kLanes<T>; j += kLanes<T>) {
            hn::StoreU(hn::LoadU(d, from + j), d, to + j);
          }
        }
        continue;
      }
      for (int64_t i = 0; i < height; ++i, from += stride, to += width) {
        int64_t j = 0;
        for (; j + kLanes<T> <= count; j += kLanes<T>)
          hn::StoreU(hn::LoadU(d, from + j), d, to + j);
        if (j < count) hn::StoreU(hn::LoadN(d, from + j, count - j), d, to + j);
      }
    }
  }
}

template <class T>
void pack(MatrixView<T> source, int64_t rows, int64_t cols, int64_t width, T* panels) {
  if (source.col_stride == 1 || cols == 1) {
    return pack_rows(source.data, source.row_stride, rows, cols, width, panels);
  }
  for (int64_t first = 0; first < cols; first += width, panels += rows * width) {
    const int64_t count = std::min(width, cols - first);
    const int64_t padded = round_up(count, kLanes<T>);
    const T* from = source.from(0, first).data;
    if (source.row_stride == 1) {
      transpose_padded(from, source.col_stride, count, rows, panels, width, padded);
      continue;
    }
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < padded; ++j) {
        panels[i * width + j] = j < count ? from[i * source.row_stride + j * source.col_stride] : 0;
      }
    }
  }
}

template <class T>
void add(const T* from, int64_t count, T* to) {
  const Tag<T> d;
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) {
    hn::StoreU(hn::Add(hn::LoadU(d, to + i), hn::LoadU(d, from + i)), d, to + i);
  }
  for (; i < count; ++i) to[i] += from[i];
}

template <class T>
T dot(const T* x, const T* y, int64_t count) {
  const Tag<T> d;
  constexpr int kChains = 4;
  Vec<T> sums[kChains] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  int64_t i = 0;
  while (i + kChains * kLanes<T> <= count) {
    SCULLER_UNROLL for (int chain = 0; chain < kChains; ++chain, i += kLanes<T>) {
      sums[chain] = hn::MulAdd(hn::LoadU(d, x + i), hn::LoadU(d, y + i), sums[chain]);
    }
  }
  Vec<T> sum = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
  for (; i < count; i += kLanes<T>) {
    const size_t size = std::min(kLanes<T>, count - i);
    sum = hn::MulAdd(hn::LoadN(d, x + i, size), hn::LoadN(d, y + i, size), sum);
  }
  return hn::ReduceSum(d, sum);
}

template <class T>
constexpr MicroKernels<T> kTable = {kLanes<T>,
                                    kPanelVectors * kLanes<T>,
                                    kMaxVectors * kLanes<T>,
                                    kUnrolls<T>,
                                    multiply_panel<T>,
                                    pack<T>,
                                    transpose<T>,
                                    add<T>,
                                    dot<T>};

const MicroKernels<float>* float_kernels() { return &kTable<float>; }
const MicroKernels<double>* double_kernels() { return &kTable<double>; }

}  // namespace
}  // namespace sculler::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sculler::cpu {

HWY_EXPORT(float_kernels);
HWY_EXPORT(double_kernels);

template <>
const MicroKernels<float>& micro_kernels() {
  return *HWY_DYNAMIC_DISPATCH(float_kernels)();
}

template <>
const MicroKernels<double>& micro_kernels() {
  return *HWY_DYNAMIC_DISPATCH(double_kernels)();
}

}  // namespace sculler::cpu
#endif
