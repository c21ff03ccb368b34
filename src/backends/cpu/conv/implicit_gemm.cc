// Convolution as products with the patch matrix P(x), which is never built:
//   y = P(x) w,   dw = P(x)^T dy,   P(dx) += dy w^T.
// No pass multiplies by the zeros that a stride would insert.
#include <algorithm>
#include <numeric>
#include <type_traits>
#include <vector>

#include "backends/cpu/balancing.h"
#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/conv/patches.h"
#include "backends/cpu/conv/sliding_kernels.h"
#include "backends/cpu/gemm/microkernels.h"
#include "core/allocator.h"
#include "core/thread_pool.h"

namespace sculler::cpu {
namespace {

constexpr int64_t kMaxForwardDepth = 576;
constexpr int64_t kMaxPixelDepth = 256;
// The operands of a block of the weights' gradient take 272 KiB at that depth.
constexpr int64_t kGradientRows = 144, kGradientColumns = 128;
// Narrow panels reach the epilogue together, to fill its vectors.
constexpr int64_t kMinEpilogueChannels = 64;
// Elements that are worth another thread when packing.
constexpr int64_t kPackGrain = 1 << 14;

// The output channels, cut into panels that stay within a group.
struct ChannelPanels {
  ChannelPanels(const ConvShape& s, int64_t panel_width)
      : group_out(s.group_out()),
        width(panel_width),
        per_group(ceil_div(group_out, width)),
        count(per_group * s.groups),
        depth(s.group_in() * s.taps()),
        size(depth * width) {}

  int64_t group(int64_t panel) const { return panel / per_group; }
  Interval channels(int64_t panel) const {
    const Interval within = block_at(panel % per_group, width, group_out);
    return {group(panel) * group_out + within.begin, group(panel) * group_out + within.end};
  }

  int64_t group_out;
  int64_t width;
  int64_t per_group;
  int64_t count;
  int64_t depth;  // weights of one output channel
  int64_t size;   // elements of a packed panel
};

// Threads share the pixels, each reading all weights, unless the weights are the larger.
struct Split {
  Split(const ConvShape& s, int64_t line_count, int64_t panel_count) {
    const int64_t threads = useful_threads(s);
    const int64_t inputs = s.batch * s.in_pixels() * s.in_channels;
    for (int64_t parts = 2; parts <= std::min(threads, panel_count); ++parts) {
      if (threads % parts == 0 && s.weight_count() * threads > inputs * parts * (parts - 1)) {
        panels = parts;
      }
    }
    lines = std::min(threads / panels, line_count);
  }

  // Cuts the lines finer where they are much work, so that a quicker thread can help out.
  void balance(const ConvShape& s, int64_t line_count) {
    constexpr int64_t kPieceWork = 1 << 22, kPiecePixels = 1024, kMostPieces = 8;
    if (lines * panels == 1) return;
    const int64_t pieces = std::min({s.multiply_adds() / kPieceWork / panels,
                                     s.batch * s.out_pixels() / kPiecePixels, line_count});
    lines *= std::clamp<int64_t>(pieces / lines, 1, kMostPieces);
  }

  void run(int64_t line_count, int64_t panel_count,
           FunctionRef<void(int64_t line_part, Interval lines, Interval panels)> body) const {
    balanced_for(lines * panels, 1, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        body(task / panels, share_of(task / panels, lines, line_count),
             share_of(task % panels, panels, panel_count));
      }
    });
  }

  int64_t lines = 1;
  int64_t panels = 1;
};

// From a pixel's patch to each of its elements, in the order of the weights.
template <class T>
std::vector<int64_t> weight_offsets(const ConvShape& s, const PatchReader<T>& reader) {
  std::vector<int64_t> offsets;
  offsets.reserve(s.group_in() * s.taps());
  for (int64_t c = 0; c < s.group_in(); ++c) {
    for (const int64_t tap : reader.tap_offsets())
      offsets.push_back(c * reader.channel_stride() + tap);
  }
  return offsets;
}

