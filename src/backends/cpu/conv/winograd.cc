// 3x3 convolution with stride 1 by Winograd's F(4x4, 3x3): a quarter of the multiplications, as 36
// independent matrix products [tiles, in] x [in, out] between transforms.
//
// Transformed operands are 2.25 (tiles) and 4 (filters) times their source, so only the smaller is
// ever held whole and shared by the threads. The other is made a cache-sized block at a time.
#include <algorithm>
#include <span>
#include <vector>

#include "backends/cpu/balancing.h"
#include "backends/cpu/caches.h"
#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/conv/conv_kernels.h"
#include "backends/cpu/conv/winograd_tiles.h"
#include "backends/cpu/gemm/blocking.h"
#include "backends/cpu/gemm/microkernels.h"
#include "backends/cpu/gemm/prefetcher.h"
#include "core/allocator.h"
#include "core/thread_pool.h"

namespace sculler::cpu {
namespace {

constexpr int kTaps = 9;
// Bounds what the threads share, and so the scratch memory.
constexpr int64_t kMaxSharedElements = (10 << 20) / sizeof(float);
// Input channels whose filters are transposed together; their taps make whole vectors.
constexpr int64_t kFilterGroup = 16;

// Fetches a block of weights that are laid out [row][col_count][tap].
Prefetcher prefetch_taps(const float* w, Interval rows, Interval cols, int64_t col_count) {
  return {w + (rows.begin * col_count + cols.begin) * kTaps, rows.size(), cols.size() * kTaps,
          col_count * kTaps, kWinogradPoints};
}

// 36 matrices of one size, one per point of the transform.
struct Points {
  float* at(int64_t point, int64_t row = 0) const {
    return data + point * point_stride + row * row_stride;
  }

  float* data;
  int64_t row_stride;
  int64_t point_stride;
};

// Where Points of one size lie, one after another.
class PointsLayout {
 public:
  PointsLayout(int64_t rows, int64_t cols)
      : cols_(cols),
        point_stride_(skewed<float>(round_up(rows * cols, kCacheLineBytes / sizeof(float)))) {}

  int64_t size() const { return kWinogradPoints * point_stride_; }
  Points in(float* memory, int64_t index) const {
    return {memory + index * size(), cols_, point_stride_};
  }

 private:
  int64_t cols_;
  int64_t point_stride_;
};

// Scratch memory for `count` Points.
class PointsArray {
 public:
  PointsArray(int64_t rows, int64_t cols, int64_t count = 1)
      : layout_(rows, cols), memory_(count * layout_.size()) {}

  Points operator[](int64_t index) const { return layout_.in(memory_.data(), index); }

 private:
  PointsLayout layout_;
  Scratch<float> memory_;
};

// Filters [out][in][tap] or, reversed, [in][out][tap] with the taps to be flipped.
class FilterSource {
 public:
  FilterSource(const float* w, int64_t in, int64_t out, bool reversed)
      : w_(w), in_(in), out_(out), reversed_(reversed) {}

  void transform(Interval ins, Interval outs, const Points& to, int64_t first_row) const {
    const int64_t width = to.row_stride;
    Scratch<float> taps(kFilterGroup * kTaps * width);  // [in][tap][out]
    if (outs.size() % kernels_.lanes != 0)
      std::fill_n(taps.data(), kFilterGroup * kTaps * width, 0);
    for (int64_t first = ins.begin; first < ins.end; first += kFilterGroup) {
      const int64_t count = std::min(kFilterGroup, ins.end - first);
      if (!reversed_) {
        kernels_.transpose(w_ + (outs.begin * in_ + first) * kTaps, in_ * kTaps, outs.size(),
                           count * kTaps, taps.data(), width);
      }
      for (int64_t i = 0; i < count; ++i) {
        float* filter = &taps[i * kTaps * width];
        if (reversed_) {
          kernels_.transpose(w_ + ((first + i) * out_ + outs.begin) * kTaps, kTaps, outs.size(),
                             kTaps, filter + (kTaps - 1) * width, -width);
        }
        transforms_.filter(filter, width, outs.size(), to.at(0, first_row + first + i - ins.begin),
                           to.point_stride);
      }
    }
  }

