// Tiled attention, after FlashAttention-2 (Dao, 2023). Scores exist only a cache-sized tile at a
// time, and the backward pass makes them again. Each block of keys is packed once, and then meets
// every tile of queries.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <span>

#include "backends/cpu/balancing.h"
#include "backends/cpu/caches.h"
#include "backends/cpu/gemm/blocking.h"
#include "backends/cpu/gemm/microkernels.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/random/philox.h"
#include "backends/cpu/softmax/lines.h"
#include "backends/cpu/softmax/panels.h"
#include "backends/cpu/strided/simd_runs.h"

namespace sculler::cpu {
namespace {

constexpr float kMasked = -std::numeric_limits<float>::infinity();

constexpr int64_t kBlockKeys = 256;
// A forward tile stays in the L1 cache. A backward tile's height is also the depth of two of its
// products, which need more to repay loading and storing their sums.
constexpr int64_t kForwardRows = 24;
constexpr int64_t kBackwardRows = 96;
// Long sequences gain more from using each panel of keys and values for several register tiles.
constexpr int64_t kTallForwardRows = 96;
// Queries that share the packing of a block, and whose outputs stay in the L2 cache.
constexpr int64_t kChunkQueries = 32 * kRowQuantum;
constexpr int64_t kLeastOwnQueries = 64;  // that repay a thread for packing every head
constexpr int64_t kTasksPerThread = 4;
constexpr int64_t kPiecesPerThread = 16;

static_assert(kBlockKeys <= RandomWords<uint32_t>::kMaxCount);

template <class T>
constexpr bool kIsFloat = std::is_same_v<T, float>;

// One head of a tensor of [batch, length, heads, head_dim].
template <class T>
Matrix<T> head_of(const Tensor& x, int64_t batch, int64_t head) {
  return {x.data<T>() + batch * x.stride(0) + head * x.stride(2), x.stride(1)};
}

// `sums` has no gaps between its rows.
template <class T>
void store(const float* sums, int64_t rows, int64_t cols, Matrix<T> to) {
  if constexpr (kIsFloat<T>) {
    for (int64_t i = 0; i < rows; ++i) std::copy_n(sums + i * cols, cols, to.row(i));
  } else {
    pair_kernels()->round_rows(sums, cols, rows, cols, to.data, to.stride);
  }
}

Tensor with_adjacent_columns(const Tensor& x) { return x.stride(-1) == 1 ? x : in_c_order(x); }

// As [batch, heads, queries, keys], in bool or float32, with strides of 0 where it is broadcast.
Tensor prepared_mask(const Tensor& mask, const Dims& shape) {
  if (!mask.defined()) return mask;
  Tensor held = mask.dtype() == DType::kBool ? mask : in_dtype(mask, DType::kFloat32);
  if (held.rank() > 0 && held.stride(-1) != 0) held = with_adjacent_columns(held);
  Ints strides(shape.size(), 0);
  for (int axis = 1; axis <= held.rank(); ++axis) {
    if (held.size(-axis) > 1) strides[shape.size() - axis] = held.stride(-axis);
  }
  return held.alias(shape, strides);
}

// Where a tile of scores lies.
struct Place {
  int64_t batch;
  int64_t head;
  Interval rows;
  Interval keys;
};

// Fetches the same rows of several tensors over `calls` products of panels.
template <class T>
void fetch_rows(std::initializer_list<const Tensor*> tensors, int64_t batch, int64_t head,
                Interval rows, int64_t calls, Prefetcher* later) {
  for (const Tensor* x : tensors) {
    const Matrix<T> matrix = head_of<T>(*x, batch, head).from(rows.begin);
    *later++ = {matrix.data, rows.size(), x->size(3), matrix.stride, calls};
  }
}

struct Problem {
  explicit Problem(Args args)
      : query(with_adjacent_columns(args[0].as<Tensor>())),
        key(with_adjacent_columns(args[1].as<Tensor>())),
        value(with_adjacent_columns(args[2].as<Tensor>())),
        mask(prepared_mask(args[3].as<Tensor>(), {batches, heads, queries, keys})),
        is_causal(args[6].as<bool>()),
        scale(
            static_cast<float>(args[7].as<std::optional<double>>().value_or(1 / std::sqrt(dim)))) {
    if (const double p = args[5].as<double>(); p > 0) {
      dropout_key = RandomKey::of(args[4].as<Tensor>());
      dropout.emplace(p, true);
    }
  }