// Runs the sliding kernels in place of the microkernel, where the shape has them.
template <class T>
class Slider {
 public:
  Slider(const ConvShape& s, const ChannelPanels& panels, const PatchReader<T>& reader)
      : shape_(s), reader_(reader) {
    const ConvAxis& inner = s.axes[2];
    if (std::is_same_v<T, float> && panels.width == micro_kernels<T>().lanes && inner.stride == 1 &&
        inner.dilation == 1 && panels.depth <= kMaxForwardDepth) {
      kernels_ = sliding_kernels(inner.kernel, inner.out);
    }
    if (kernels_.forward || kernels_.backward_weights) offsets_ = weight_offsets(s, reader);
  }

  // Each says whether it did the work.
  bool forward(const T* patches, Interval pixels, Interval channels, const T* w, const T* bias,
               T* y) const {
    if constexpr (std::is_same_v<T, float>) {
      if (kernels_.forward) {
        kernels_.forward(lines(patches, pixels, channels), w,
                         bias ? bias + channels.begin : nullptr, y + start(pixels, channels));
      }
    }
    return kernels_.forward != nullptr;
  }

  bool backward_weights(const T* patches, Interval pixels, Interval channels, const T* dy,
                        T* dw) const {
    if constexpr (std::is_same_v<T, float>) {
      if (kernels_.backward_weights) {
        kernels_.backward_weights(lines(patches, pixels, channels), dy + start(pixels, channels),
                                  dw);
      }
    }
    return kernels_.backward_weights != nullptr;
  }

 private:
  int64_t start(Interval pixels, Interval channels) const {
    return pixels.begin * shape_.out_channels + channels.begin;
  }

  SlidingLines lines(const float* patches, Interval pixels, Interval channels) const {
    const ConvAxis& inner = shape_.axes[2];
    return {.x = patches,
            .pixel_offsets = reader_.pixel_offsets().data(),
            .strip_offsets = offsets_.data(),
            .lines = pixels.size() / inner.out,
            .width = inner.out,
            .step = reader_.tap_offsets()[1],
            .strips = std::ssize(offsets_) / inner.kernel,
            .channels = channels.size(),
            .y_stride = shape_.out_channels};
  }

  const ConvShape& shape_;
  const PatchReader<T>& reader_;
  SlidingKernels kernels_;
  std::vector<int64_t> offsets_;
};

template <class T>
void pack_filters(const ChannelPanels& panels, const T* w, T* packed) {
  const MicroKernels<T>& kernels = micro_kernels<T>();
  parallel_for(panels.count, ceil_div(kPackGrain, panels.size), [&](int64_t begin, int64_t end) {
    for (int64_t panel = begin; panel < end; ++panel) {
      const Interval channels = panels.channels(panel);
      kernels.pack({w + channels.begin * panels.depth, 1, panels.depth}, panels.depth,
                   channels.size(), panels.width, packed + panel * panels.size);
    }
  });
}