  // All of them, on all threads, as Points for each panel of the widest kind.
  void transform_all(float* to) const {
    const int64_t width = packed_width<float>(out_), vectors = in_ / kernels_.lanes;
    const PointsLayout layout(in_, width);
    parallel_for(ceil_div(out_, width) * vectors, 1, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const Interval ins = block_at(task % vectors, kernels_.lanes, in_);
        transform(ins, block_at(task / vectors, width, out_), layout.in(to, task / vectors),
                  ins.begin);
      }
    });
  }

  Prefetcher prefetch(Interval ins, Interval outs) const {
    return reversed_ ? prefetch_taps(w_, ins, outs, out_) : prefetch_taps(w_, outs, ins, in_);
  }

 private:
  const MicroKernels<float>& kernels_ = micro_kernels<float>();
  const WinogradKernels& transforms_ = winograd_kernels();
  const float* w_;
  int64_t in_;
  int64_t out_;
  bool reversed_;
};

// What the three passes share: an input and an output-sized operand, cut into tiles.
class TiledPass {
 protected:
  TiledPass(Images<const float> input, const PointNeeds& channels, WinogradTiling tiling,
            int64_t out_channels)
      : input_(input),
        channels_(channels),
        tiling_(tiling),
        in_(input.channels),
        out_(out_channels),
        zeros_(std::max(in_, out_)) {}

  // Fills a row of `to` for each of these places in `tiles`.
  template <int kSide>
  void transform_tiles(const Images<const float>& images, const TileBlock& tiles, Interval places,
                       Interval channels, const Points& to) const {
    const auto transform = kSide == kWinogradIn ? transforms_.input : transforms_.output_gradient;
    const float* pixels[kSide * kSide];
    for (int64_t i = places.begin; i < places.end; ++i) {
      tiles[i].locate<kSide>(images, channels.begin, zeros_.data(), pixels);
      transform(pixels, channels.size(), to.at(0, i), to.point_stride);
    }
  }

  // Tiles whose transformed input the threads may share at once.
  int64_t shared_chunk() const {
    constexpr int64_t kMaxTiles = 256;
    return even_block(tiling_.count(),
                      std::min(kMaxTiles, kMaxSharedElements / (kWinogradPoints * in_)));
  }

  // All threads transform `tiles` of the input, into an element of `to` per block of channels.
  void share_input(const TileBlock& tiles, int64_t block, const PointsArray& to) const {
    parallel_for(tiles.size(), 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = 0; i * block < in_; ++i)
        transform_tiles<kWinogradIn>(input_, tiles, {begin, end}, block_at(i, block, in_), to[i]);
    });
  }

  // Panels of output channels as wide as possible, yet at least `wanted` if there can be.
  int64_t panel_width(int64_t wanted) const { return kernels_.width_for(ceil_div(out_, wanted)); }

  static std::vector<int64_t> steps(int64_t count, int64_t stride) {
    std::vector<int64_t> offsets(count);
    for (int64_t i = 0; i < count; ++i) offsets[i] = i * stride;
    return offsets;
  }

  const MicroKernels<float>& kernels_ = micro_kernels<float>();
  const WinogradKernels& transforms_ = winograd_kernels();
  Images<const float> input_;
  PointNeeds channels_;  // of the input
  WinogradTiling tiling_;
  int64_t in_;
  int64_t out_;
  std::vector<float> zeros_;
};

// The forward pass. With the filters reversed (flipped, and their channel axes swapped) it is the
// backward pass for the data too.
class Correlation : TiledPass {
 public:
  Correlation(int64_t batch, Images<const float> input, const PointNeeds& channels,
              Images<float> output, const Filters<float>& filters, bool reversed,
              const Epilogue& epilogue)
      : TiledPass(input, channels, {batch, output.height, output.width}, output.channels),
        output_(output),
        source_(filters.weights, in_, out_, reversed),
        transformed_(filters.packed.winograd),
        bias_(filters.bias),
        epilogue_(epilogue),
        depth_offsets_(steps(in_, 1)) {}

  void run() const {
    const bool has_many_tiles = tiling_.count() > out_;
    if (transformed_) {
      const bool panels_suffice = out_ >= num_threads() * kernels_.panel_width;
      return has_many_tiles || !panels_suffice ? share_filters(transformed_) : share_tiles();
    }
    if (!has_many_tiles || kWinogradPoints * in_ * out_ > kMaxSharedElements) return share_tiles();
    const Scratch<float> filters(winograd_filters_size(in_, out_));
    source_.transform_all(filters.data());
    share_filters(filters.data());
  }

