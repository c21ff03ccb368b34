#include "backends/cpu/gemm/gemm.h"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <span>
#include <type_traits>

#include "backends/cpu/balancing.h"
#include "backends/cpu/gemm/batches.h"
#include "backends/cpu/gemm/blocking.h"
#include "backends/cpu/gemm/microkernels.h"
#include "backends/cpu/gemm/outer_products.h"
#include "backends/cpu/gemm/prefetcher.h"
#include "backends/cpu/gemm/row_product.h"
#include "core/allocator.h"

namespace sculler::cpu {
namespace {

// A packed block of b stays in the L2 cache while every row of a passes over it.
constexpr int64_t kBlockBytes = 448 << 10;
constexpr int64_t kMaxDepth = 512;
// Rows of a that visit one panel of b before the next; also the width of a packed block of a.
constexpr int64_t kBlockRows = 2 * kRowQuantum;
// With no more rows than this, b is read too few times to repay packing.
constexpr int64_t kMaxRowsUnpacked = 24;
// Rows of an unpacked b that are read side by side: few enough for the hardware to prefetch.
constexpr int64_t kStreamedDepth = 32;
constexpr int64_t kCachedBytes = 32 << 10;
// An `a` with more elements is taken to lie beyond the L2 cache.
constexpr int64_t kStreamedElements = 1 << 16;
// Shallower tiles lose more to the general kernel than fetching gains.
constexpr int64_t kLeastFetchingDepth = 32;
// Threads that run many small products would contend for the allocator's lock.
constexpr int64_t kStackBytes = 16 << 10;
// The fewest multiply-adds in a piece of work that another thread may take over.
constexpr int64_t kPieceWork = 1 << 21;

// The depth offsets of an `a` whose columns are adjacent.
constexpr auto kAdjacent = [] {
  std::array<int64_t, kMaxDepth> offsets{};
  for (int64_t i = 0; i < kMaxDepth; ++i) offsets[i] = i;
  return offsets;
}();

template <class T>
Gemm<T> part_of(Gemm<T> p, Interval rows, Interval cols, Interval depth) {
  p.m = rows.size();
  p.n = cols.size();
  p.k = depth.size();
  p.a = p.a.from(rows.begin, depth.begin);
  p.b = p.b.from(depth.begin, cols.begin);
  p.c += rows.begin * p.ldc + cols.begin;
  if (p.bias) p.bias += cols.begin;
  if (p.packed_b.data) p.packed_b = p.packed_b.from(depth.begin, cols.begin);
  p.epilogue = p.epilogue.from(rows.begin, cols.begin);
  return p;
}

// Fills c from `sum(i, j)`, one element at a time.
template <class T, class Sum>
void store_each(const Gemm<T>& p, Sum sum) {
  for (int64_t j = 0; j < p.n; ++j) {
    for (int64_t i = 0; i < p.m; ++i) {
      T& c = p.c[i * p.ldc + j];
      c = p.alpha * sum(i, j) + (p.bias ? p.bias[j] : 0) + (p.accumulate ? c : 0);
    }
  }
  p.epilogue({0, p.m}, {0, p.n});
}

template <class T>
bool is_dense(MatrixView<T> matrix, int64_t rows, int64_t cols) {
  return matrix.col_stride == 1 ? matrix.row_stride == cols
                                : matrix.row_stride == 1 && matrix.col_stride == rows;
}

template <class T>
Prefetcher prefetch(MatrixView<T> block, int64_t rows, int64_t cols, int64_t instalments) {
  if (block.col_stride == 1) return {block.data, rows, cols, block.row_stride, instalments};
  if (block.row_stride == 1) return {block.data, cols, rows, block.col_stride, instalments};
  return {};
}

// Multiplies by one block of b, whose first `unpacked` columns are read in place.
// `needed_next` is fetched during its last panel.
template <class T>
void multiply_block(const MicroKernels<T>& kernels, const Gemm<T>& p, int64_t unpacked, T* packed_b,
                    T* packed_a, Prefetcher next_b, std::span<const T> needed_next) {
  PackedMatrix<T> panels = p.packed_b;
  if (!panels.data) {
    panels = {packed_b, std::min(kernels.panel_width, round_up(p.n, kernels.lanes)), p.k};
    if (unpacked < p.n) {
      kernels.pack(p.b.from(0, unpacked), p.k, p.n - unpacked, panels.width, packed_b);
    }
  }
  const int64_t width = panels.width;

  int64_t depth_offsets[kMaxDepth];
  const int64_t a_step = packed_a ? kBlockRows : p.a.col_stride;
  for (int64_t i = 0; a_step != 1 && i < p.k; ++i) depth_offsets[i] = i * a_step;

  PanelProduct<T> product{.depth = p.k,
                          .depth_offsets = a_step == 1 ? kAdjacent.data() : depth_offsets,
                          .alpha = p.alpha,
                          .accumulate = p.accumulate};
  // Short rows go more at a time. A few last ones would not repay another pass over b.
  const int64_t block_rows = packed_a
                                 ? kBlockRows
                                 : std::max(kBlockRows, kEpilogueElements / std::max(p.n, p.k) /
                                                            kRowQuantum * kRowQuantum);
  // The rows of a large `a` come from memory, so each block fetches the next, if they are adjacent.
  const bool streams_a = p.a.col_stride == 1 && p.a.row_stride == p.k &&
                         p.k >= kLeastFetchingDepth && p.m * p.k > kStreamedElements &&
                         !p.packed_b.data;
  const int64_t panel_count = ceil_div(p.n, width);
  const int64_t most_rows = packed_a ? block_rows : block_rows + kRowQuantum;
  for (int64_t row = 0; row < p.m; row += product.rows) {
    product.rows = p.m - row <= most_rows ? p.m - row : block_rows;
    product.a = {p.a.from(row, 0).data, p.a.row_stride};
    Prefetcher next_a;
    if (const int64_t left = p.m - row - kBlockRows; packed_a && left > 0) {
      next_a = prefetch(p.a.from(row + kBlockRows, 0), std::min(left, kBlockRows), p.k,
                        ceil_div(p.n, width));
    }
    if (packed_a) {
      kernels.pack(p.a.from(row, 0).transposed(), p.k, product.rows, kBlockRows, packed_a);
      product.a = {packed_a, 1};
    }
    for (int64_t col = 0; col < p.n; col += width) {
      product.cols = std::min(width, p.n - col);
      product.b = col < unpacked ? p.b.data + col : panels.from(0, col - unpacked).data;
      product.b_stride = col < unpacked ? p.b.row_stride : width;
      product.c = {p.c + row * p.ldc + col, p.ldc};
      product.bias = p.bias ? p.bias + col : nullptr;
      // Panels that were packed long ago come from beyond the L2 cache.
      std::span<const T> upcoming;
      if (col + width >= p.n) {
        if (row + product.rows == p.m) upcoming = needed_next;
      } else if (p.packed_b.data && row == 0) {
        upcoming = {panels.from(0, col + width).data, static_cast<size_t>(p.k * width)};
      }
      if (streams_a && upcoming.empty()) {
        const int64_t next = row + product.rows;
        const Interval part =
            share_of(col / width, panel_count, std::min(block_rows, p.m - next) * p.k);
        upcoming = {p.a.from(next, 0).data + part.begin, static_cast<size_t>(part.size())};
      }
      product.waits_on_memory = !upcoming.empty() && !p.packed_b.data;
      product.upcoming = upcoming.data();
      product.upcoming_count = std::ssize(upcoming);
      next_a.step();
      next_b.step();
      kernels.multiply_panel(product);
    }
    p.epilogue({row, row + product.rows}, {0, p.n});
  }
}

// Nothing where the block lies outside b, or b is not packed yet.
template <class T>
std::span<const T> first_panel_of(const Gemm<T>& p, Interval depth, int64_t col) {
  if (!p.packed_b.data || col >= p.n) return {};
  return {p.packed_b.from(depth.begin, col).data,
          static_cast<size_t>(depth.size() * p.packed_b.width)};
}

// `upcoming` is memory that the caller needs next.
template <class T>
void gemm_serial(const MicroKernels<T>& kernels, const Gemm<T>& p,
                 std::span<const T> upcoming = {}) {
  if (p.m == 1 && p.packed_b.data && p.a.col_stride == 1) {
    kernels.multiply_row(p);
    return p.epilogue({0, 1}, {0, p.n});
  }
  if (std::min(p.m, p.n) == 1 && p.a.col_stride == 1 && p.b.row_stride == 1) {
    return store_each(p, [&](int64_t i, int64_t j) {
      return kernels.dot(p.a.from(i, 0).data, p.b.from(0, j).data, p.k);
    });
  }
  if constexpr (std::is_same_v<T, float>) {
    if (suits_outer_products(p)) return sum_outer_products(p);
  }

  constexpr int64_t kCached = kCachedBytes / sizeof(T);
  const int64_t width = p.packed_b.data ? p.packed_b.width : kernels.panel_width;
  const bool reads_in_place = !p.packed_b.data && p.b.col_stride == 1 && p.m <= kMaxRowsUnpacked;
  const bool packs_b = !p.packed_b.data && !reads_in_place;
  const bool streams_b = reads_in_place && p.n > width && p.k * p.b.row_stride > kCached;
  const int64_t depth = even_block(p.k, streams_b ? kStreamedDepth : kMaxDepth);
  const int64_t cols = even_block(p.n, kBlockBytes / sizeof(T) / depth, width);
  // The columns of a large transposed a lie far apart, often in the same few cache sets.
  const bool packs_a = p.a.row_stride == 1 && p.m > 1 && depth * p.a.col_stride > 2 * kCached;

  const int64_t b_size = p.packed_b.data ? 0 : depth * (packs_b ? cols : width);
  std::optional<Scratch<T>> memory;
  const int64_t size = b_size + (packs_a ? depth * kBlockRows : 0);
  alignas(kAlignment) T small[kStackBytes / sizeof(T)];
  T* const scratch = size <= std::ssize(small) ? small : memory.emplace(size).data();
  for (int64_t j = 0; j * cols < p.n; ++j) {
    for (int64_t i = 0; i * depth < p.k; ++i) {
      Gemm<T> block = part_of(p, {0, p.m}, block_at(j, cols, p.n), block_at(i, depth, p.k));
      if (i > 0) {
        block.accumulate = true;
        block.bias = nullptr;
      }
      if ((i + 1) * depth < p.k) block.epilogue = {};
      // A last panel that ends inside a vector cannot be read in place.
      const int64_t readable = block.n % kernels.lanes == 0 ? block.n : block.n / width * width;
      const Interval next = block_at(i + 1, depth, p.k);
      Prefetcher next_b;
      if (packs_b && next.size() > 0) {
        next_b = prefetch(p.b.from(next.begin, j * cols), next.size(), block.n,
                          ceil_div(p.m, kBlockRows) * ceil_div(block.n, width));
      }
      std::span<const T> needed_next = next.size() > 0
                                           ? first_panel_of(p, next, j * cols)
                                           : first_panel_of(p, {0, depth}, (j + 1) * cols);
      if (needed_next.empty()) needed_next = upcoming;
      multiply_block(kernels, block, reads_in_place ? readable : 0, scratch,
                     packs_a ? scratch + b_size : nullptr, next_b, needed_next);
    }
  }
}

// How many ways each loop is cut.
struct Split {
  int64_t rows = 1;
  int64_t cols = 1;
  int64_t depth = 1;
  int64_t column_quantum = 1;
  double cost = std::numeric_limits<double>::infinity();  // of the largest piece, in multiply-adds
};

// Pieces share nothing and never wait for each other, so each reads and packs its own operands.
// The best split has the least arithmetic plus traffic in its largest piece.
template <class T>
Split split_into(const Gemm<T>& p, int64_t pieces, int64_t quantum) {
  // Costs per element, in multiply-adds.
  constexpr double kReadA = 4, kPackB = 8, kFetchB = 2, kExchange = 12, kSumPartial = 32;
  Split best;
  for (int64_t depth = 1; depth <= std::min(pieces, ceil_div(p.k, kMaxDepth)); ++depth) {
    for (int64_t cols = 1; cols <= std::min(pieces / depth, ceil_div(p.n, quantum)); ++cols) {
      const int64_t rows = std::min(pieces / (depth * cols), p.m);
      const double m = ceil_div(p.m, rows);
      const double n = round_up(ceil_div(p.n, cols), quantum);
      const double k = ceil_div(p.k, depth);
      // The ops on either side give each thread whole rows, which are then in its own cache.
      const double exchanged = p.packed_b.data && cols * depth > 1 ? m * (k + n) : 0;
      const double cost = m * n * k + kReadA * m * k + kExchange * exchanged +
                          (p.packed_b.data ? kFetchB : kPackB) * n * k +
                          (depth > 1 ? kSumPartial * m * n : 0);
      if (cost < best.cost) best = {rows, cols, depth, quantum, cost};
    }
  }
  return best;
}

// A thread's share is several pieces where that costs little, so that a quicker one can help out.
template <class T>
Split choose_split(const MicroKernels<T>& kernels, const Gemm<T>& p, int64_t threads) {
  constexpr int64_t kFewestPieces = 4, kMostPieces = 16;
  constexpr double kTolerance = 1.015;
  if constexpr (std::is_same_v<T, float>) {
    if (suits_outer_products(p)) {
      // A share of the depth costs a partial result.
      constexpr int64_t kLeastDepth = 384, kAmpleDepth = 1536;
      const auto [rows, cols] = outer_product_blocks(p);
      if (rows * cols >= kFewestPieces * threads) return {rows, cols, 1, kernels.panel_width};
      if (rows * cols == 1 && p.k >= threads * kLeastDepth) {
        return {.depth =
                    threads * std::clamp<int64_t>(p.k / (threads * kAmpleDepth), 1, kMostPieces)};
      }
    }
  }
  if (p.packed_b.data) return split_into(p, threads, p.packed_b.width);
  Split best = split_into(p, threads, kernels.lanes);
  const double share = best.cost;
  for (int64_t pieces = kFewestPieces; pieces <= kMostPieces && share >= pieces * kPieceWork;
       pieces *= 2) {
    const Split finer = split_into(p, threads * pieces, kernels.panel_width);
    if (finer.cost * pieces > share * kTolerance) break;
    best = finer;
  }
  return best;
}

template <class T>
void gemm_parallel(const MicroKernels<T>& kernels, const Gemm<T>& p, Split split) {
  // Every share of the depth but the first sums into a matrix of its own.
  std::optional<Scratch<T>> memory;
  T* const partials =
      split.depth > 1 ? memory.emplace((split.depth - 1) * p.m * p.n).data() : nullptr;
  balanced_for(split.rows * split.cols * split.depth, 1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t layer = task / (split.rows * split.cols);
      Gemm<T> whole = p;
      if (split.depth > 1) whole.epilogue = {};
      if (layer > 0) {
        whole.c = partials + (layer - 1) * p.m * p.n;
        whole.ldc = p.n;
        whole.accumulate = false;
        whole.bias = nullptr;
      }
      gemm_serial(kernels,
                  part_of(whole, share_of(task / split.cols % split.rows, split.rows, p.m),
                          share_of(task % split.cols, split.cols, p.n, split.column_quantum),
                          share_of(layer, split.depth, p.k)));
    }
  });
  if (split.depth == 1) return;
  const int64_t band = ceil_div(kCachedBytes / sizeof(T), p.n);
  parallel_for(p.m, band, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += band) {
      const Interval rows = {first, std::min(first + band, end)};
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        for (int64_t layer = 0; layer < split.depth - 1; ++layer) {
          kernels.add(partials + (layer * p.m + row) * p.n, p.n, p.c + row * p.ldc);
        }
      }
      p.epilogue(rows, {0, p.n});
    }
  });
}

