// Kernels larger than 3x3, at any stride, by Winograd's 3x3 convolution. The kernel is cut into
// pieces of up to 3x3 taps that lie a stride apart, and the pixels under each piece become channels
// of a folded image. A 7x7 kernel over 3 channels is thus a 3x3 one over 27. It is cut as 3 + 2 +
// 2, and so takes a third of the multiplications. Each thread folds a band of the input at a time.
#include <algorithm>
#include <vector>

#include "backends/cpu/balancing.h"
#include "backends/cpu/caches.h"
#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/conv/winograd_tiles.h"
#include "backends/cpu/gemm/microkernels.h"
#include "core/allocator.h"
#include "core/thread_pool.h"

namespace sculler::cpu {
namespace {

constexpr int64_t kSide = 3, kTaps = kSide * kSide;
// The weights' gradient is transformed back for each band, which takes this many tiles to repay.
constexpr int64_t kLeastGradientTiles = 48;

// Along an axis, a piece starts at tap `begin` and has size() taps.
std::vector<Interval> pieces_of(const ConvAxis& axis) {
  std::vector<Interval> pieces;
  for (int64_t phase = 0; phase < axis.stride; ++phase) {
    const AxisCut cut(ceil_div(axis.kernel - phase, axis.stride), kSide);
    for (int64_t i = 0; i < cut.count; ++i) {
      const int64_t first = phase + cut[i].begin * axis.stride;
      pieces.push_back({first, first + cut[i].size()});
    }
  }
  return pieces;
}

// A channel of the folded image.
struct Piece {
  int64_t channel;
  Interval rows;
  Interval cols;
};

std::vector<Piece> pieces_of(const ConvShape& s) {
  std::vector<Piece> pieces;
  const std::vector<Interval> across = pieces_of(s.axes[2]);
  for (const Interval rows : pieces_of(s.axes[0])) {
    for (int64_t channel = 0; channel < s.in_channels; ++channel) {
      for (const Interval cols : across) pieces.push_back({channel, rows, cols});
    }
  }
  return pieces;
}

// The usual steps are constants, so that the compiler vectorises them.
void copy_run(const float* __restrict from, int64_t step, int64_t count, float* __restrict to) {
  if (step == 1) {
    std::copy_n(from, count, to);
  } else if (step == 2) {
    for (int64_t i = 0; i < count; ++i) to[i] = from[2 * i];
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = from[i * step];
  }
}

// A band is some lines of one image's output. They are numbered through the batch.
class Folding {
 public:
  Folding(const ConvShape& s, int64_t band_bytes)
      : s_(s),
        pieces_(pieces_of(s)),
        needs_(pieces_, kSide),
        channels_(round_up(std::ssize(pieces_), micro_kernels<float>().lanes)),
        width_(s.axes[2].out + kSide - 1) {
    constexpr int64_t kLeastLines = 2 * kWinogradOut;
    const int64_t fitting = band_bytes / (width_ * channels_ * int64_t{sizeof(float)});
    const int64_t shared = ceil_div(s.batch * s.axes[0].out, num_threads());
    lines_ =
        even_block(s.axes[0].out, std::min(std::max(fitting, kLeastLines), shared), kWinogradOut);
    per_image_ = ceil_div(s.axes[0].out, lines_);
  }

  const PointNeeds& needs() const { return needs_; }
  int64_t channels() const { return channels_; }
  int64_t weight_count() const { return s_.out_channels * channels_ * kTaps; }
  int64_t band_count() const { return s_.batch * per_image_; }
  int64_t tiles_per_band() const {
    return ceil_div(std::min(lines_, s_.axes[0].out), kWinogradOut) *
           ceil_div(s_.axes[2].out, kWinogradOut);
  }

  // Calls `visit(its 3x3 convolution, the folded image, its first output pixel)` for each band.
  void for_each_band(const float* x, Interval bands,
                     FunctionRef<void(const ConvShape&, const float*, int64_t)> visit) const {
    const auto axis = [](int64_t out) { return ConvAxis{out + kSide - 1, out, kSide}; };
    const int64_t line_size = width_ * channels_;
    const Scratch<float> folded((lines_ + kSide - 1) * line_size), planes(line_size);
    std::fill_n(planes.data(), line_size, 0.0f);
    for (int64_t band = bands.begin; band < bands.end; ++band) {
      const int64_t image = band / per_image_;
      const Interval lines = block_at(band % per_image_, lines_, s_.axes[0].out);
      for (int64_t i = 0; i < lines.size() + kSide - 1; ++i) {
        gather_line(x + image * s_.in_pixels() * s_.in_channels, lines.begin + i, planes.data());
        micro_kernels<float>().transpose(planes.data(), width_, channels_, width_,
                                         &folded[i * line_size], channels_);
      }
      visit({1, channels_, s_.out_channels, 1, {axis(lines.size()), {}, axis(s_.axes[2].out)}},
            folded.data(), image * s_.out_pixels() + lines.begin * s_.axes[2].out);
    }
  }

  // Calls `visit(a weight's index, its index in the folded filters)`.
  template <class Visit>
  void for_each_weight(const Visit& visit) const {
    const ConvAxis &outer = s_.axes[0], &inner = s_.axes[2];
    for (int64_t out = 0; out < s_.out_channels; ++out) {
      int64_t folded = out * channels_ * kTaps;
      for (const auto& [channel, rows, cols] : pieces_) {
        const int64_t line = (out * s_.in_channels + channel) * outer.kernel + rows.begin;
        for (int64_t i = 0; i < rows.size(); ++i) {
          for (int64_t j = 0; j < cols.size(); ++j) {
            visit((line + i * outer.stride) * inner.kernel + cols.begin + j * inner.stride,
                  folded + i * kSide + j);
          }
        }
        folded += kTaps;
      }
    }
  }