template <class T>
void forward(const ConvShape& s, const T* x, const Filters<T>& filters, T* y,
             const Epilogue& epilogue) {
  const MicroKernels<T>& kernels = micro_kernels<T>();
  const ChannelPanels panels(s, kernels.width_for(s.group_out()));
  const PatchReader<T> reader(s);

  const Scratch<T> scratch(filters.packed.panels ? 0 : panels.count * panels.size);
  if (!filters.packed.panels) pack_filters(panels, filters.weights, scratch.data());
  const T* packed = filters.packed.panels ? filters.packed.panels : scratch.data();
  const std::vector<int64_t> depth_offsets = weight_offsets(s, reader);
  const Slider<T> slider(s, panels, reader);

  const int64_t depth_block = even_block(panels.depth, kMaxForwardDepth);
  const auto inputs_of = [&](const T* patches, int64_t panel) {
    return patches + panels.group(panel) * s.group_in() * reader.channel_stride();
  };
  const bool is_adjacent = s.taps() == 1 && reader.channel_stride() == 1;
  // A block of depth goes through several panels, while its inputs are in the L2 cache.
  const auto multiply = [&](const T* patches, Interval pixels, Interval some) {
    for (int64_t first = 0; first < panels.depth; first += depth_block) {
      const int64_t depth = std::min(depth_block, panels.depth - first);
      const int64_t skipped = is_adjacent ? first : 0;
      for (int64_t panel = some.begin; panel < some.end; ++panel) {
        const Interval channels = panels.channels(panel);
        const T* b = packed + panel * panels.size + first * panels.width;
        if (slider.forward(inputs_of(patches, panel), pixels, channels, b, filters.bias, y))
          continue;
        int64_t next = (panel + 1) * panels.size + first * panels.width;
        if (panel + 1 == some.end) {
          next = first + depth < panels.depth
                     ? some.begin * panels.size + (first + depth) * panels.width
                     : some.end * panels.size;
        }
        kernels.multiply_panel({
            .rows = pixels.size(),
            .cols = channels.size(),
            .depth = depth,
            .a = {inputs_of(patches, panel) + skipped, 0, reader.pixel_offsets().data()},
            .depth_offsets = depth_offsets.data() + (first - skipped),
            .b = b,
            .b_stride = panels.width,
            .c = {y + pixels.begin * s.out_channels + channels.begin, s.out_channels},
            .accumulate = first > 0,
            .bias = filters.bias && first == 0 ? filters.bias + channels.begin : nullptr,
            .upcoming = packed + next,
            .upcoming_count = std::min(depth * panels.width, panels.count * panels.size - next),
            .is_adjacent = is_adjacent,
        });
      }
    }
  };
  Split split(s, reader.line_count(), panels.count);
  split.balance(s, reader.line_count());
  const int64_t together = ceil_div(kMinEpilogueChannels, std::min(panels.width, panels.group_out));
  split.run(reader.line_count(), panels.count, [&](int64_t, Interval lines, Interval mine) {
    reader.for_each_chunk(x, lines, [&](const T* patches, Interval pixels) {
      for (int64_t first = mine.begin; first < mine.end; first += together) {
        const Interval some = {first, std::min(first + together, mine.end)};
        multiply(patches, pixels, some);
        epilogue(pixels, {panels.channels(first).begin, panels.channels(some.end - 1).end});
      }
    });
  });
}

// Columns of the patch matrix, ordered by tap and then channel, that are adjacent in dx.
struct Strip {
  int64_t first_column;  // within one line of the kernel
  int64_t cols;
  int64_t dx_offset;
};

// With few channels a strip spans several taps, which fills the vectors.
std::vector<Strip> strips_of(const std::vector<int64_t>& tap_offsets, int64_t channels,
                             int64_t width) {
  std::vector<Strip> strips;
  for (size_t tap = 0, next = 0; tap < tap_offsets.size(); tap = next) {
    do ++next;
    while (next < tap_offsets.size() && tap_offsets[next] == tap_offsets[next - 1] + channels);
    const int64_t first_column = tap * channels, run = (next - tap) * channels;
    for (int64_t i = 0; i < run; i += width) {
      strips.push_back({first_column + i, std::min(width, run - i), tap_offsets[tap] + i});
    }
  }
  return strips;
}

// Whether the patches cover x exactly once, as in the transposed convolutions that upsample.
bool is_mosaic(const ConvShape& s) {
  const auto tiles = [](const ConvAxis& a) {
    return a.pad == 0 && a.dilation == 1 && a.stride == a.kernel && a.in == a.out * a.kernel;
  };
  return s.groups == 1 && s.axes[1].in == 1 && std::ranges::all_of(s.axes, tiles);
}

int64_t pieces_of(const ConvShape& s) {
  constexpr int64_t kPieceWork = 1 << 21;
  return std::max(useful_threads(s), s.multiply_adds() / kPieceWork);
}

