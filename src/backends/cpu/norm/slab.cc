#include "backends/cpu/norm/slab.h"

#include <algorithm>
#include <memory>
#include <numeric>

#include "backends/cpu/kernels.h"

namespace sculler::cpu {
namespace {

// A chunk is summed in T, and chunks in double precision. These bound its size.
constexpr int64_t kChunkRows = 512;
constexpr int64_t kChunkRun = 8192;

// Deviations are taken from the mean of this fraction of a chunk. Whatever the data, their squares
// then total at most this many times the squares about the true mean, which bounds cancellation.
constexpr int64_t kPivotFraction = 16;

// A result this large would leave the caches before its next use, so it is written past them,
// which spares reading it first.
constexpr size_t kStreamedBytes = size_t{32} << 20;

constexpr int64_t kWidestVector = 16;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

int64_t columns_for(const SlabShape& shape) {
  constexpr int64_t kEnough = 4 * kWidestVector;
  if (shape.inner > 1 || shape.channels >= kEnough) return shape.channels;
  const int64_t whole_vectors = std::lcm(shape.channels, kWidestVector);
  const int64_t columns = whole_vectors * divide_up(kEnough, whole_vectors);
  return shape.rows * shape.channels >= kPivotFraction * columns ? columns : shape.channels;
}

// Array `index` of the working memory. Each starts on a cache line of its own.
template <class T>
T* array_at(std::vector<T>& memory, int64_t columns, int64_t index) {
  void* start = memory.data();
  size_t space = kAlignment;
  return static_cast<T*>(std::align(kAlignment, 0, start, space)) +
         index * divide_up(columns, kWidestVector) * kWidestVector;
}

constexpr int64_t kCoefficientArrays = 4;
constexpr int64_t kArraysPerPart = 3;

// A thread's arrays for the chunk that it is summing.
template <class T>
struct ChunkSums {
  T* pivot;
  T* sum;
  T* dot;
};

}  // namespace

template <class T>
Slab<T>::Slab(const SlabShape& shape) : shape_(shape), columns_(columns_for(shape)) {
  is_interleaved() ? cut_interleaved() : cut_planar();
  memory_.resize((kCoefficientArrays + kArraysPerPart * parts_ + 1) * (columns_ + kWidestVector));
}

template <class T>
void Slab<T>::cut_interleaved() {
  const int64_t channels = shape_.channels, fold = columns_ / channels, rows = shape_.rows / fold;
  parts_ = std::clamp<int64_t>(rows / grain_for(columns_), 1, num_threads());
  const int64_t count = parts_ * divide_up(rows, parts_ * kChunkRows);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = rows * i / count;
    chunks_.push_back({first * columns_, {rows * (i + 1) / count - first, columns_, columns_}});
  }
  if (const int64_t rest = shape_.rows % fold; rest > 0) {
    chunks_.push_back({rows * columns_, {rest, channels, channels}});
  }
}

template <class T>
void Slab<T>::cut_planar() {
  const int64_t rows = std::clamp<int64_t>(kChunkRun / shape_.inner, 1, kChunkRows);
  for (int64_t row = 0; row < shape_.rows; row += rows) {
    for (int64_t i = 0; i < shape_.inner; i += kChunkRun) {
      const Block block = {std::min(rows, shape_.rows - row), std::min(kChunkRun, shape_.inner - i),
                           shape_.row_stride};
      chunks_.push_back({row * shape_.row_stride + i, block});
    }
  }
  const int64_t elements = shape_.rows * shape_.channels * shape_.inner;
  parts_ = std::clamp<int64_t>(std::min<int64_t>(elements / kGrain, std::ssize(chunks_)), 1,
                               num_threads());
}

template <class T>
Coefficients<T> Slab<T>::coefficients() {
  const auto array = [&](int index) { return array_at(memory_, columns_, index); };
  return {array(0), array(1), array(2), array(3)};
}

template <class T>
void Slab<T>::repeat_per_column(T* per_channel) const {
  for (int64_t i = shape_.channels; i < columns_; i += shape_.channels) {
    std::copy_n(per_channel, shape_.channels, per_channel + i);
  }
}

// Calls `body(part, its first chunk, the end of its chunks)`. A part keeps its thread from one pass
// to the next, and with it what that thread has cached.
template <class T>
template <class Body>
void Slab<T>::for_each_part(const Body& body) const {
  const int64_t count = std::ssize(chunks_);
  if (parts_ == 1) return body(0, 0, count);
  parallel_for(parts_, 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      body(part, count * part / parts_, count * (part + 1) / parts_);
    }
  });
}