 private:
  // A line of the folded image, as [piece][pixel]. The padding at its ends is zero already.
  void gather_line(const float* image, int64_t line, float* to) const {
    const ConvAxis &outer = s_.axes[0], &inner = s_.axes[2];
    const int64_t pitch = s_.planar_input ? 1 : s_.in_channels, step = inner.stride * pitch;
    const int64_t plane = s_.planar_input ? s_.in_pixels() : 1;
    const auto first_reaching = [&](int64_t distance) {
      return std::min(ceil_div(std::max<int64_t>(distance, 0), inner.stride), width_);
    };
    for (const auto& [channel, rows, cols] : pieces_) {
      const int64_t y = line * outer.stride + rows.begin - outer.pad, left = cols.begin - inner.pad;
      const int64_t begin = first_reaching(-left), count = first_reaching(inner.in - left) - begin;
      if (y < 0 || y >= outer.in || count == 0) {
        std::fill_n(to + begin, count, 0.0f);
      } else {
        copy_run(image + channel * plane + (y * inner.in + begin * inner.stride + left) * pitch,
                 step, count, to + begin);
      }
      to += width_;
    }
  }

  const ConvShape& s_;
  std::vector<Piece> pieces_;
  PointNeeds needs_;
  int64_t channels_;  // the pieces, and zeros up to a whole vector
  int64_t width_;
  int64_t lines_ = 0;
  int64_t per_image_ = 0;
};

void forward(const ConvShape& s, const float* x, const Filters<float>& filters, float* y,
             const Epilogue& epilogue) {
  const Folding folding(s, l2_cache_bytes());
  std::vector<float> w(folding.weight_count());
  folding.for_each_weight(
      [&](int64_t plain, int64_t folded) { w[folded] = filters.weights[plain]; });
  const Scratch<float> transformed(winograd_filters_size(folding.channels(), s.out_channels));
  transform_winograd_filters(folding.channels(), s.out_channels, w.data(), transformed.data());
  const Filters<float> folded_filters = {w.data(), filters.bias, {.winograd = transformed.data()}};
  balanced_for(folding.band_count(), 1, [&](int64_t begin, int64_t end) {
    folding.for_each_band(x, {begin, end},
                          [&](const ConvShape& band, const float* image, int64_t pixel) {
                            winograd_forward(band, folding.needs(), image, folded_filters,
                                             y + pixel * s.out_channels, epilogue.from(pixel, 0));
                          });
  });
}

void backward_weights(const ConvShape& s, const float* x, const float* dy, float* dw) {
  const Folding folding(s, 4 * l2_cache_bytes());
  if (folding.tiles_per_band() < kLeastGradientTiles)
    return implicit_gemm_passes<float>().backward_weights(s, x, dy, dw);
  const MicroKernels<float>& kernels = micro_kernels<float>();
  const int64_t size = folding.weight_count();
  const int64_t parts = std::min<int64_t>(num_threads(), folding.band_count());
  std::vector<float> sums(parts * size);
  parallel_tasks(parts, [&](int64_t part, int /*worker*/) {
    const Scratch<float> term(size);
    folding.for_each_band(x, share_of(part, parts, folding.band_count()),
                          [&](const ConvShape& band, const float* image, int64_t pixel) {
                            winograd_backward_weights(band, folding.needs(), image,
                                                      dy + pixel * s.out_channels, term.data());
                            kernels.add(term.data(), size, &sums[part * size]);
                          });
  });
  for (int64_t part = 1; part < parts; ++part) kernels.add(&sums[part * size], size, sums.data());
  folding.for_each_weight([&](int64_t plain, int64_t folded) { dw[plain] = sums[folded]; });
}

}  // namespace

ConvPasses<float> folded_winograd_passes() {
  return {forward, implicit_gemm_passes<float>().backward_data, backward_weights};
}

double folded_winograd_relative_cost(const ConvShape& s) {
  // Measured times in multiply-adds: of a product this shallow, of a tile's channel on either side,
  // and of a filter.
  constexpr double kProductCost = 1.25, kInputCost = 800, kOutputCost = 600, kFilterCost = 1000;
  // More filters than this, once transformed, would outgrow the cache that the cores share.
  constexpr int64_t kMostFilters = 1 << 16;
  int64_t pieces = s.in_channels, points = s.in_channels;
  for (const ConvAxis& axis : {s.axes[0], s.axes[2]}) {
    const std::vector<Interval> parts = pieces_of(axis);
    pieces *= std::ssize(parts);
    points *=
        std::ssize(parts) * (kWinogradIn - 1) + std::ranges::count(parts, kSide, &Interval::size);
  }
  const int64_t in = round_up(pieces, micro_kernels<float>().lanes), out = s.out_channels;
  if (in * out > kMostFilters) return 1;
  const double tiles = WinogradTiling(s.batch, s.axes[0].out, s.axes[2].out).count();
  return (tiles * (kProductCost * points * out + kInputCost * in + kOutputCost * out) +
          kFilterCost * in * out) /
         s.multiply_adds();
}

}  // namespace sculler::cpu