// Where a whole filter fits a vector, one product gives all the lines of dx that a line of dy has.
template <class T>
void thin_mosaic_backward_data(const ConvShape& s, const T* dy, const T* by_tap, T* dx,
                               const Epilogue& epilogue) {
  const MicroKernels<T>& kernels = micro_kernels<T>();
  const ConvAxis &outer = s.axes[0], &inner = s.axes[2];
  const int64_t in = s.in_channels, out = s.out_channels, lanes = kernels.lanes;
  const int64_t cols = inner.kernel * in, filter = outer.kernel * cols, lines = s.batch * outer.out;
  const Scratch<T> packed(out * lanes);
  kernels.pack({by_tap, filter}, out, filter, lanes, packed.data());
  parallel_for(lines, ceil_div(lines, useful_threads(s)), [&](int64_t begin, int64_t end) {
    const Scratch<T> patches(inner.out * lanes);
    for (int64_t line = begin; line < end; ++line) {
      gemm<T>({.m = inner.out,
               .n = lanes,
               .k = out,
               .a = {dy + line * inner.out * out, out},
               .b = {packed.data(), lanes},
               .c = patches.data(),
               .ldc = lanes,
               .packed_b = {packed.data(), lanes, out}});
      for (int64_t i = 0; i < filter; ++i) {
        T* to = dx + (line * outer.kernel + i / cols) * inner.in * in + i % cols;
        for (int64_t j = 0; j < inner.out; ++j) to[j * cols] = patches[j * lanes + i];
      }
      const int64_t pixels = outer.kernel * inner.in;
      epilogue({line * pixels, (line + 1) * pixels}, {0, in});
    }
  });
}

// A line of dx is a line of dy times a line of the kernel, and nothing is summed in memory.
template <class T>
void mosaic_backward_data(const ConvShape& s, const T* dy, const T* w, T* dx,
                          const Epilogue& epilogue) {
  const MicroKernels<T>& kernels = micro_kernels<T>();
  const ConvAxis &outer = s.axes[0], &inner = s.axes[2];
  const int64_t in = s.in_channels, out = s.out_channels, filter = in * s.taps();
  const int64_t cols = inner.kernel * in, width = kernels.width_for(cols);
  const int64_t packed_size = out * round_up(cols, width);
  const Scratch<T> by_tap(out * filter), packed(outer.kernel * packed_size);
  for (int64_t i = 0; i < out; ++i) {
    kernels.transpose(w + i * filter, s.taps(), in, s.taps(), &by_tap[i * filter], in);
  }
  if (filter <= kernels.lanes) return thin_mosaic_backward_data(s, dy, by_tap.data(), dx, epilogue);
  for (int64_t i = 0; i < outer.kernel; ++i) {
    kernels.pack({&by_tap[i * cols], filter}, out, cols, width, &packed[i * packed_size]);
  }
  const int64_t lines = s.batch * outer.in;
  balanced_for(lines, ceil_div(lines, pieces_of(s)), [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      gemm<T>({.m = inner.out,
               .n = cols,
               .k = out,
               .a = {dy + line / outer.kernel * inner.out * out, out},
               .b = {&by_tap[line % outer.kernel * cols], filter},
               .c = dx + line * inner.in * in,
               .ldc = cols,
               .packed_b = {&packed[line % outer.kernel * packed_size], width, out}});
      epilogue({line * inner.in, (line + 1) * inner.in}, {0, in});
    }
  });
}