 private:
  // Transformed filters of some neighbouring panels.
  struct Panels {
    Points first;
    int64_t stride;
    bool are_cached;
  };

  Panels panels_in(const float* transformed, int64_t first_channel, bool are_cached) const {
    const PointsLayout layout(in_, panel_width(1));
    // Points serves writers too, but these are only read.
    return {layout.in(const_cast<float*>(transformed), first_channel / panel_width(1)),
            layout.size(), are_cached};
  }

  // Output channels that go together. Their panels share each point's inputs in the L1 cache, and
  // the output's transform.
  int64_t group_width(int64_t tiles, int64_t channels) const {
    const int64_t fitting = l2_cache_bytes() / 4 / (kWinogradPoints * tiles * sizeof(float));
    const int64_t width = panel_width(1);
    return even_block(channels, fitting / width * width, width);
  }

  void multiply_points(const TileBlock& tiles, Interval ins, int64_t cols, const Points& inputs,
                       const Panels& filters, const Points& products, bool fetches_inputs,
                       std::span<Prefetcher> later) const {
    const Points& b = filters.first;
    const int64_t width = b.row_stride;
    PanelProduct<float> product = {.depth_offsets = depth_offsets_.data(),
                                   .b_stride = width,
                                   .accumulate = ins.begin > 0,
                                   .later = later,
                                   .is_adjacent = true};
    if (fetches_inputs) product.upcoming_count = inputs.point_stride;
    for (int point = 0; point < kWinogradPoints; ++point) {
      const Interval rows = tiles.needs.of(point), depth = channels_.of(point, ins);
      if (rows.size() == 0 || depth.size() == 0) {
        if (!product.accumulate)
          std::fill_n(products.at(point, rows.begin), rows.size() * products.row_stride, 0.0f);
        continue;
      }
      const int next = (point + 1) % kWinogradPoints;
      product.rows = rows.size();
      product.depth = depth.size();
      if (!filters.are_cached) product.upcoming_count = depth.size() * width;
      product.a = {inputs.at(point, rows.begin) + depth.begin, inputs.row_stride};
      const float* panel = b.at(point);
      for (int64_t col = 0; col < cols; col += width) {
        product.cols = round_up(std::min(width, cols - col), kernels_.lanes);
        product.b = panel + depth.begin * width;
        product.c = {products.at(point, rows.begin) + col, products.row_stride};
        panel = col + width < cols ? panel + filters.stride : b.at(next);
        product.upcoming = fetches_inputs ? inputs.at(next) : panel;
        kernels_.multiply_panel(product);
      }
    }
  }

  // What a tile left out of `products` reaches only the outputs that it discards.
  void write_output(const Points& products, const TileBlock& tiles, Interval outs) const {
    Scratch<float> discarded(outs.size());
    float* pixels[kWinogradOut * kWinogradOut];
    for (int64_t i = 0; i < tiles.size(); ++i) {
      tiles[i].locate<kWinogradOut>(output_, outs.begin, discarded.data(), pixels);
      transforms_.output(products.at(0, i), products.point_stride, outs.size(),
                         bias_ ? bias_ + outs.begin : nullptr, pixels);
    }
    if (!epilogue_) return;
    tiling_.for_each_run(tiles.numbers, [&](Interval run) { epilogue_(run, outs); });
  }

  // Many tiles: each thread takes its own through all the filters.
  void share_filters(const float* transformed) const {
    constexpr int64_t kTiles = kRowQuantum, kMostTiles = kTiles + kTiles / 4, kPieceTiles = 120;
    const int64_t width = group_width(kTiles, out_);
    const int64_t steps = ceil_div(out_, panel_width(1)) * kWinogradPoints;
    const bool are_cached =
        winograd_filters_size(in_, out_) * int64_t{sizeof(float)} <= l2_cache_bytes() / 2;
    const int64_t piece = even_block(ceil_div(tiling_.count(), num_threads()), kPieceTiles, kTiles);
    balanced_for(tiling_.count(), piece, [&](int64_t begin, int64_t end) {
      const PointsArray inputs(kMostTiles, in_), products(kMostTiles, width);
      // A few last tiles would not repay another pass over the filters.
      const auto block_from = [&](int64_t first) {
        return Interval{first, end - first <= kMostTiles ? end : first + kTiles};
      };
      for (Interval numbers = block_from(begin); numbers.size() > 0;) {
        const TileBlock tiles(tiling_, numbers);
        numbers = block_from(numbers.end);
        Prefetcher later[] = {tiling_.prefetch<kWinogradIn>(input_, numbers, steps),
                              tiling_.prefetch<kWinogradOut>(output_, tiles.numbers, steps)};
        transform_tiles<kWinogradIn>(input_, tiles, {0, tiles.size()}, {0, in_}, inputs[0]);
        for (int64_t i = 0; i * width < out_; ++i) {
          const Interval outs = block_at(i, width, out_);
          multiply_points(tiles, {0, in_}, outs.size(), inputs[0],
                          panels_in(transformed, outs.begin, are_cached), products[0], false,
                          later);
          write_output(products[0], tiles, outs);
        }
      }
    });
  }

