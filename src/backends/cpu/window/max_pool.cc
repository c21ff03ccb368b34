// Max pools and their gradients. All work, and give their results, channels-last.
#include <algorithm>
#include <limits>
#include <utility>

#include "backends/cpu/kernels.h"
#include "backends/cpu/window/loops.h"
#include "backends/cpu/window/spans.h"
#include "core/allocator.h"
#include "core/element.h"

namespace sculler::cpu {
namespace {

struct Pool {
  Pool(const Tensor& x, const Tensor& y)
      : images(x.size(0)), channels(x.size(1)), in(extent_of(x)), out(extent_of(y)) {}

  static Pool sliding(const Tensor& x, const Tensor& y, const Window& window) {
    Pool pool(x, y);
    for (int i = 0; i < kSpatialAxes; ++i) {
      pool.kernel[i] = window[i].kernel;
      pool.tiles &= window[i].stride == window[i].kernel;
      pool.spans[i] = window_spans(window[i], pool.out[i]);
    }
    return pool;
  }

  static Pool adaptive(const Tensor& x, const Tensor& y) {
    Pool pool(x, y);
    for (int i = 0; i < kSpatialAxes; ++i) pool.spans[i] = adaptive_spans(pool.in[i], pool.out[i]);
    return pool;
  }

  int64_t images;
  int64_t channels;
  Extent in;
  Extent out;
  Extent kernel = {};  // of a sliding window
  bool tiles = true;   // whether sliding windows neither overlap nor leave gaps
  std::array<Spans, kSpatialAxes> spans;
};

// Outputs of a row whose windows are cut alike by the borders, and lie `step` apart.
struct Run {
  int64_t first;
  int64_t pixels;
  int64_t step;
};

std::vector<Run> runs_of(const Spans& spans) {
  std::vector<Run> runs = {{0, 1, 0}};
  for (int64_t o = 1; o < std::ssize(spans); ++o) {
    const Span &span = spans[o], &previous = spans[o - 1];
    const int64_t step = span.begin - previous.begin;
    Run& run = runs.back();
    if (span.count == previous.count && span.origin - previous.origin == step &&
        (run.pixels == 1 || run.step == step)) {
      run = {run.first, run.pixels + 1, step};
    } else {
      runs.push_back({o, 1, 0});
    }
  }
  return runs;
}

// Lists the taps of the runs of a pool, a row of outputs at a time. With `kCountsTaps` a tap's code
// is its place in the window, and otherwise in the image.
template <bool kCountsTaps>
class RunWalker {
 public:
  explicit RunWalker(const Pool& pool) : pool_(pool), runs_(runs_of(pool.spans[2])) {}

  // Calls `body(run, the offset of its first output in the row)`.
  template <class Body>
  void walk(const Span& d, const Span& h, const Body& body) {
    const Pool& p = pool_;
    for (const Run& run : runs_) {
      const Span& w = p.spans[2][run.first];
      taps_.resize(d.count * h.count * w.count);
      Tap* tap = taps_.data();
      for (int64_t i = d.begin; i < d.begin + d.count; ++i) {
        for (int64_t j = h.begin; w.count > 0 && j < h.begin + h.count; ++j) {
          const int64_t cell = (i * p.in[1] + j) * p.in[2] + w.begin;
          int64_t code = cell;
          if constexpr (kCountsTaps) {
            code = ((i - d.origin) * p.kernel[1] + j - h.origin) * p.kernel[2] + w.begin - w.origin;
          }
          for (int64_t k = 0; k < w.count; ++k) *tap++ = {(cell + k) * p.channels, code + k};
        }
      }
      body(MaxRun{.taps = taps_.data(),
                  .tap_count = std::ssize(taps_),
                  .pixels = run.pixels,
                  .channels = p.channels,
                  .x_step = run.step * p.channels,
                  .code_step = kCountsTaps ? 0 : run.step},
           run.first * p.channels);
    }
  }