  int64_t group_size() const { return heads / key_heads; }
  // The keys that any of these queries may see.
  int64_t visible_keys(Interval rows) const { return is_causal ? std::min(keys, rows.end) : keys; }
  // A row's index in [batch, heads, queries].
  int64_t row_index(int64_t batch, int64_t head, int64_t row) const {
    return (batch * heads + head) * queries + row;
  }
  // Whether a task fetches the operands of the next head, whose short rows no hardware foresees.
  bool fetches_after(int64_t batch, int64_t head) const {
    return products.unrolls && queries > 1 && keys <= kBlockKeys &&
           (batch + 1 < batches || head + 1 < heads) &&
           query.numel() * int64_t{sizeof(float)} > 2 * l2_cache_bytes();
  }
  int64_t forward_rows() const {
    return products.unrolls && keys > kBlockKeys && !is_causal ? kTallForwardRows : kForwardRows;
  }
  // The size of about `count` blocks of keys, in whole panels.
  int64_t block_for(int64_t count) const {
    const int64_t size = ceil_div(keys, count), width = products.width_for(size);
    return count == 1 ? size : std::min(round_up(size, width), kBlockKeys / width * width);
  }
  int64_t threads() const {
    constexpr int64_t kThin = 8;  // fewer queries wait for the keys to arrive
    const double work = static_cast<double>(batches * heads * std::max(queries, kThin)) *
                        static_cast<double>(keys) * static_cast<double>(dim + value_dim);
    return static_cast<int64_t>(std::clamp<double>(work / kMinWorkPerThread, 1, num_threads()));
  }

  Tensor query, key, value;
  int64_t batches = query.size(0), queries = query.size(1), heads = query.size(2);
  int64_t keys = key.size(1), key_heads = key.size(2);
  int64_t dim = query.size(3), value_dim = value.size(3);
  Tensor mask;
  bool is_causal;
  float scale;
  RandomKey dropout_key;
  std::optional<DropoutRule> dropout;
  const MicroKernels<float>& products = micro_kernels<float>();
  const LineKernels& lines = line_kernels();
};

// One thread's means of making tiles of scores, for both passes.
template <class T>
class Scorer {
 public:
  Scorer(const Problem& problem, int64_t block_keys, int64_t most_rows)
      : p_(problem),
        stride_(skewed<float>(round_up(block_keys, kCacheLineBytes / sizeof(float)))),
        scores_((most_rows + 1) * stride_),
        shared_mask_(&scores_[most_rows * stride_]),
        keys_(most_rows, p_.dim, block_keys),
        words_(p_.dropout_key) {}

  int64_t stride() const { return stride_; }

  void pack_keys(Matrix<T> keys, int64_t count) {
    keys_.pack(keys.view().transposed(), p_.dim, count);
  }

  // Scaled and masked. The tile's keys start where the packed ones do.
  ScoreTile score(const Place& at, std::span<Prefetcher> later = {}) {
    const ScoreTile tile{scores_.data(), at.rows.size(), at.keys.size(), stride_};
    const Matrix<T> queries = head_of<T>(p_.query, at.batch, at.head).from(at.rows.begin);
    TileProduct product{
        tile.rows, round_up(tile.cols, keys_.quantum()), p_.dim, {tile.data, stride_}, p_.scale};
    if (p_.mask.defined() && p_.mask.stride(2) == 0) {
      load_mask(at, {shared_mask_, 1, tile.cols, stride_}, product.cols);
      product.bias = shared_mask_;
    } else if (p_.mask.defined()) {
      load_mask(at, tile, product.cols);
      product.accumulate = true;
    }
    product.later = later;
    keys_.multiply(queries, product);
    if (p_.is_causal) {
      for (int64_t i = 0; i < tile.rows; ++i) {
        const int64_t seen =
            std::clamp<int64_t>(at.rows.begin + i + 1 - at.keys.begin, 0, tile.cols);
        std::fill(tile.row(i) + seen, tile.row(i) + tile.cols, kMasked);
      }
    }
    return tile;
  }