template <class T>
void backward_data(const ConvShape& s, const T* dy, const T* w, T* dx, const Epilogue& epilogue) {
  if (is_mosaic(s) && s.axes[2].out >= kRowQuantum) {
    return mosaic_backward_data(s, dy, w, dx, epilogue);
  }
  const MicroKernels<T>& kernels = micro_kernels<T>();
  const PatchWriter<T> writer(s);
  const int64_t in = s.group_in(), out = s.group_out(), taps = s.taps();
  const int64_t kernel_lines = s.axes[0].kernel;
  const int64_t line_cols = in * taps / kernel_lines;
  std::vector<Strip> strips = strips_of(writer.tap_offsets(), in, line_cols);
  auto* multiply = kernels.multiply_panel;
  if constexpr (std::is_same_v<T, float>) {
    if (strips.size() == 1 && short_row_adder(line_cols)) multiply = short_row_adder(line_cols);
  }
  if (multiply == kernels.multiply_panel) {
    strips = strips_of(writer.tap_offsets(), in, kernels.panel_width);
  }
  const int64_t width = round_up(std::ranges::max(strips, {}, &Strip::cols).cols, kernels.lanes);

  // [line of the kernel][group][strip][output channel][width]
  const int64_t panel_size = out * width;
  const int64_t group_size = strips.size() * panel_size;
  const int64_t packed_size = kernel_lines * s.groups * group_size;
  Scratch<T> packed(packed_size);
  parallel_for(s.out_channels, ceil_div(kPackGrain, in * taps), [&](int64_t begin, int64_t end) {
    Scratch<T> by_tap(in * taps);
    for (int64_t channel = begin; channel < end; ++channel) {
      const T* filter = w + channel * in * taps;
      if (taps > 1) {
        kernels.transpose(filter, taps, in, taps, by_tap.data(), in);
        filter = by_tap.data();
      }
      for (int64_t line = 0; line < kernel_lines; ++line, filter += in * taps / kernel_lines) {
        T* to = &packed[(line * s.groups + channel / out) * group_size + channel % out * width];
        for (size_t i = 0; i < strips.size(); ++i) {
          kernels.pack({filter + strips[i].first_column}, 1, strips[i].cols, width,
                       to + i * panel_size);
        }
      }
    }
  });
  std::vector<int64_t> depth_offsets(out);
  std::iota(depth_offsets.begin(), depth_offsets.end(), 0);

  writer.write(dx, epilogue, [&](const PatchTargets<T>& targets) {
    int64_t position = targets.kernel_line * s.groups * group_size;
    for (int64_t group = 0; group < s.groups; ++group) {
      for (const Strip& strip : strips) {
        const T* panel = packed.data() + position;
        position += panel_size;
        multiply({
            .rows = targets.count,
            .cols = strip.cols,
            .depth = out,
            .a = {dy + group * out, 0, targets.dy_offsets},
            .depth_offsets = depth_offsets.data(),
            .b = panel,
            .b_stride = width,
            .c = {targets.dx + group * in + strip.dx_offset, 0, targets.dx_offsets},
            .accumulate = true,
            .upcoming = packed.data() + position % packed_size,
            .upcoming_count = panel_size,
            .is_adjacent = true,
        });
      }
    }
  });
}

// Sums the threads' partial gradients, [part][panel][depth][width], and transposes them into dw.
template <class T>
void unpack_gradient(const ChannelPanels& panels, int64_t parts, T* partials, T* dw) {
  const MicroKernels<T>& kernels = micro_kernels<T>();
  const int64_t block = kPackGrain / panels.width;
  const int64_t blocks = ceil_div(panels.depth, block);
  const int64_t grain = ceil_div(kPackGrain, std::min(kPackGrain, panels.size) * parts);
  parallel_for(panels.count * blocks, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const Interval channels = panels.channels(task / blocks);
      const Interval rows = block_at(task % blocks, block, panels.depth);
      T* sum = partials + task / blocks * panels.size + rows.begin * panels.width;
      for (int64_t part = 1; part < parts; ++part) {
        kernels.add(sum + part * panels.count * panels.size, rows.size() * panels.width, sum);
      }
      kernels.transpose(sum, panels.width, rows.size(), channels.size(),
                        dw + channels.begin * panels.depth + rows.begin, panels.depth);
    }
  });
}

