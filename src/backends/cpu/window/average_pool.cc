// Average pools, as separable maps: a window's divisor is a product of one factor per axis.
#include <algorithm>

#include "backends/cpu/channel_layout.h"
#include "backends/cpu/gemm/blocking.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/window/loops.h"
#include "backends/cpu/window/maps.h"

namespace sculler::cpu {
namespace {

// `divisor(span)` gives the axis's factor.
template <class Divisor>
Bands averages(const Spans& spans, const Divisor& divisor) {
  Bands result{std::vector<Band>(spans.size()), std::vector<double>(spans.size()), 0};
  for (int64_t o = 0; o < std::ssize(spans); ++o) {
    result.bands[o] = {spans[o].begin, spans[o].count, o};
    if (spans[o].count > 0) result.weights[o] = 1 / static_cast<double>(divisor(spans[o]));
  }
  return result;
}

}  // namespace

// Both ops end with kernel, stride, padding, same, ceil_mode, exclusive and divisor.
SeparableMap window_map(const Tensor& x, const Tensor& y, Args args) {
  const Args settings = args.last(7);
  const Window window = full_window(x, settings[0].as<Ints>(), settings[1].as<Ints>(),
                                    settings[2].as<Ints>(), settings[3].as<bool>());
  const bool exclusive = settings[5].as<bool>();
  const auto divisor = settings[6].as<std::optional<double>>();
  const Extent out = extent_of(y);
  SeparableMap map;
  for (int i = 0; i < kSpatialAxes; ++i) {
    const WindowAxis& axis = window[i];
    const int64_t padded_end = (axis.input + axis.after).value();
    map[i] = averages(window_spans(axis, out[i]), [&](const Span& span) {
      if (divisor) return i == 0 ? *divisor : 1;
      return static_cast<double>(exclusive ? span.count
                                           : std::min(axis.kernel, padded_end - span.origin));
    });
  }
  return map;
}

SeparableMap adaptive_map(const Tensor& x, const Tensor& y) {
  const Extent in = extent_of(x), out = extent_of(y);
  SeparableMap map;
  for (int i = 0; i < kSpatialAxes; ++i) {
    map[i] = averages(adaptive_spans(in[i], out[i]), [](const Span& span) { return span.count; });
  }
  return map;
}

namespace {

// Threads share the pixels as the ops before did, and so find them in their own caches.
void average_pixels(const float* x, int64_t images, int64_t pixels, int64_t channels, float* y) {
  constexpr int64_t kBlock = 128;  // pixels that are summed in float32
  const int64_t parts =
      std::clamp<int64_t>(pixels * channels / (kGrain / 4), 1, ceil_div(num_threads(), images));
  const int64_t stride = round_up(channels, 2 * kCacheLineBytes / sizeof(double));
  const Scratch<double> totals(images * parts * stride);
  const int64_t grain = parts > 1 ? 1 : grain_for(pixels * channels);
  parallel_for(images * parts, grain, [&](int64_t begin, int64_t end) {
    const Scratch<float> sums(channels);
    WeightedRow<float> rows[kBlock];
    for (int64_t task = begin; task < end; ++task) {
      double* total = &totals[task * stride];
      std::fill_n(total, channels, 0.0);
      const Interval mine = share_of(task % parts, parts, pixels);
      for (int64_t first = mine.begin; first < mine.end; first += kBlock) {
        const int64_t count = std::min(kBlock, mine.end - first);
        for (int64_t i = 0; i < count; ++i)
          rows[i] = {x + (task / parts * pixels + first + i) * channels, 1.0f / pixels};
        window_loops<float>().blend_rows(rows, count, channels, sums.data());
        for (int64_t c = 0; c < channels; ++c) total[c] += sums[c];
      }
    }
  });
  for (int64_t image = 0; image < images; ++image, y += channels) {
    double* total = &totals[image * parts * stride];
    for (int64_t part = 1; part < parts; ++part) {
      for (int64_t c = 0; c < channels; ++c) total[c] += total[part * stride + c];
    }
    std::copy_n(total, channels, y);
  }
}

void adaptive_average(TensorList& out, const Tensor& x) {
  if (volume(extent_of(out[0])) == 1 && x.dtype() == DType::kFloat32 && x.numel() > 0 &&
      x.size(1) >= 2 * window_loops<float>().lanes && is_channels_last(x)) {
    return average_pixels(in_channels_last(x).data<float>(), x.size(0), volume(extent_of(x)),
                          x.size(1), out[0].data<float>());
  }
  Tensor input = x;
  // The mean of a whole plane in C order is that of one long row, which fills vectors.
  if (volume(extent_of(out[0])) == 1 && !is_channels_last(x) && x.is_contiguous()) {
    const Dims rows = {x.dim(0), x.dim(1), volume(extent_of(x))};
    input = x.alias(rows, contiguous_strides(rows));
  }
  apply_map(adaptive_map(input, out[0]), input, out[0]);
}

void register_average_pools(KernelTable& kernels) {
  const auto add = [&](std::string_view op, Rule<void, TensorList&> run) {
    constexpr DTypeSet kFloats = DType::kFloat32 | DTypeSet(DType::kFloat64);
    kernels.add({.op = op, .dtypes = kFloats, .strides = mapped_strides, .run = run});
  };
  add("avg_pool", [](TensorList& out, const Tensor& x, Args args) {
    apply_map(window_map(x, out[0], args), x, out[0]);
  });
  add("avg_pool_backward", [](TensorList& out, const Tensor& grad, Args args) {
    apply_transposed_map(window_map(out[0], grad, args), grad, out[0]);
  });
  add("adaptive_avg_pool", adaptive_average);
  add("adaptive_avg_pool_backward", [](TensorList& out, const Tensor& grad) {
    if (grad.numel() == 0) return fill(out[0], 0);
    apply_transposed_map(adaptive_map(out[0], grad), grad, out[0]);
  });
}

const KernelFamily family(register_average_pools);

}  // namespace
}  // namespace sculler::cpu