  // The words that `dropout` would use for this row of the whole array of scores.
  const uint32_t* dropout_words(const Place& at, int64_t row) {
    const int64_t index = p_.row_index(at.batch, at.head, at.rows.begin + row);
    return words_.draw(index * p_.keys + at.keys.begin, at.keys.size());
  }

 private:
  void load_mask(const Place& at, ScoreTile tile, int64_t padded_cols) const {
    const Tensor& mask = p_.mask;
    const bool is_boolean = mask.dtype() == DType::kBool;
    const int64_t first = at.batch * mask.stride(0) + at.head * mask.stride(1) +
                          at.rows.begin * mask.stride(2) + at.keys.begin * mask.stride(3);
    const int64_t count = mask.stride(3) == 0 ? 1 : tile.cols;
    for (int64_t i = 0; i < tile.rows; ++i) {
      const int64_t offset = first + i * mask.stride(2);
      float* const row = tile.row(i);
      if (is_boolean) {
        p_.lines.to_additive(mask.data<bool>() + offset, count, row);
      } else {
        std::copy_n(mask.data<float>() + offset, count, row);
      }
      std::fill(row + count, row + padded_cols, row[0]);
    }
  }

  const Problem& p_;
  int64_t stride_;
  Scratch<float> scores_;
  float* shared_mask_;  // the one row of a mask that is the same for all queries
  Panels<T> keys_;
  RandomWords<uint32_t> words_;
};

// Runs `count` tasks on `threads` threads, with workers from `make_worker()`. A thread takes
// neighbouring heads, as the products around it do.
template <class MakeWorker>
void run_tasks(int64_t count, int64_t threads, const MakeWorker& make_worker) {
  const auto run = [&](int64_t begin, int64_t end) {
    auto worker = make_worker();
    for (int64_t task = begin; task < end; ++task) worker.run(task);
  };
  if (threads == 1) return run(0, count);
  balanced_for(count, ceil_div(count, kPiecesPerThread * threads), run);
}

// A task is a chunk of one head's queries.
template <class T>
class ForwardWorker {
 public:
  ForwardWorker(const Problem& problem, const TensorList& results, int64_t chunk)
      : p_(problem),
        output_(results[0]),
        normalizers_{results[1].data<float>(), results[2].data<float>()},
        chunk_(chunk),
        height_(std::min(p_.forward_rows(), p_.queries)),
        block_(p_.block_for(ceil_div(p_.keys, kBlockKeys))),
        scorer_(p_, std::min(block_, p_.keys), height_),
        values_(height_, std::min(block_, p_.keys), p_.value_dim),
        sums_(kIsFloat<T> ? 1 : chunk * p_.value_dim) {}