template <class T>
void backward_weights(const ConvShape& s, const T* x, const T* dy, T* dw) {
  const MicroKernels<T>& kernels = micro_kernels<T>();
  const ChannelPanels panels(s, kernels.width_for(s.group_out()));
  const PatchReader<T> reader(s);

  // Rows are taken in the order of x's memory, and written in the order of dw's.
  const int64_t in = s.group_in(), taps = s.taps();
  std::vector<int64_t> x_offsets(panels.depth), dw_offsets(panels.depth);
  for (int64_t c = 0; c < in; ++c) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t row = s.planar_input ? c * taps + tap : tap * in + c;
      x_offsets[row] = c * reader.channel_stride() + reader.tap_offsets()[tap];
      dw_offsets[row] = (c * taps + tap) * panels.width;
    }
  }

  const Slider<T> slider(s, panels, reader);
  const Split split(s, reader.line_count(), panels.count);
  Scratch<T> partials(split.lines * panels.count * panels.size);
  const int64_t together = ceil_div(kGradientColumns, panels.width);
  // The rows of one tap are evenly spaced, which suits the quickest tiles.
  const bool by_tap = !s.planar_input && in >= 2 * kRowQuantum;
  const int64_t run = by_tap ? in : panels.depth,
                row_block = even_block(run, kGradientRows, kRowQuantum);
  const int64_t dy_size = s.batch * s.out_pixels() * s.out_channels;
  split.run(reader.line_count(), panels.count, [&](int64_t part, Interval lines, Interval mine) {
    T* sums = partials.data() + part * panels.count * panels.size;
    std::fill(sums + mine.begin * panels.size, sums + mine.end * panels.size, T{0});
    const int64_t panel_size = kMaxPixelDepth * panels.width;
    const Scratch<T> packed(together * panel_size);
    const auto inputs_of = [&](const T* patches, int64_t panel) {
      return patches + panels.group(panel) * in * reader.channel_stride();
    };
    // Some rows go through several panels, while their inputs are in the L2 cache.
    const auto multiply = [&](const T* patches, Interval pixels, Interval depth, Interval some) {
      const int64_t begin = (pixels.begin + depth.begin) * s.out_channels;
      const int64_t end = begin + depth.size() * s.out_channels;
      // Lanes beyond the last channel may hold the next pixel's values: they are never stored.
      const bool in_place = panels.count == 1 && end + panels.width <= dy_size;
      for (int64_t panel = some.begin; !in_place && panel < some.end; ++panel) {
        const Interval channels = panels.channels(panel);
        kernels.pack({dy + begin + channels.begin, s.out_channels}, depth.size(), channels.size(),
                     panels.width, &packed[(panel - some.begin) * panel_size]);
      }
      for (int64_t row = 0, rows = 0; row < panels.depth; row += rows) {
        rows = std::min(row_block, run - row % run);
        for (int64_t panel = some.begin; panel < some.end; ++panel) {
          T* const c = sums + panel * panels.size;
          const bool fetches = row == 0 && panel == mine.begin;
          kernels.multiply_panel({
              .rows = rows,
              .cols = panels.channels(panel).size(),
              .depth = depth.size(),
              .a = {inputs_of(patches, panel), 0, x_offsets.data() + row},
              .depth_offsets = reader.pixel_offsets().data() + depth.begin,
              .b = in_place ? dy + begin : &packed[(panel - some.begin) * panel_size],
              .b_stride = in_place ? s.out_channels : panels.width,
              .c = by_tap ? Rows<T>{c + dw_offsets[row], taps * panels.width}
                          : Rows<T>{c, 0, dw_offsets.data() + row},
              .accumulate = true,
              .upcoming = dy + end,
              .upcoming_count = fetches ? std::min(end - begin, dy_size - end) : 0,
          });
        }
      }
    };
    reader.for_each_chunk(x, lines, [&](const T* patches, Interval pixels) {
      int64_t first = mine.begin;
      while (first < mine.end &&
             slider.backward_weights(inputs_of(patches, first), pixels, panels.channels(first), dy,
                                     sums + first * panels.size))
        ++first;
      const int64_t depth_block = even_block(pixels.size(), kMaxPixelDepth);
      for (; first < mine.end; first += together) {
        for (int64_t i = 0; i * depth_block < pixels.size(); ++i) {
          multiply(patches, pixels, block_at(i, depth_block, pixels.size()),
                   {first, std::min(first + together, mine.end)});
        }
      }
    });
  });
  unpack_gradient(panels, split.lines, partials.data(), dw);
}

}  // namespace

template <class T>
ConvPasses<T> implicit_gemm_passes() {
  return {forward<T>, backward_data<T>, backward_weights<T>};
}

template ConvPasses<float> implicit_gemm_passes();
template ConvPasses<double> implicit_gemm_passes();

}  // namespace sculler::cpu