// `measure(chunk, channel, sums)` fills the sums of a chunk, whose first channel is given, and
// returns a function from a column to its Total.
template <class T>
template <class Total, class Measure>
const Total* Slab<T>::reduce(std::vector<Total>& totals, const Measure& measure) {
  const int64_t channels = shape_.channels;
  const int64_t part_stride = channels + kAlignment / sizeof(double);  // no cache line is shared
  totals.assign((parts_ - 1) * part_stride + channels, Total());
  for_each_part([&](int64_t part, int64_t begin, int64_t end) {
    const auto array = [&](int index) {
      return array_at(memory_, columns_, kCoefficientArrays + kArraysPerPart * part + index);
    };
    const ChunkSums<T> sums = {array(0), array(1), array(2)};
    Total* total = &totals[part * part_stride];
    for (int64_t i = begin; i < end; ++i) {
      const Chunk& chunk = chunks_[i];
      if (is_interleaved()) {
        const auto total_of = measure(chunk, 0, sums);
        for (int64_t first = 0; first < chunk.block.width; first += channels) {
          for (int64_t c = 0; c < channels; ++c) total[c] += total_of(first + c);
        }
      } else {
        for (int64_t c = 0; c < channels; ++c) {
          total[c] += measure(Chunk{chunk.offset + c * shape_.inner, chunk.block}, c, sums)(0);
        }
      }
    }
  });
  for (int64_t part = 1; part < parts_; ++part) {
    for (int64_t c = 0; c < channels; ++c) totals[c] += totals[part * part_stride + c];
  }
  return totals.data();
}

template <class T>
const Moments* Slab<T>::moments(const T* x) {
  const bool by_column = is_interleaved();
  const auto add_up = by_column ? loops_.column_sums : loops_.block_sums;
  const auto count_of = [&](Block block) {
    return by_column ? block.rows : block.rows * block.width;
  };
  return reduce(moments_, [&](const Chunk& chunk, int64_t /*channel*/, const ChunkSums<T>& s) {
    const T* values = x + chunk.offset;
    Block head = chunk.block;
    int64_t& shortened = by_column || head.rows > 1 ? head.rows : head.width;
    shortened = divide_up(shortened, kPivotFraction);
    add_up(head, nullptr, values, values, s.sum, s.dot);
    const T head_share = T(1) / static_cast<T>(count_of(head));
    const int64_t columns = by_column ? head.width : 1;
    for (int64_t i = 0; i < columns; ++i) s.pivot[i] = values[i] + s.sum[i] * head_share;

    add_up(chunk.block, nullptr, values, s.pivot, s.sum, s.dot);
    const auto count = static_cast<double>(count_of(chunk.block));
    return [s, count, share = 1 / count](int64_t i) {
      const double offset = s.sum[i] * share;
      return Moments{count, s.pivot[i] + offset, std::max(s.dot[i] - s.sum[i] * offset, 0.0)};
    };
  });
}

template <class T>
const GradientSums* Slab<T>::gradient_sums(const T* g, const T* x) {
  T* center = coefficients().center;
  repeat_per_column(center);
  const auto add_up = is_interleaved() ? loops_.column_sums : loops_.block_sums;
  return reduce(sums_, [&](const Chunk& chunk, int64_t channel, const ChunkSums<T>& s) {
    add_up(chunk.block, g + chunk.offset, x + chunk.offset, center + channel, s.sum, s.dot);
    return [s](int64_t i) { return GradientSums{s.sum[i], s.dot[i]}; };
  });
}

template <class T>
void Slab<T>::transform(const T* g, const T* x, T* out) {
  const Coefficients<T> c = coefficients();
  for (T* array : {c.center, c.scale, c.shift, c.g_scale}) repeat_per_column(array);
  auto apply = is_interleaved() ? loops_.column_affine : loops_.block_affine;
  if (is_interleaved() && out != g && shape_.rows * shape_.channels * sizeof(T) >= kStreamedBytes &&
      shape_.channels * sizeof(T) % kAlignment == 0 &&
      reinterpret_cast<uintptr_t>(out) % kAlignment == 0) {
    apply = loops_.column_affine_streamed;
  }
  const int64_t planes = is_interleaved() ? 1 : shape_.channels;
  for_each_part([&](int64_t /*part*/, int64_t begin, int64_t end) {
    // Backwards, since what the sums read last is still in the cache.
    for (int64_t i = end - 1; i >= begin; --i) {
      for (int64_t plane = 0; plane < planes; ++plane) {
        const int64_t at = chunks_[i].offset + plane * shape_.inner;
        apply(chunks_[i].block, g ? g + at : nullptr, x + at, c + plane, out + at);
      }
    }
  });
}

template class Slab<float>;
template class Slab<double>;

}  // namespace sculler::cpu