 private:
  const Pool& pool_;
  std::vector<Run> runs_;
  std::vector<Tap> taps_;
};

// A pixel costs about a vector, however few its channels.
int64_t cost_of(const Pool& p, int64_t pixels) { return pixels * std::max<int64_t>(p.channels, 8); }

template <class T, class Code>
void forward(const Pool& p, const T* x, T* y, Code* codes,
             void (*max_run)(const MaxRun&, const T*, T*, Code*)) {
  constexpr bool kCountsTaps = sizeof(Code) == 1;
  const int64_t rows_per_image = p.out[0] * p.out[1], out_row = p.out[2] * p.channels;
  const int64_t grain = grain_for(cost_of(p, volume(p.in) / rows_per_image + p.out[2]));
  parallel_for(p.images * rows_per_image, grain, [&](int64_t begin, int64_t end) {
    RunWalker<kCountsTaps> walker(p);
    int64_t image = begin / rows_per_image, od = begin / p.out[1] % p.out[0], oh = begin % p.out[1];
    for (int64_t row = begin; row < end; ++row) {
      walker.walk(p.spans[0][od], p.spans[1][oh], [&](const MaxRun& run, int64_t offset) {
        const int64_t at = row * out_row + offset;
        if (run.tap_count > 0) {
          return max_run(run, x + image * volume(p.in) * p.channels, y + at, codes + at);
        }
        std::fill_n(y + at, run.pixels * p.channels, std::numeric_limits<T>::lowest());
        std::fill_n(codes + at, run.pixels * p.channels, kCountsTaps ? kNoTap : -1);
      });
      if (++oh < p.out[1]) continue;
      oh = 0;
      if (++od == p.out[0]) od = 0, ++image;
    }
  });
}

// Whether the windows are planes that overlap so much that it pays to reduce their rows first.
bool pools_rows_first(const Pool& p) {
  constexpr int64_t kLeastSaving = 3;
  const auto is_filled = [](const Span& span) { return span.count > 0; };
  const auto are_filled = [&](const Spans& spans) { return std::ranges::all_of(spans, is_filled); };
  const int64_t taps_apart = p.kernel[2] * p.in[1] + p.kernel[1] * p.out[1];
  return p.kernel[0] == 1 && p.in[0] == 1 && p.out[0] == 1 &&
         volume(p.kernel) * p.out[1] > kLeastSaving * taps_apart &&
         std::ranges::all_of(p.spans, are_filled);
}

// A window's winner is that of its winning row, whether values tie or are NaN.
template <class T>
void forward_by_rows(const Pool& p, const T* x, T* y, uint8_t* codes) {
  Pool across = p, down = p;
  across.out[1] = p.in[1];
  across.kernel[1] = 1;
  across.spans[1] = adaptive_spans(p.in[1], p.in[1]);
  down.in[2] = p.out[2];
  down.kernel[2] = 1;
  down.spans[2] = adaptive_spans(p.out[2], p.out[2]);
  const int64_t width = p.out[2] * p.channels, size = p.images * p.in[1] * width;
  const Scratch<T> maxima(size);
  const Scratch<uint8_t> columns(size);
  forward(across, x, maxima.data(), columns.data(), window_loops<T>().max_with_bytes);
  forward(down, maxima.data(), y, codes, window_loops<T>().max_with_bytes);
  parallel_for(p.images * p.out[1], grain_for(width), [&](int64_t begin, int64_t end) {
    const int64_t pitch = width, taps = p.kernel[2];
    const uint8_t* const won = columns.data();
    for (int64_t row = begin; row < end; ++row) {
      const int64_t top = (row / p.out[1] * p.in[1] + p.spans[1][row % p.out[1]].origin) * pitch;
      uint8_t* const code = codes + row * pitch;
      for (int64_t i = 0; i < pitch; ++i)
        code[i] = static_cast<uint8_t>(code[i] * taps + won[top + code[i] * pitch + i]);
    }
  });
}

void run_forward(const Pool& pool, const Tensor& x, const Tensor& y, const Tensor& codes) {
  visit_as<float, double>(x.dtype(), [&]<class T>(T) {
    const WindowLoops<T>& loops = window_loops<T>();
    if (codes.dtype() == DType::kUInt8 && pools_rows_first(pool)) {
      forward_by_rows(pool, x.data<T>(), y.data<T>(), codes.data<uint8_t>());
    } else if (codes.dtype() == DType::kUInt8) {
      forward(pool, x.data<T>(), y.data<T>(), codes.data<uint8_t>(), loops.max_with_bytes);
    } else {
      forward(pool, x.data<T>(), y.data<T>(), codes.data<int32_t>(), loops.max_with_ints);
    }
  });
}

// Adds each gradient of a run at its tap, one at a time.
template <class T>
void add_to_winners(const MaxRun& run, const T* grad, const uint8_t* codes, T* dx) {
  constexpr int64_t kNowhere = -1;
  std::array<int64_t, kNoTap + 1> offsets{};
  offsets.fill(kNowhere);
  for (int64_t t = 0; t < run.tap_count; ++t) offsets[run.taps[t].code] = run.taps[t].offset;
  for (int64_t pixel = 0; pixel < run.pixels; ++pixel, dx += run.x_step) {
    for (int64_t c = 0; c < run.channels; ++c, ++grad, ++codes) {
      if (const int64_t offset = offsets[*codes]; offset != kNowhere) dx[offset + c] += *grad;
    }
  }
}

bool covers_input(const Pool& p) {
  for (int i = 0; i < kSpatialAxes; ++i) {
    if (p.spans[i].back().begin + p.spans[i].back().count < p.in[i]) return false;
  }
  return p.tiles;
}

template <class T>
void backward(const Pool& p, const T* grad, const uint8_t* codes, T* dx) {
  const WindowLoops<T>& loops = window_loops<T>();
  // Vectors visit every tap, which repays only while a vector has more lanes than there are taps.
  const bool adds_vectors = volume(p.kernel) <= loops.lanes && p.channels % loops.lanes == 0;
  const auto spread =
      p.tiles ? loops.assign_to_taps : (adds_vectors ? loops.add_to_taps : add_to_winners<T>);
  const int64_t in_row = p.in[2] * p.channels, size = volume(p.in) * p.channels;
  const bool needs_zeros = !covers_input(p);
  parallel_for(p.images, grain_for(cost_of(p, volume(p.in))), [&](int64_t begin, int64_t end) {
    RunWalker<true> walker(p);
    int64_t at = begin * volume(p.out) * p.channels;
    for (T* image = dx + begin * size; image < dx + end * size; image += size) {
      // The image is zeroed just ahead of the windows, which then find it in the cache.
      int64_t zeroed = needs_zeros ? 0 : size;
      for (const Span& d : p.spans[0]) {
        for (const Span& h : p.spans[1]) {
          const int64_t reach = ((d.begin + d.count - 1) * p.in[1] + h.begin + h.count) * in_row;
          if (reach > zeroed) std::fill(image + std::exchange(zeroed, reach), image + reach, T(0));
          walker.walk(d, h, [&](const MaxRun& run, int64_t offset) {
            if (run.tap_count > 0) spread(run, grad + at + offset, codes + at + offset, image);
          });
          at += p.out[2] * p.channels;
        }
      }
      std::fill(image + zeroed, image + size, T(0));
    }
  });
}

// Calls `body(offset in indices, offset in images)` for every index that is in range.
template <class Body>
void for_each_index(const Tensor& indices, const Tensor& images, const Body& body) {
  const Tensor held = in_channels_last(indices);
  const int32_t* index = held.data<int32_t>();
  const int64_t channels = images.size(1), cells = volume(extent_of(images));
  const int64_t per_image = volume(extent_of(indices)) * channels;
  parallel_for(images.size(0), grain_for(per_image), [&](int64_t begin, int64_t end) {
    for (int64_t image = begin; image < end; ++image) {
      for (int64_t pixel = image * per_image; pixel < (image + 1) * per_image; pixel += channels) {
        for (int64_t c = 0; c < channels; ++c) {
          const int64_t cell = index[pixel + c];
          if (cell >= 0 && cell < cells) body(pixel + c, (image * cells + cell) * channels + c);
        }
      }
    }
  });
}

template <bool kScatters>
void move_by_indices(TensorList& out, const Tensor& x, const Tensor& indices) {
  const Tensor input = in_channels_last(x);
  fill(out[0], 0);
  visit_as<float, double>(x.dtype(), [&]<class T>(T) {
    const T* from = input.data<T>();
    T* to = out[0].data<T>();
    if constexpr (kScatters) {
      for_each_index(indices, out[0], [=](int64_t i, int64_t cell) { to[cell] += from[i]; });
    } else {
      for_each_index(indices, input, [=](int64_t i, int64_t cell) { to[i] = from[cell]; });
    }
  });
}

void register_max_pools(KernelTable& kernels) {
  const auto add = [&](std::string_view op, Rule<void, TensorList&> run) {
    kernels.add({.op = op,
                 .dtypes = DType::kFloat32 | DTypeSet(DType::kFloat64),
                 .strides = [](int, const Dims& shape) { return channels_last_strides(shape); },
                 .run = run});
  };
  add("max_pool", [](TensorList& out, const Tensor& x, const Ints& kernel, const Ints& stride,
                     const Ints& padding, bool same) {
    const Tensor input = in_channels_last(x);
    const Window window = full_window(x, kernel, stride, padding, same);
    run_forward(Pool::sliding(x, out[0], window), input, out[0], out[1]);
  });
  add("adaptive_max_pool", [](TensorList& out, const Tensor& x) {
    const Tensor input = in_channels_last(x);
    run_forward(Pool::adaptive(x, out[0]), input, out[0], out[1]);
  });
  add("max_pool_backward", [](TensorList& out, const Tensor& grad, const Tensor& taps, const Dims&,
                              const Ints& kernel, const Ints& stride, const Ints& padding,
                              bool same) {
    const Tensor g = in_channels_last(grad), winners = in_channels_last(taps);
    const Pool pool = Pool::sliding(out[0], g, full_window(out[0], kernel, stride, padding, same));
    visit_as<float, double>(g.dtype(), [&]<class T>(T) {
      backward(pool, g.data<T>(), winners.data<uint8_t>(), out[0].data<T>());
    });
  });
  add("scatter_spatial", move_by_indices<true>);
  add("gather_spatial", move_by_indices<false>);
}

const KernelFamily family(register_max_pools);

}  // namespace
}  // namespace sculler::cpu