  void run(int64_t task) {
    const int64_t chunks = ceil_div(p_.queries, chunk_);
    const int64_t batch = task / chunks / p_.heads;
    const int64_t head = task / chunks % p_.heads;
    // Under a causal mask the last chunk has the most work, so it goes first.
    const Interval chunk = block_at(chunks - 1 - task % chunks, chunk_, p_.queries);
    const Matrix<T> keys = head_of<T>(p_.key, batch, head / p_.group_size());
    const Matrix<T> values = head_of<T>(p_.value, batch, head / p_.group_size());
    const Matrix<T> output = head_of<T>(output_, batch, head).from(chunk.begin);
    Matrix<float> sums{sums_.data(), p_.value_dim};
    if constexpr (kIsFloat<T>) sums = output;
    Prefetcher next_head[3];
    std::span<Prefetcher> later;
    if (chunks == 1 && p_.fetches_after(batch, head)) {
      const int64_t next_batch = batch + (head + 1) / p_.heads, next = (head + 1) % p_.heads;
      const int64_t calls =
          ceil_div(p_.queries, height_) * ceil_div(p_.keys, p_.products.widest_panel);
      fetch_rows<T>({&p_.key, &p_.value}, next_batch, next / p_.group_size(), {0, p_.keys}, calls,
                    next_head);
      fetch_rows<T>({&p_.query}, next_batch, next, chunk, calls, next_head + 2);
      later = next_head;
    }
    const int64_t visible = p_.visible_keys(chunk);
    for (int64_t first = 0; first < visible; first += block_) {
      const int64_t end = std::min(visible, first + block_);
      scorer_.pack_keys(keys.from(first), end - first);
      values_.pack(values.from(first).view(), end - first, p_.value_dim);
      for (int64_t row = chunk.begin; row < chunk.end; row += height_) {
        const Interval rows{row, std::min(chunk.end, row + height_)};
        const Interval seen{first, std::min(end, p_.visible_keys(rows))};
        if (seen.size() > 0) attend({batch, head, rows, seen}, sums.from(row - chunk.begin), later);
      }
    }
    if constexpr (!kIsFloat<T>) store(sums.data, chunk.size(), p_.value_dim, output);
  }

 private:
  void attend(const Place& at, Matrix<float> out, std::span<Prefetcher> later) {
    const ScoreTile tile = scorer_.score(at, later);
    const Normalizers rows = normalizers_.from(p_.row_index(at.batch, at.head, at.rows.begin));
    const bool continues = at.keys.begin > 0;
    if (!continues) {
      std::fill_n(rows.largest, tile.rows, kMasked);
      std::fill_n(rows.total, tile.rows, 0.0F);
    }
    float factors[kTallForwardRows];
    p_.lines.accumulate(tile, rows, factors);
    if (continues) p_.lines.scale_rows(out.data, tile.rows, p_.value_dim, out.stride, factors);
    for (int64_t i = 0; p_.dropout && i < tile.rows; ++i) {
      p_.dropout->apply(scorer_.dropout_words(at, i), tile.row(i), tile.cols, tile.row(i));
    }
    values_.multiply(Matrix<float>{tile.data, tile.stride},
                     {tile.rows, p_.value_dim, tile.cols, out, 1, continues});
    if (at.keys.end < p_.visible_keys(at.rows)) return;
    for (int64_t i = 0; i < tile.rows; ++i) factors[i] = rows.total[i] == 0 ? 0 : 1 / rows.total[i];
    p_.lines.scale_rows(out.data, tile.rows, p_.value_dim, out.stride, factors);
  }

