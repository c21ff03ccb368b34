// How Winograd's convolution cuts its output into tiles.
//
// Only a tile's fourth row and column need the point at infinity. So where an axis is no multiple
// of four, its last tiles have three outputs and leave that point out: 14 is 4 + 4 + 3 + 3.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "backends/cpu/conv/conv_kernels.h"
#include "backends/cpu/gemm/prefetcher.h"
#include "core/function_ref.h"

namespace sculler::cpu {

// A batch of channels-last images, and where the first tile starts relative to each.
template <class T>
struct Images {
  T* data;
  int64_t height;
  int64_t width;
  int64_t channels;
  int64_t top = 0;
  int64_t left = 0;
};

// An axis cut into the fewest parts of `side` or one less, the longer ones first. Only a very short
// axis has a last part that is shorter still.
struct AxisCut {
  AxisCut(int64_t size, int64_t side)
      : size(size),
        side(side),
        count(ceil_div(size, side)),
        full(std::max<int64_t>(size - count * (side - 1), 0)) {}

  Interval operator[](int64_t part) const {
    const auto start = [&](int64_t i) { return i * (side - 1) + std::min(i, full); };
    return {start(part), std::min(start(part + 1), size)};
  }
  // The points that the parts need in all.
  int64_t point_count() const { return count * (kWinogradIn - 1) + full; }

  int64_t size;
  int64_t side;
  int64_t count;
  int64_t full;  // how many have the whole side
};

// The outputs of one tile.
struct WinogradTile {
  // Lists the addresses of its pixels, from `channel` on; `outside` stands for missing ones.
  template <int kSide, class T>
  void locate(const Images<T>& images, int64_t channel, T* outside, T** pixels) const {
    constexpr int64_t kMargin = kSide - kWinogradOut;
    const int64_t top = rows.begin + images.top, left = cols.begin + images.left;
    const int64_t bottom = std::min(top + rows.size() + kMargin, images.height);
    const int64_t right = std::min(left + cols.size() + kMargin, images.width);
    const int64_t step = images.channels, line = images.width * step;
    int64_t start = (image * images.height + top) * line + left * step + channel;
    const bool is_whole = left >= 0 && left + kSide <= right;
    for (int64_t y = top; y < top + kSide; ++y, pixels += kSide, start += line) {
      const bool has_line = y >= 0 && y < bottom;
      if (has_line && is_whole) {
#pragma GCC unroll 6
        for (int64_t x = 0; x < kSide; ++x) pixels[x] = images.data + (start + x * step);
        continue;
      }
      for (int64_t x = 0; x < kSide; ++x) {
        const bool exists = has_line && left + x >= 0 && left + x < right;
        pixels[x] = exists ? images.data + (start + x * step) : outside;
      }
    }
  }

  int64_t image;
  Interval rows;
  Interval cols;
};

// The tiles that cover the output, numbered through the batch.
class WinogradTiling {
 public:
  WinogradTiling(int64_t batch, int64_t height, int64_t width)
      : down_(height, kWinogradOut), across_(width, kWinogradOut), batch_(batch) {}

  int64_t count() const { return batch_ * down_.count * across_.count; }
  // The points that they need in all.
  int64_t point_count() const { return batch_ * down_.point_count() * across_.point_count(); }
  WinogradTile operator[](int64_t tile) const;

  // Calls `visit` with runs of adjacent pixels, numbered through the batch, that make up `tiles`.
  void for_each_run(Interval tiles, FunctionRef<void(Interval pixels)> visit) const;

  // Fetches the lines of `images` that `tiles` are the first to touch.
  template <int kSide, class T>
  Prefetcher prefetch(const Images<T>& images, Interval tiles, int64_t instalments) const {
    const auto lines_through = [&](const WinogradTile& tile) {
      const int64_t bottom = tile.rows.end + images.top + kSide - kWinogradOut;
      return tile.image * images.height + std::clamp<int64_t>(bottom, 0, images.height);
    };
    const int64_t first = tiles.begin == 0 ? 0 : lines_through((*this)[tiles.begin - 1]);
    const int64_t line = images.width * images.channels;
    return {images.data + first * line, lines_through((*this)[tiles.end - 1]) - first, line, line,
            instalments};
  }

 private:
  AxisCut down_;
  AxisCut across_;
  int64_t batch_;
};

// Tiles or channels, in an order in which those that need any one point are neighbours. A tile
// needs the points at infinity for its fourth row and column, and a filter for its third.
class PointNeeds {
 public:
  // For items that need every point.
  explicit PointNeeds(int64_t count) : ends_{0, count, count, count} {}

  // Sorts them. `side` is the size along an axis that needs all points.
  template <class Item>
  PointNeeds(std::vector<Item>& items, int64_t side) {
    const auto kind_of = [&](const Item& item) {
      if (item.rows.size() == side) return item.cols.size() == side ? kFull : kTall;
      return item.cols.size() == side ? kWide : kSmall;
    };
    for (const Item& item : items) {
      for (int kind = kind_of(item) + 1; kind <= kSmall; ++kind) ++ends_[kind];
    }
    // Each kind's next place ends up as its end.
    for (const Item& item : std::vector<Item>(items)) items[ends_[kind_of(item)]++] = item;
  }

  // The places of those that need it. There may be none.
  Interval of(int point) const {
    const bool is_low = point >= kWinogradPoints - kWinogradIn;
    const bool is_right = point % kWinogradIn == kWinogradIn - 1;
    return {is_right ? ends_[kTall] : 0, ends_[is_low ? kFull : (is_right ? kWide : kSmall)]};
  }
  // The same among those `within`, counted from its start.
  Interval of(int point, Interval within) const {
    const auto [begin, end] = of(point);
    return {std::clamp(begin, within.begin, within.end) - within.begin,
            std::clamp(end, within.begin, within.end) - within.begin};
  }

 private:
  enum Kind : uint8_t { kTall, kFull, kWide, kSmall };

  std::array<int64_t, kSmall + 1> ends_ = {};
};

struct TileBlock {
  TileBlock(const WinogradTiling& tiling, Interval numbers);

  int64_t size() const { return numbers.size(); }
  const WinogradTile& operator[](int64_t place) const { return tiles[place]; }

  Interval numbers;
  std::vector<WinogradTile> tiles;
  PointNeeds needs;
};

}  // namespace sculler::cpu