  // Many filters: each thread takes its own panels of them over all the tiles.
  void share_tiles() const {
    constexpr int64_t kMaxDepth = 64;
    const int64_t chunk = shared_chunk();
    const int64_t width = transformed_ ? group_width(chunk, ceil_div(out_, num_threads()))
                                       : panel_width(num_threads());
    const int64_t depth = transformed_ ? in_ : even_block(in_, kMaxDepth, kernels_.lanes);
    const int64_t blocks = ceil_div(in_, depth);
    const PointsArray inputs(chunk, depth, blocks);
    const auto ins = [&](int64_t step) { return block_at(step % blocks, depth, in_); };
    const auto outs = [&](int64_t step) { return block_at(step / blocks, width, out_); };
    for (int64_t i = 0; i * chunk < tiling_.count(); ++i) {
      const TileBlock tiles(tiling_, block_at(i, chunk, tiling_.count()));
      share_input(tiles, depth, inputs);
      balanced_for(ceil_div(out_, width), 1, [&](int64_t begin, int64_t end) {
        const PointsArray filters(depth, width, transformed_ ? 0 : 1), products(chunk, width);
        for (int64_t step = begin * blocks; step < end * blocks; ++step) {
          Prefetcher later[1];
          if (!transformed_) {
            if (outs(step + 1).size() > 0)
              later[0] = source_.prefetch(ins(step + 1), outs(step + 1));
            source_.transform(ins(step), outs(step), filters[0], 0);
          }
          const Panels b = transformed_ ? panels_in(transformed_, outs(step).begin, false)
                                        : Panels{filters[0], 0, true};
          multiply_points(tiles, ins(step), outs(step).size(), inputs[step % blocks], b,
                          products[0], !transformed_, later);
          if (ins(step).end == in_) write_output(products[0], tiles, outs(step));
        }
      });
    }
  }

  Images<float> output_;
  FilterSource source_;
  const float* transformed_;  // all the filters, if they were transformed beforehand
  const float* bias_;
  Epilogue epilogue_;
  std::vector<int64_t> depth_offsets_;
};

// The backward pass for the weights: 36 products [in, tiles] x [tiles, out].
class FilterGradient : TiledPass {
 public:
  FilterGradient(int64_t batch, Images<const float> x, const PointNeeds& channels,
                 Images<const float> dy, float* dw)
      : TiledPass(x, channels, {batch, dy.height, dy.width}, dy.channels), dy_(dy), dw_(dw) {}

  void run() const {
    // Sharing the tiles out takes a whole transformed gradient per thread.
    const int64_t parts = std::min<int64_t>(
        {num_threads(), tiling_.count(), kMaxSharedElements / (kWinogradPoints * in_ * out_)});
    const int64_t most_panels = std::min<int64_t>(num_threads(), out_ / kernels_.lanes);
    parts >= most_panels&& tiling_.count() > out_ ? split_tiles(parts) : split_filters();
  }

 private:
  // Sets `sums` or adds to it, for `cols` output channels. What a channel leaves out reaches only
  // taps that it lacks. `ahead` is the operand that comes from beyond the L2 cache.
  void multiply_points(const TileBlock& tiles, Interval ins, int64_t cols, const Points& inputs,
                       const int64_t* depth_offsets, const Points& gradients, const Points& sums,
                       bool accumulate, const Points& ahead, std::span<Prefetcher> later) const {
    for (int point = 0; point < kWinogradPoints; ++point) {
      const Interval rows = channels_.of(point, ins), depth = tiles.needs.of(point);
      if (rows.size() == 0 || depth.size() == 0) {
        if (!accumulate)
          std::fill_n(sums.at(point, rows.begin), rows.size() * sums.row_stride, 0.0f);
        continue;
      }
      kernels_.multiply_panel({.rows = rows.size(),
                               .cols = cols,
                               .depth = depth.size(),
                               .a = {inputs.at(point, depth.begin) + rows.begin, 1},
                               .depth_offsets = depth_offsets,
                               .b = gradients.at(point, depth.begin),
                               .b_stride = gradients.row_stride,
                               .c = {sums.at(point, rows.begin), sums.row_stride},
                               .accumulate = accumulate,
                               .upcoming = ahead.at((point + 1) % kWinogradPoints),
                               .upcoming_count = ahead.point_stride,
                               .later = later});
    }
  }