  const Problem& p_;
  const Tensor& output_;
  Normalizers normalizers_;
  int64_t chunk_;
  int64_t height_;
  int64_t block_;
  Scorer<T> scorer_;
  Panels<T> values_;
  Scratch<float> sums_;  // of a chunk, unless they go straight to the output
};

template <class T>
void forward(TensorList& results, Args args) {
  const Problem p(args);
  const int64_t threads = p.threads();
  const int64_t heads = p.batches * p.heads;
  // A lone sequence is shared out as the products around it are, so its rows stay in one cache.
  if (p.batches == 1 && !p.is_causal && p.queries >= threads * kLeastOwnQueries &&
      p.queries <= threads * kChunkQueries) {
    const int64_t chunk = ceil_div(p.queries, threads), chunks = ceil_div(p.queries, chunk);
    return parallel_for(chunks, 1, [&](int64_t begin, int64_t end) {
      ForwardWorker<T> worker(p, results, chunk);
      for (int64_t head = 0; head < heads; ++head) {
        for (int64_t i = begin; i < end; ++i) worker.run(head * chunks + chunks - 1 - i);
      }
    });
  }
  const int64_t wanted = threads == 1 ? 1 : ceil_div(kTasksPerThread * threads, heads);
  const int64_t chunk =
      even_block(p.queries, std::min(kChunkQueries, ceil_div(p.queries, wanted)), kForwardRows);
  run_tasks(heads * ceil_div(p.queries, chunk), threads,
            [&] { return ForwardWorker<T>(p, results, chunk); });
}

// What the backward pass reads and writes beyond the forward pass's inputs.
struct Gradients {
  Tensor of_output, output, largest, total;
  Tensor of_key, of_value, of_scores;
  // Where there are too few heads for the threads, these share out each head's blocks of keys. Each
  // share then has a gradient of the query to itself, and they are summed in order at the end.
  TensorList of_query;
  int64_t block;
};

// A task is a share of the keys of one head of key and value.
template <class T>
class BackwardWorker {
 public:
  BackwardWorker(const Problem& problem, const Gradients& gradients)
      : p_(problem),
        g_(gradients),
        block_(std::min(g_.block, p_.keys)),
        height_(even_block(p_.queries, kBackwardRows + kBackwardRows / 4, kRowQuantum / 4)),
        scorer_(p_, block_, height_),
        slopes_(height_ * scorer_.stride()),
        keys_(height_, block_, p_.dim),
        values_(height_, p_.value_dim, block_),
        queries_(block_, height_, p_.dim),
        of_outputs_(block_, height_, p_.value_dim),
        of_keys_(block_ * p_.dim),
        of_values_(block_ * p_.value_dim),
        expected_(p_.group_size() * p_.queries),
        widened_(2 * p_.value_dim) {}

  void run(int64_t task) {
    const int64_t shares = g_.of_query.size();
    const int64_t share = task % shares;
    const int64_t batch = task / shares / p_.key_heads;
    const int64_t key_head = task / shares % p_.key_heads;
    for (int64_t i = share; i * block_ < p_.keys; i += shares) {
      run_block(batch, key_head, block_at(i, block_, p_.keys), share);
    }
  }

 private:
  void run_block(int64_t batch, int64_t key_head, Interval block, int64_t share) {
    const Matrix<T> keys = head_of<T>(p_.key, batch, key_head).from(block.begin);
    const Matrix<T> values = head_of<T>(p_.value, batch, key_head).from(block.begin);
    scorer_.pack_keys(keys, block.size());
    keys_.pack(keys.view(), block.size(), p_.dim);
    values_.pack(values.view().transposed(), p_.value_dim, block.size());
    std::fill_n(of_keys_.data(), block.size() * p_.dim, 0.0F);
    std::fill_n(of_values_.data(), block.size() * p_.value_dim, 0.0F);
    for (int64_t member = 0; member < p_.group_size(); ++member) {
      const int64_t head = key_head * p_.group_size() + member;
      for (int64_t row = 0; row < p_.queries; row += height_) {
        const Interval rows{row, std::min(p_.queries, row + height_)};
        const Place at{
            batch, head, rows, {block.begin, std::min(block.end, p_.visible_keys(rows))}};
        float* const expected = expected_.data() + member * p_.queries + row;
        if (at.keys.size() <= 0) continue;
        // A share's first block is seen by every query that sees a later one.
        if (block.begin == share * block_) find_expected(at, expected);
        differentiate(at, expected, g_.of_query[share]);
      }
    }
    store(of_keys_.data(), block.size(), p_.dim,
          head_of<T>(g_.of_key, batch, key_head).from(block.begin));
    store(of_values_.data(), block.size(), p_.value_dim,
          head_of<T>(g_.of_value, batch, key_head).from(block.begin));
  }

  // The sum of probability times gradient over all keys is the output times its gradient.
  void find_expected(const Place& at, float* expected) const {
    const Matrix<T> output = head_of<T>(g_.output, at.batch, at.head).from(at.rows.begin);
    const Matrix<T> of_output = head_of<T>(g_.of_output, at.batch, at.head).from(at.rows.begin);
    for (int64_t i = 0; i < at.rows.size(); ++i) {
      expected[i] = p_.products.dot(in_float32(output.row(i), 0), in_float32(of_output.row(i), 1),
                                    p_.value_dim);
    }
  }