// The time of a product in multiply-adds, counting a thin side as the memory traffic it causes.
template <class T>
int64_t work_of(const Gemm<T>& p) {
  constexpr int64_t kThin = 8;
  constexpr int64_t kEpilogueCost = 8;
  return std::max(p.m, kThin) * std::max(p.n, kThin) * (p.k + (p.epilogue ? kEpilogueCost : 0));
}

template <class T>
void multiply(const Gemm<T>& p) {
  if constexpr (std::is_same_v<T, float>) {
    if (suits_row_product(p)) return multiply_row(p);
  }
  const MicroKernels<T>& kernels = micro_kernels<T>();
  const int64_t threads = std::min<int64_t>(num_threads(), work_of(p) / kMinWorkPerThread);
  if (threads <= 1) return gemm_serial(kernels, p);
  gemm_parallel(kernels, p, choose_split(kernels, p, threads));
}

}  // namespace

template <class T>
int64_t packed_width(int64_t cols) {
  return micro_kernels<T>().width_for(cols);
}

template <class T>
void pack_matrix(MatrixView<T> source, int64_t rows, int64_t cols, T* panels) {
  constexpr int64_t kGrain = 1 << 14;
  const MicroKernels<T>& kernels = micro_kernels<T>();
  const int64_t width = packed_width<T>(cols);
  parallel_for(ceil_div(cols, width), ceil_div(kGrain, rows * width),
               [&](int64_t begin, int64_t end) {
                 kernels.pack(source.from(0, begin * width), rows,
                              std::min(end * width, cols) - begin * width, width,
                              panels + begin * width * rows);
               });
}