  // Transforms the rows of `sums` from `first_row` on back to taps, and sets or adds to dw.
  void write_filters(const Points& sums, int64_t first_row, Interval ins, Interval outs,
                     bool accumulate) const {
    const int64_t width = sums.row_stride;
    Scratch<float> taps(kFilterGroup * kTaps * width), transposed(kFilterGroup * kTaps * width);
    for (int64_t first = 0; first < ins.size(); first += kFilterGroup) {
      const int64_t count = std::min(kFilterGroup, ins.size() - first), run = count * kTaps;
      for (int64_t i = 0; i < count; ++i) {
        transforms_.filter_gradient(sums.at(0, first_row + first + i), sums.point_stride,
                                    outs.size(), &taps[i * kTaps * width], width);
      }
      float* to = dw_ + (outs.begin * in_ + ins.begin + first) * kTaps;
      kernels_.transpose(taps.data(), width, run, outs.size(), accumulate ? transposed.data() : to,
                         accumulate ? run : in_ * kTaps);
      for (int64_t i = 0; accumulate && i < outs.size(); ++i) {
        kernels_.add(&transposed[i * run], run, to + i * in_ * kTaps);
      }
    }
  }

  // Many tiles: each thread sums over its own.
  void split_tiles(int64_t parts) const {
    const int64_t width = panel_width(1), panels = ceil_div(out_, width);
    constexpr int64_t kTiles = 48;
    const PointsArray sums(in_, width, parts * panels);
    parallel_tasks(parts, [&](int64_t part, int) {
      const PointsArray inputs(kTiles, skewed<float>(in_)), gradients(kTiles, width);
      const std::vector<int64_t> depth_offsets = steps(kTiles, inputs[0].row_stride);
      const Interval mine = share_of(part, parts, tiling_.count());
      for (int64_t first = mine.begin; first < mine.end; first += kTiles) {
        const TileBlock tiles(tiling_, {first, std::min(first + kTiles, mine.end)});
        const Interval all = {0, tiles.size()};
        transform_tiles<kWinogradIn>(input_, tiles, all, {0, in_}, inputs[0]);
        const Interval next = {first + tiles.size(), std::min(first + 2 * kTiles, mine.end)};
        Prefetcher later[] = {tiling_.prefetch<kWinogradIn>(input_, next, panels * kWinogradPoints),
                              tiling_.prefetch<kWinogradOut>(dy_, next, panels * kWinogradPoints)};
        for (int64_t panel = 0; panel < panels; ++panel) {
          const Interval outs = block_at(panel, width, out_);
          const Points c = sums[part * panels + panel];
          transform_tiles<kWinogradOut>(dy_, tiles, all, outs, gradients[0]);
          multiply_points(tiles, {0, in_}, outs.size(), inputs[0], depth_offsets.data(),
                          gradients[0], c, first > mine.begin, c, later);
        }
      }
    });

    const int64_t groups = ceil_div(in_, kFilterGroup);
    parallel_for(panels * groups, 1, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const Interval ins = block_at(task % groups, kFilterGroup, in_);
        const Interval outs = block_at(task / groups, width, out_);
        for (int64_t part = 0; part < parts; ++part) {
          write_filters(sums[part * panels + task / groups], ins.begin, ins, outs, part > 0);
        }
      }
    });
  }

  // Many filters: each thread finishes its own panels of them, a block of rows at a time.
  void split_filters() const {
    constexpr int64_t kMaxRows = 4 * kRowQuantum;
    const int64_t width = panel_width(num_threads()), chunk = shared_chunk();
    const int64_t rows = std::min(in_, kMaxRows), blocks = ceil_div(in_, rows);
    const PointsArray inputs(chunk, rows, blocks);
    const std::vector<int64_t> depth_offsets = steps(chunk, rows);
    for (int64_t first = 0; first < tiling_.count(); first += chunk) {
      const TileBlock tiles(tiling_, {first, std::min(first + chunk, tiling_.count())});
      share_input(tiles, rows, inputs);
      balanced_for(ceil_div(out_, width), 1, [&](int64_t begin, int64_t end) {
        const PointsArray gradients(chunk, width), sums(rows, width);
        for (int64_t panel = begin; panel < end; ++panel) {
          const Interval outs = block_at(panel, width, out_);
          transform_tiles<kWinogradOut>(dy_, tiles, {0, tiles.size()}, outs, gradients[0]);
          for (int64_t i = 0; i < blocks; ++i) {
            const Interval ins = block_at(i, rows, in_);
            Prefetcher later[] = {prefetch_taps(dw_, outs, ins, in_)};
            multiply_points(tiles, ins, outs.size(), inputs[i], depth_offsets.data(), gradients[0],
                            sums[0], false, inputs[i], later);
            write_filters(sums[0], 0, ins, outs, first > 0);
          }
        }
      });
    }
  }

  Images<const float> dy_;
  float* dw_;
};