  const float* in_float32(const T* row, int slot) const {
    if constexpr (kIsFloat<T>) {
      return row;
    } else {
      float* const wide = widened_.data() + slot * p_.value_dim;
      simd_runs().from_bfloat16(wide, row, p_.value_dim);
      return wide;
    }
  }

  void differentiate(const Place& at, const float* expected, const Tensor& of_query) {
    const auto rows_of = [&](const Tensor& x) {
      return head_of<T>(x, at.batch, at.head).from(at.rows.begin);
    };
    const Matrix<T> of_output = rows_of(g_.of_output);
    const ScoreTile tile = scorer_.score(at);
    const Matrix<float> slopes{slopes_.data(), tile.stride};
    values_.multiply(of_output,
                     {tile.rows, round_up(tile.cols, values_.quantum()), p_.value_dim, slopes});
    through_softmax(at, tile, slopes, expected);

    const Matrix<float> of_queries =
        head_of<float>(of_query, at.batch, at.head).from(at.rows.begin);
    keys_.multiply(slopes, {tile.rows, p_.dim, tile.cols, of_queries, p_.scale, at.keys.begin > 0});
    Prefetcher storage[5];
    const std::span<Prefetcher> later = fetch_after(at, storage);
    add_transposed(slopes.data, tile, queries_, rows_of(p_.query), p_.scale,
                   {of_keys_.data(), p_.dim}, later);
    add_transposed(tile.data, tile, of_outputs_, of_output, 1, {of_values_.data(), p_.value_dim},
                   later);
  }

  // The operands of the next tile, which may be the next head's first.
  std::span<Prefetcher> fetch_after(const Place& at, Prefetcher (&later)[5]) const {
    if (!p_.fetches_after(at.batch, at.head)) return {};
    const bool stays = at.rows.end < p_.queries;
    const int64_t index = at.batch * p_.heads + at.head + (stays ? 0 : 1);
    const int64_t batch = index / p_.heads, head = index % p_.heads;
    const int64_t calls = ceil_div(p_.dim + p_.value_dim, p_.products.panel_width);
    const Interval rows = block_at(stays ? at.rows.end / height_ : 0, height_, p_.queries);
    fetch_rows<T>({&p_.query, &g_.of_output, &g_.output}, batch, head, rows, calls, later);
    if (stays) return {later, 3};
    fetch_rows<T>({&p_.key, &p_.value}, batch, head / p_.group_size(), {0, p_.keys}, calls,
                  later + 3);
    return later;
  }

  // Leaves the weights that met the values in `tile`, and the scores' gradients in `slopes`.
  void through_softmax(const Place& at, ScoreTile tile, Matrix<float> slopes,
                       const float* expected) {
    const int64_t first = p_.row_index(at.batch, at.head, at.rows.begin);
    const Normalizers rows =
        Normalizers{g_.largest.data<float>(), g_.total.data<float>()}.from(first);
    if (!p_.dropout) p_.lines.differentiate(tile, rows, expected, slopes.data);
    for (int64_t i = 0; p_.dropout && i < tile.rows; ++i) {
      const uint32_t* const words = scorer_.dropout_words(at, i);
      p_.dropout->apply(words, slopes.row(i), tile.cols, slopes.row(i));
      p_.lines.differentiate({tile.row(i), 1, tile.cols, tile.stride}, rows.from(i), expected + i,
                             slopes.row(i));
      p_.dropout->apply(words, tile.row(i), tile.cols, tile.row(i));
    }
    for (int64_t i = 0; g_.of_scores.defined() && i < tile.rows; ++i) {
      std::copy_n(slopes.row(i), tile.cols,
                  g_.of_scores.data<float>() + (first + i) * p_.keys + at.keys.begin);
    }
  }

