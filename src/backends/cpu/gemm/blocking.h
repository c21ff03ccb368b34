// Arithmetic for cutting loops into blocks.
#pragma once

#include <algorithm>
#include <cstdint>

namespace sculler::cpu {

inline constexpr int64_t kCacheLineBytes = 64;

// A multiple of the height of every full register tile on x86.
inline constexpr int64_t kRowQuantum = 24;

// Multiply-adds below which a share of work is not worth another thread.
inline constexpr int64_t kMinWorkPerThread = 1 << 17;

// Results that are still in the L1 cache when an epilogue reads them, yet repay its call.
inline constexpr int64_t kEpilogueElements = 2048;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

// The size of the fewest near-equal blocks of about `limit` at most that cover `total`.
constexpr int64_t even_block(int64_t total, int64_t limit, int64_t quantum = 1) {
  return round_up(ceil_div(total, ceil_div(total, std::max(limit, quantum))), quantum);
}

struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
};

// Block `index` of [0, total) cut into blocks of `size`.
constexpr Interval block_at(int64_t index, int64_t size, int64_t total) {
  return {index * size, std::min(total, (index + 1) * size)};
}

// Share `index` of [0, total) cut into `parts` near-equal shares at multiples of `quantum`.
constexpr Interval share_of(int64_t index, int64_t parts, int64_t total, int64_t quantum = 1) {
  const int64_t units = ceil_div(total, quantum);
  return {units * index / parts * quantum, std::min(total, units * (index + 1) / parts * quantum)};
}

// Pads a stride to an odd number of cache lines, so that its steps visit every cache set.
template <class T>
constexpr int64_t skewed(int64_t stride) {
  constexpr int64_t kLine = kCacheLineBytes / sizeof(T);
  return stride % (2 * kLine) == 0 ? stride + kLine : stride;
}

}  // namespace sculler::cpu