Images<const float> padded_input(const ConvShape& s, const float* x) {
  return {x, s.axes[0].in, s.axes[2].in, s.in_channels, -s.axes[0].pad, -s.axes[2].pad};
}

void forward(const ConvShape& s, const float* x, const Filters<float>& filters, float* y,
             const Epilogue& epilogue) {
  winograd_forward(s, PointNeeds(s.in_channels), x, filters, y, epilogue);
}

void backward_data(const ConvShape& s, const float* dy, const float* w, float* dx,
                   const Epilogue& epilogue) {
  const auto& [rows, unused, cols] = s.axes;
  Correlation(s.batch, {dy, rows.out, cols.out, s.out_channels, rows.pad - 2, cols.pad - 2},
              PointNeeds(s.out_channels), {dx, rows.in, cols.in, s.in_channels}, {w}, true,
              epilogue)
      .run();
}

void backward_weights(const ConvShape& s, const float* x, const float* dy, float* dw) {
  winograd_backward_weights(s, PointNeeds(s.in_channels), x, dy, dw);
}

}  // namespace

void winograd_forward(const ConvShape& s, const PointNeeds& channels, const float* x,
                      const Filters<float>& filters, float* y, const Epilogue& epilogue) {
  const Images<float> output = {y, s.axes[0].out, s.axes[2].out, s.out_channels};
  Correlation(s.batch, padded_input(s, x), channels, output, filters, false, epilogue).run();
}

void winograd_backward_weights(const ConvShape& s, const PointNeeds& channels, const float* x,
                               const float* dy, float* dw) {
  const Images<const float> gradient = {dy, s.axes[0].out, s.axes[2].out, s.out_channels};
  FilterGradient(s.batch, padded_input(s, x), channels, gradient, dw).run();
}

ConvPasses<float> winograd_passes() { return {forward, backward_data, backward_weights}; }

int64_t winograd_filters_size(int64_t in_channels, int64_t out_channels) {
  const int64_t width = packed_width<float>(out_channels);
  return ceil_div(out_channels, width) * PointsLayout(in_channels, width).size();
}

void transform_winograd_filters(int64_t in_channels, int64_t out_channels, const float* w,
                                float* transformed) {
  FilterSource(w, in_channels, out_channels, false).transform_all(transformed);
}

double winograd_relative_cost(const ConvShape& s, Packings packings) {
  // Measured times of one channel's transform, and of packing one filter, in multiply-adds.
  constexpr double kTileCost = 400, kFilterCost = 400, kPackCost = 150;
  constexpr double kFetchCost = 8;  // of reading one number that was packed beforehand
  const WinogradTiling tiling(s.batch, s.axes[0].out, s.axes[2].out);
  const double tiles = tiling.count(), points = tiling.point_count();
  const int64_t out = round_up(s.out_channels, micro_kernels<float>().lanes);
  const double filters = s.in_channels * out, direct = kTaps * s.batch * s.out_pixels() * filters;
  return (points * filters + kTileCost * tiles * (s.in_channels + out) +
          (packings.winograd ? kFetchCost * kWinogradPoints : kFilterCost) * filters) /
         (direct + (packings.panels ? kFetchCost * kTaps : kPackCost) * filters);
}

}  // namespace sculler::cpu