  // sums += alpha * transpose(left) * right, where `left` is laid out like `tile`.
  static void add_transposed(float* left, ScoreTile tile, Panels<T>& panels, Matrix<T> right,
                             float alpha, Matrix<float> sums, std::span<Prefetcher> later) {
    panels.pack(right.view(), tile.rows, sums.stride);
    panels.multiply_transposed({left, tile.stride}, {tile.cols, sums.stride, tile.rows, sums, alpha,
                                                     true, nullptr, later});
  }

  const Problem& p_;
  const Gradients& g_;
  int64_t block_;
  int64_t height_;
  Scorer<T> scorer_;
  Scratch<float> slopes_;
  Panels<T> keys_, values_, queries_, of_outputs_;
  Scratch<float> of_keys_, of_values_, expected_, widened_;
};

template <class T>
void backward(TensorList& results, Args args) {
  const Problem p(args);
  Gradients g{
      .of_output = with_adjacent_columns(args[8].as<Tensor>()),
      .output = with_adjacent_columns(args[9].as<Tensor>()),
      .largest = in_c_order(args[10].as<Tensor>()),
      .total = in_c_order(args[11].as<Tensor>()),
      .of_key = results[1],
      .of_value = results[2],
      .of_scores = results[3],
      .of_query = {kIsFloat<T> ? results[0] : Tensor::empty(p.query.shape(), DType::kFloat32)}};
  if (g.of_scores.defined() && p.is_causal) fill(g.of_scores, 0);

  const int64_t threads = p.threads();
  const int64_t heads = p.batches * p.key_heads;
  const int64_t wanted =
      heads >= kTasksPerThread * threads ? 1 : threads / std::gcd(heads, threads);
  const int64_t blocks = round_up(ceil_div(p.keys, kBlockKeys), wanted);
  g.block = p.block_for(blocks);
  while (g.of_query.size() < std::min(wanted, ceil_div(p.keys, g.block))) {
    g.of_query.push_back(Tensor::empty(p.query.shape(), DType::kFloat32));
    fill(g.of_query.back(), 0);
  }

  run_tasks(heads * g.of_query.size(), threads, [&] { return BackwardWorker<T>(p, g); });
  if (kIsFloat<T> && g.of_query.size() == 1) return;
  float* const total = g.of_query[0].data<float>();
  parallel_for(p.query.numel(), kGrain, [&](int64_t begin, int64_t end) {
    for (int share = 1; share < g.of_query.size(); ++share) {
      p.products.add(g.of_query[share].data<float>() + begin, end - begin, total + begin);
    }
    if constexpr (!kIsFloat<T>)
      simd_runs().to_bfloat16(results[0].data<T>() + begin, total + begin, end - begin);
  });
}

// The decompositions take what is empty.
bool has_elements(const Tensor& query, const Tensor& /*key*/, const Tensor& value) {
  return query.numel() > 0 && value.numel() > 0;
}

bool fits_pairs(const Tensor& query, const Tensor& key, const Tensor& value) {
  return uses_pair_kernels() && has_elements(query, key, value) && query.size(-1) % 2 == 0 &&
         value.size(-1) % 2 == 0;
}

void register_attention(KernelTable& kernels) {
  kernels.add({.op = "attention",
               .dtypes = DType::kFloat32,
               .accepts = has_elements,
               .run = forward<float>});
  kernels.add({.op = "attention_backward",
               .dtypes = DType::kFloat32,
               .accepts = has_elements,
               .run = backward<float>});
  kernels.add({.op = "attention",
               .dtypes = DType::kBFloat16,
               .accepts = fits_pairs,
               .run = forward<BFloat16>});
  kernels.add({.op = "attention_backward",
               .dtypes = DType::kBFloat16,
               .accepts = fits_pairs,
               .run = backward<BFloat16>});
}

const KernelFamily family(register_attention);

}  // namespace
}  // namespace sculler::cpu
