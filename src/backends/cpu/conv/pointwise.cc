// A 1x1 convolution is a matrix product over all the pixels of the batch. With a stride, the
// gradients are products over a copy of the pixels that it reads.
#include <algorithm>
#include <optional>

#include "backends/cpu/balancing.h"
#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/gemm/gemm.h"
#include "core/allocator.h"

namespace sculler::cpu {
namespace {

bool reads_every_pixel(const ConvShape& s) { return s.in_pixels() == s.out_pixels(); }

// Calls `visit(a line of the input, numbered through the batch; that of the output, or -1)`.
void for_each_line(const ConvShape& s, FunctionRef<void(int64_t, int64_t)> visit) {
  const ConvAxis& outer = s.axes[0];
  const int64_t line_size = s.in_pixels() / outer.in * s.in_channels;
  balanced_stream(s.batch * outer.in, line_size, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      const int64_t y = line % outer.in, output = y / outer.stride;
      const bool is_read = y % outer.stride == 0 && output < outer.out;
      visit(line, is_read ? line / outer.in * outer.out + output : -1);
    }
  });
}

// Calls `visit(offset in x, offset in the copy)` for each pixel that is read in a pair of lines.
void for_each_pixel(const ConvShape& s, int64_t line, int64_t output,
                    FunctionRef<void(int64_t, int64_t)> visit) {
  const auto& [outer, middle, inner] = s.axes;
  for (int64_t i = 0; output >= 0 && i < middle.out; ++i) {
    for (int64_t j = 0; j < inner.out; ++j) {
      visit(((line * middle.in + i * middle.stride) * inner.in + j * inner.stride) * s.in_channels,
            ((output * middle.out + i) * inner.out + j) * s.in_channels);
    }
  }
}

template <class T>
void forward(const ConvShape& s, const T* x, const Filters<T>& filters, T* y,
             const Epilogue& epilogue) {
  if (!reads_every_pixel(s)) return implicit_gemm_passes<T>().forward(s, x, filters, y, epilogue);
  const int64_t in = s.in_channels, out = s.out_channels;
  gemm<T>({.m = s.batch * s.out_pixels(),
           .n = out,
           .k = in,
           .a = {x, in, 1},
           .b = {filters.weights, 1, in},
           .c = y,
           .ldc = out,
           .bias = filters.bias,
           .packed_b = {filters.packed.panels, packed_width<T>(out), in},
           .epilogue = epilogue});
}

template <class T>
void backward_data(const ConvShape& s, const T* dy, const T* w, T* dx, const Epilogue& epilogue) {
  const int64_t pixels = s.batch * s.out_pixels(), in = s.in_channels, out = s.out_channels;
  Gemm<T> product = {pixels, in, out, {dy, out, 1}, {w, in, 1}, dx, in};
  if (reads_every_pixel(s)) {
    product.epilogue = epilogue;
    return gemm(product);
  }
  const Scratch<T> gradients(pixels * in);
  product.c = gradients.data();
  gemm(product);
  const int64_t width = s.in_pixels() / s.axes[0].in;
  for_each_line(s, [&](int64_t line, int64_t output) {
    std::fill_n(dx + line * width * in, width * in, T{0});
    for_each_pixel(s, line, output,
                   [&](int64_t to, int64_t from) { std::copy_n(&gradients[from], in, dx + to); });
    epilogue({line * width, (line + 1) * width}, {0, in});
  });
}

template <class T>
void backward_weights(const ConvShape& s, const T* x, const T* dy, T* dw) {
  const int64_t pixels = s.batch * s.out_pixels(), in = s.in_channels, out = s.out_channels;
  std::optional<Scratch<T>> memory;
  if (!reads_every_pixel(s)) {
    T* copy = memory.emplace(pixels * in).data();
    for_each_line(s, [&](int64_t line, int64_t output) {
      for_each_pixel(s, line, output,
                     [&](int64_t from, int64_t to) { std::copy_n(x + from, in, copy + to); });
    });
    x = copy;
  }
  gemm<T>({out, in, pixels, {dy, 1, out}, {x, in, 1}, dw, in});
}

}  // namespace

template <class T>
ConvPasses<T> pointwise_passes() {
  return {forward<T>, backward_data<T>, backward_weights<T>};
}

template ConvPasses<float> pointwise_passes();
template ConvPasses<double> pointwise_passes();

}  // namespace sculler::cpu
