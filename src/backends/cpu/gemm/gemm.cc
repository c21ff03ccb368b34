#include "backends/cpu/gemm/gemm.h"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <span>
#include <type_traits>

#include "backends/cpu/balancing.h"
#include "backends/cpu/caches.h"
#include "backends/cpu/gemm/batches.h"
#include "backends/cpu/gemm/blocking.h"
#include "backends/cpu/gemm/microkernels.h"
#include "backends/cpu/gemm/outer_products.h"
#include "backends/cpu/gemm/prefetcher.h"
#include "backends/cpu/gemm/row_product.h"
#include "core/allocator.h"

namespace sculler::cpu {
namespace {

constexpr int64_t kMaxDepth = 512;
// A deeper block of unrolled tiles would have too few of them to fetch the next rows of a.
constexpr int64_t kUnrolledDepth = 384;
// The least that repays loading and storing the result.
constexpr int64_t kShallowDepth = 256;
// Rows of a that visit one panel of b before the next.
constexpr int64_t kBlockRows = 2 * kRowQuantum;
// Rows of a transposed a that are packed at a time.
constexpr int64_t kMostPackedRows = 32 * kRowQuantum;
// With no more rows than this, b is read too few times to repay packing.
constexpr int64_t kMaxRowsUnpacked = 24;
// Rows of an unpacked b that are read side by side: few enough for the hardware to prefetch.
constexpr int64_t kStreamedDepth = 32;
constexpr int64_t kCachedBytes = 32 << 10;
// An `a` with more elements is taken to lie beyond the L2 cache.
constexpr int64_t kStreamedElements = 1 << 16;
// And with more than these, beyond the L3 cache.
constexpr int64_t kDistantElements = 1 << 20;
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

template <class T>
int64_t panel_width_of(const MicroKernels<T>& kernels, const Gemm<T>& p) {
  return p.packed_b.data ? p.packed_b.width : kernels.width_for(p.n);
}

// How one thread cuts a product: b into blocks that stay in the L2 cache while every row of a
// passes over them, and a into blocks of rows that visit one panel of b before the next.
template <class T>
struct Blocking {
  Blocking(const MicroKernels<T>& kernels, const Gemm<T>& p) {
    constexpr int64_t kCached = kCachedBytes / sizeof(T);
    const bool is_packed = p.packed_b.data != nullptr;
    reads_in_place = !is_packed && p.b.col_stride == 1 && p.m <= kMaxRowsUnpacked;
    packs_b = !is_packed && !reads_in_place;
    width = panel_width_of(kernels, p);
    const bool streams_b = reads_in_place && p.n > width && p.k * p.b.row_stride > kCached;
    const int64_t block = l2_cache_bytes() / 16 * 7 / sizeof(T);
    // Where all rows fit the cache it is they that stay, and packed panels stream past them once.
    const bool keeps_a = is_packed && kernels.unrolls && p.m * kShallowDepth <= block;
    int64_t deepest = kernels.unrolls ? kUnrolledDepth : kMaxDepth;
    if (keeps_a) deepest = std::min(block / p.m, deepest);
    depth = even_block(p.k, streams_b ? kStreamedDepth : deepest);
    cols = even_block(p.n, block / depth / width * width, width);
    // The columns of a large transposed a lie far apart, often in the same few cache sets.
    packs_a = p.a.row_stride == 1 && p.m > 1 && depth * p.a.col_stride > 2 * kCached;
    // Short rows go more at a time.
    const int64_t short_rows = kEpilogueElements / std::max(std::min(cols, p.n), depth);
    rows = keeps_a ? p.m : std::max(kBlockRows, short_rows / kRowQuantum * kRowQuantum);
    const bool is_one_run = p.a.col_stride == 1 && p.a.row_stride == depth && !is_packed;
    fetches_a = (is_one_run || kernels.unrolls) && depth >= kLeastFetchingDepth &&
                p.m * p.k > (is_packed ? kDistantElements : kStreamedElements);
  }

  // A few last rows would not repay another pass over b.
  int64_t rows_from(int64_t row, int64_t total) const {
    return total - row <= rows + kRowQuantum ? total - row : rows;
  }
  int64_t a_stride() const { return skewed<T>(round_up(depth, kCacheLineBytes / sizeof(T))); }

