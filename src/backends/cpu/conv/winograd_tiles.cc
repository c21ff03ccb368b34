#include "backends/cpu/conv/winograd_tiles.h"

namespace sculler::cpu {

namespace {

std::vector<WinogradTile> tiles_of(const WinogradTiling& tiling, Interval numbers) {
  std::vector<WinogradTile> tiles(numbers.size());
  for (int64_t i = 0; i < numbers.size(); ++i) tiles[i] = tiling[numbers.begin + i];
  return tiles;
}

}  // namespace

WinogradTile WinogradTiling::operator[](int64_t tile) const {
  const int64_t line = tile / across_.count;
  return {line / down_.count, down_[line % down_.count], across_[tile % across_.count]};
}

void WinogradTiling::for_each_run(Interval tiles, FunctionRef<void(Interval)> visit) const {
  const int64_t width = across_.size;
  Interval run;
  const auto add = [&](int64_t first, int64_t length) {
    if (first != run.end) {
      if (run.size() > 0) visit(run);
      run.begin = first;
    }
    run.end = first + length;
  };
  for (int64_t number = tiles.begin, count = 0; number < tiles.end; number += count) {
    const int64_t column = number % across_.count;
    count = std::min(tiles.end - number, across_.count - column);
    const auto [image, rows, cols] = (*this)[number];
    const int64_t length = across_[column + count - 1].end - cols.begin;
    for (int64_t y = rows.begin; y < rows.end; ++y)
      add((image * down_.size + y) * width + cols.begin, length);
  }
  visit(run);
}

TileBlock::TileBlock(const WinogradTiling& tiling, Interval numbers)
    : numbers(numbers), tiles(tiles_of(tiling, numbers)), needs(tiles, kWinogradOut) {}

}  // namespace sculler::cpu