template <class T>
void gemm(const Gemm<T>& p) {
  if (p.m == 0 || p.n == 0) return;
  if (p.k == 0) return store_each(p, [](int64_t, int64_t) { return T{0}; });
  if (p.n == 1 && p.ldc == 1 && p.a.row_stride == 1 && !p.bias) {
    // A column of results would fill one lane; as a row it fills them all.
    multiply<T>({1, p.m, p.k, p.b.transposed(), p.a.transposed(), p.c, p.m, p.alpha, p.accumulate});
    return p.epilogue({0, p.m}, {0, 1});
  }
  multiply(p);
}

void share_products(int64_t count, int64_t work, FunctionRef<void(int64_t index)> multiply) {
  // Whole products go to threads while they divide evenly; the others are each shared by all.
  const int64_t threads = num_threads();
  const int64_t whole = work < threads * kMinWorkPerThread ? count : count - count % threads;
  const auto multiply_each = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) multiply(i);
  };
  const int64_t piece = ceil_div(kPieceWork, work);
  if (whole > threads * piece) {
    balanced_for(whole, piece, multiply_each);
  } else {
    parallel_for(whole, ceil_div(kMinWorkPerThread, work), multiply_each);
  }
  multiply_each(whole, count);
}

template <class T>
void gemm_batched(int64_t count, FunctionRef<Gemm<T>(int64_t index)> problem_at) {
  if (count == 0) return;
  const Gemm<T> first = problem_at(0);
  const int64_t work = std::max<int64_t>(work_of(first), 1);
  // A small product would spend most of its time waiting for its operands.
  const bool is_small = work < 2 * kMinWorkPerThread && std::min({first.m, first.n, first.k}) > 1;
  const bool fetches_next = is_small && count * first.m * first.k > kStreamedElements &&
                            is_dense(first.a, first.m, first.k);
  share_products(count, work, [&](int64_t i) {
    if (!fetches_next || i + 1 == count) return gemm(problem_at(i));
    gemm_serial(micro_kernels<T>(), problem_at(i),
                {problem_at(i + 1).a.data, static_cast<size_t>(first.m * first.k)});
  });
}

template int64_t packed_width<float>(int64_t);
template int64_t packed_width<double>(int64_t);
template void pack_matrix(MatrixView<float>, int64_t, int64_t, float*);
template void gemm(const Gemm<float>&);
template void gemm(const Gemm<double>&);
template void gemm_batched(int64_t, FunctionRef<Gemm<float>(int64_t)>);
template void gemm_batched(int64_t, FunctionRef<Gemm<double>(int64_t)>);

}  // namespace sculler::cpu