  int64_t rows, cols, depth, width;
  bool reads_in_place, packs_b, packs_a, fetches_a;
};

template <class T>
std::span<const T> first_panel_of(const Gemm<T>& p) {
  if (!p.packed_b.data || p.n == 0) return {};
  return {p.packed_b.data, static_cast<size_t>(p.k * p.packed_b.width)};
}

// Multiplies by one block of b. Meanwhile it fetches the start of the `next` block, which may be
// empty, and during its last panel `needed_next`. A layer's first block packs a for the others.
template <class T>
void multiply_block(const MicroKernels<T>& kernels, const Blocking<T>& blocking, const Gemm<T>& p,
                    const Gemm<T>& next, std::span<const T> needed_next, T* packed_b, T* packed_a,
                    bool starts_layer) {
  const int64_t width = blocking.width, panel_count = ceil_div(p.n, width);
  // A last panel that ends inside a vector cannot be read in place.
  const int64_t readable = p.n % kernels.lanes == 0 ? p.n : p.n / width * width;
  const int64_t unpacked = blocking.reads_in_place ? readable : 0;
  PackedMatrix<T> panels = p.packed_b;
  if (!panels.data) {
    panels = {packed_b, width, p.k};
    if (unpacked < p.n) kernels.pack(p.b.from(0, unpacked), p.k, p.n - unpacked, width, packed_b);
  }

  int64_t depth_offsets[kMaxDepth];
  const int64_t a_step = blocking.packs_a ? 1 : p.a.col_stride;
  for (int64_t i = 0; a_step != 1 && i < p.k; ++i) depth_offsets[i] = i * a_step;

  Prefetcher later[2 + Epilogue::kMostStreams];
  Prefetcher &next_a = later[0], &next_b = later[1];
  if (blocking.packs_b && next.n > 0) {
    next_b = prefetch(next.b, next.k, next.n, ceil_div(p.m, blocking.rows) * panel_count);
  }
  PanelProduct<T> product{.depth = p.k,
                          .depth_offsets = a_step == 1 ? kAdjacent.data() : depth_offsets,
                          .alpha = p.alpha,
                          .accumulate = p.accumulate,
                          .is_adjacent = a_step == 1};
  for (int64_t row = 0; row < p.m; row += product.rows) {
    product.rows = blocking.rows_from(row, p.m);
    product.a = {p.a.from(row, 0).data, p.a.row_stride};
    if (blocking.packs_a) {
      T* const packed = packed_a + row * blocking.a_stride();
      if (starts_layer)
        kernels.pack(p.a.from(row, 0), product.rows, p.k, blocking.a_stride(), packed);
      product.a = {packed, blocking.a_stride()};
    }
    // The rows of a large `a` come from memory, so each block of them fetches the next.
    const bool is_last = row + product.rows == p.m;
    const Gemm<T>& owner = is_last ? next : p;
    const int64_t next_row = is_last ? 0 : row + product.rows;
    std::span<const T> adjacent_rows;
    next_a = {};
    const bool packs_next = is_last ? next.a.data != p.a.data : starts_layer;
    if (owner.n > 0 && (blocking.packs_a ? packs_next : blocking.fetches_a)) {
      const MatrixView<T> ahead = owner.a.from(next_row, 0);
      const int64_t count = blocking.rows_from(next_row, p.m);
      if (ahead.col_stride == 1 && ahead.row_stride == owner.k && !p.packed_b.data) {
        adjacent_rows = {ahead.data, static_cast<size_t>(count * owner.k)};
      } else {
        next_a = prefetch(ahead, count, owner.k, panel_count);
      }
    }
    const Interval rows = {row, row + product.rows};
    // They are fetched by the last panel but one.
    const size_t streams =
        kernels.unrolls
            ? p.epilogue.fetch(rows, {0, p.n}, std::max<int64_t>(panel_count - 1, 1), later + 2)
            : 0;
    const bool fetches = streams > 0 || next_a.instalment() + next_b.instalment() > 0;
    product.later = {later, fetches ? 2 + streams : 0};
    for (int64_t col = 0; col < p.n; col += width) {
      product.cols = std::min(width, p.n - col);
      product.b = col < unpacked ? p.b.data + col : panels.from(0, col - unpacked).data;
      product.b_stride = col < unpacked ? p.b.row_stride : width;
      product.c = {p.c + row * p.ldc + col, p.ldc};
      product.bias = p.bias ? p.bias + col : nullptr;
      // Panels that were packed long ago come from beyond the L2 cache.
      std::span<const T> upcoming;
      if (col + width >= p.n) {
        if (is_last) upcoming = needed_next;
      } else if (p.packed_b.data && row == 0) {
        upcoming = {panels.from(0, col + width).data, static_cast<size_t>(p.k * width)};
      }
      if (upcoming.empty() && !adjacent_rows.empty()) {
        const Interval part = share_of(col / width, panel_count, std::ssize(adjacent_rows));
        upcoming = adjacent_rows.subspan(part.begin, part.size());
      }
      product.waits_on_memory = !upcoming.empty() && !p.packed_b.data;
      product.upcoming = upcoming.data();
      product.upcoming_count = std::ssize(upcoming);
      kernels.multiply_panel(product);
    }
    p.epilogue(rows, {0, p.n});
  }
}

// `upcoming` is memory that the caller needs next.
template <class T>
void gemm_serial(const MicroKernels<T>& kernels, const Gemm<T>& p,
                 std::span<const T> upcoming = {}) {
  if (std::min(p.m, p.n) == 1 && p.a.col_stride == 1 && p.b.row_stride == 1 && !p.packed_b.data) {
    return store_each(p, [&](int64_t i, int64_t j) {
      return kernels.dot(p.a.from(i, 0).data, p.b.from(0, j).data, p.k);
    });
  }
  if constexpr (std::is_same_v<T, float>) {
    if (suits_outer_products(p)) return sum_outer_products(p);
  }

  const Blocking<T> blocking(kernels, p);
  if (blocking.packs_a && p.m > kMostPackedRows) {
    const int64_t rows = even_block(p.m, kMostPackedRows, kRowQuantum);
    for (int64_t i = 0; i * rows < p.m; ++i) {
      gemm_serial(kernels, part_of(p, block_at(i, rows, p.m), {0, p.n}, {0, p.k}));
    }
    return;
  }
  const int64_t b_size =
      p.packed_b.data ? 0 : blocking.depth * (blocking.packs_b ? blocking.cols : blocking.width);
  const int64_t a_size = blocking.packs_a ? p.m * blocking.a_stride() : 0;
  std::optional<Scratch<T>> memory;
  alignas(kAlignment) T small[kStackBytes / sizeof(T)];
  T* const scratch =
      a_size + b_size <= std::ssize(small) ? small : memory.emplace(a_size + b_size).data();

  // A layer of depth that had to be packed meets all columns. Otherwise the result's columns stay
  // in the cache through all layers.
  const int64_t layers = ceil_div(p.k, blocking.depth), strips = ceil_div(p.n, blocking.cols);
  const auto block_number = [&](int64_t i) {
    const int64_t layer = blocking.packs_a ? i / strips : i % layers;
    const int64_t strip = blocking.packs_a ? i % strips : i / layers;
    Gemm<T> block = part_of(p, {0, p.m}, block_at(strip, blocking.cols, p.n),
                            block_at(layer, blocking.depth, p.k));
    if (layer > 0) {
      block.accumulate = true;
      block.bias = nullptr;
    }
    if (layer + 1 < layers) block.epilogue = {};
    return block;
  };
  for (int64_t i = 0; i < layers * strips; ++i) {
    const Gemm<T> next = i + 1 < layers * strips ? block_number(i + 1) : Gemm<T>{};
    multiply_block(kernels, blocking, block_number(i), next,
                   next.n > 0 ? first_panel_of(next) : upcoming, scratch, scratch + b_size,
                   i % strips == 0);
  }
}

// How many ways each loop is cut.
struct Split {
  int64_t rows = 1;
  int64_t cols = 1;
  int64_t depth = 1;
  int64_t column_quantum = 1;
  double cost = std::numeric_limits<double>::infinity();  // of the largest share, in multiply-adds
  // Each share is this many pieces, of its rows or else of its columns.
  int64_t pieces = 1;
  bool cuts_rows = false;
};

// Costs per element, in multiply-adds.
constexpr double kReadA = 4, kPack = 12, kFetchB = 2, kExchange = 12, kSumPartial = 32;

template <class T>
double cost_of_a(const Gemm<T>& p) {
  return p.a.col_stride == 1 ? kReadA : kPack;
}

// Piece `index` of a share. Each takes half of what is left, so that threads which help each other
// out end close together.
Interval piece_of(Interval share, int64_t index, int64_t pieces, int64_t quantum) {
  const int64_t units = ceil_div(share.size(), quantum);
  const auto start = [&](int64_t i) {
    return i == pieces ? share.end : share.begin + (units - (units >> i)) * quantum;
  };
  return {start(index), start(index + 1)};
}

// Pieces share nothing and never wait for each other, so each reads and packs its own operands.
// The best split has the least arithmetic plus traffic in its largest piece.
template <class T>
Split split_into(const Gemm<T>& p, int64_t pieces, int64_t quantum) {
  Split best;
  for (int64_t depth = 1; depth <= std::min(pieces, ceil_div(p.k, kMaxDepth)); ++depth) {
    for (int64_t cols = 1; cols <= std::min(pieces / depth, ceil_div(p.n, quantum)); ++cols) {
      const int64_t rows = std::min(pieces / (depth * cols), p.m);
      const double m = ceil_div(p.m, rows);
      const double n = round_up(ceil_div(p.n, cols), quantum);
      const double k = ceil_div(p.k, depth);
      // The ops on either side give each thread whole rows, which are then in its own cache.
      const double exchanged = p.packed_b.data && cols * depth > 1 ? m * (k + n) : 0;
      const double cost = m * n * k + cost_of_a(p) * m * k + kExchange * exchanged +
                          (p.packed_b.data ? kFetchB : kPack) * n * k +
                          (depth > 1 ? kSumPartial * m * n : 0);
      if (cost < best.cost) best = {rows, cols, depth, quantum, cost};
    }
  }
  return best;
}

// A thread's share is several pieces where that costs little, so that a quicker one can help out.
template <class T>
Split choose_split(const MicroKernels<T>& kernels, const Gemm<T>& p, int64_t threads) {
  constexpr int64_t kFewestPieces = 4, kMostPieces = 16, kMostHalvings = 5;
  constexpr double kTolerance = 0.03;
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
  const int64_t width = panel_width_of(kernels, p);
  const bool keeps_panels_whole = p.packed_b.data || p.n >= 8 * threads * width;
  Split split = split_into(p, threads, keeps_panels_whole ? width : kernels.lanes);
  // Another piece reads one operand once more.
  const int64_t m = p.m / split.rows, n = p.n / split.cols;
  const double row_cut = (p.packed_b.data ? kFetchB : kPack) / m, column_cut = cost_of_a(p) / n;
  split.cuts_rows = row_cut < column_cut;
  const int64_t units = split.cuts_rows ? m / kRowQuantum : n / width;
  while (split.pieces <= kMostHalvings && units >> split.pieces > 0 &&
         split.cost >= (kPieceWork / 2 << split.pieces) &&
         split.pieces * std::min(row_cut, column_cut) <= kTolerance) {
    ++split.pieces;
  }
  return split;
}

template <class T>
void gemm_parallel(const MicroKernels<T>& kernels, const Gemm<T>& p, Split split) {
  // Every share of the depth but the first sums into a matrix of its own.
  std::optional<Scratch<T>> memory;
  T* const partials =
      split.depth > 1 ? memory.emplace((split.depth - 1) * p.m * p.n).data() : nullptr;
  const int64_t width = panel_width_of(kernels, p);
  const auto piece_at = [&](int64_t task) {
    const int64_t share = task / split.pieces, layer = share / (split.rows * split.cols);
    Gemm<T> whole = p;
    if (split.depth > 1) whole.epilogue = {};
    if (layer > 0) {
      whole.c = partials + (layer - 1) * p.m * p.n;
      whole.ldc = p.n;
      whole.accumulate = false;
      whole.bias = nullptr;
    }
    Interval rows = share_of(share / split.cols % split.rows, split.rows, p.m);
    Interval cols = share_of(share % split.cols, split.cols, p.n, split.column_quantum);
    Interval& cut = split.cuts_rows ? rows : cols;
    cut = piece_of(cut, task % split.pieces, split.pieces, split.cuts_rows ? kRowQuantum : width);
    return part_of(whole, rows, cols, share_of(layer, split.depth, p.k));
  };
  balanced_for(split.rows * split.cols * split.depth * split.pieces, 1,
               [&](int64_t begin, int64_t end) {
                 for (int64_t task = begin; task < end; ++task) {
                   const Gemm<T> piece = piece_at(task);
                   if (piece.m == 0 || piece.n == 0) continue;
                   std::span<const T> upcoming;
                   if ((task + 1) % split.pieces != 0 && p.packed_b.data) {
                     Gemm<T> next = piece_at(task + 1);
                     next.k = std::min<int64_t>(next.k, kUnrolledDepth);
                     upcoming = first_panel_of(next);
                   }
                   gemm_serial(kernels, piece, upcoming);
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
  if (p.n == 1 && p.ldc == 1 && p.a.row_stride == 1 && !p.bias && !p.packed_b.data) {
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
