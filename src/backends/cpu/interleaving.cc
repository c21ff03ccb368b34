// Interleaving the channels of two channels-last images, which may be parts of wider ones.
#include "backends/cpu/kernels.h"

namespace sculler::cpu {
namespace {

// The distance between pixels, if the channels are adjacent and the pixels evenly spaced; else 0.
int64_t pixel_stride(const Tensor& x) {
  Dims wider = x.shape();
  wider[1] = std::max(x.stride(x.rank() > 2 ? -1 : 0), x.size(1));
  return x.has_strides(channels_last_strides(wider)) ? wider[1].value() : 0;
}

void interleave_row(const float* __restrict even, const float* __restrict odd, int64_t count,
                    float* __restrict out) {
  for (int64_t i = 0; i < count; ++i) {
    out[2 * i] = even[i];
    out[2 * i + 1] = odd[i];
  }
}

Tensor in_pixels(const Tensor& x) { return pixel_stride(x) > 0 ? x : in_channels_last(x); }

void interleave_channels(TensorList& out, const Tensor& first, const Tensor& second) {
  const Tensor even = in_pixels(first), odd = in_pixels(second);
  const int64_t channels = even.size(1), even_step = pixel_stride(even),
                odd_step = pixel_stride(odd);
  const float *a = even.data<float>(), *b = odd.data<float>();
  auto* y = out[0].data<float>();
  parallel_for(even.numel() / channels, grain_for(4 * channels), [&](int64_t begin, int64_t end) {
    for (int64_t pixel = begin; pixel < end; ++pixel)
      interleave_row(a + pixel * even_step, b + pixel * odd_step, channels,
                     y + pixel * 2 * channels);
  });
}

void register_interleaving(KernelTable& kernels) {
  kernels.add({.op = "interleave_channels",
               .dtypes = DType::kFloat32,
               .strides = [](int, const Dims& shape) { return channels_last_strides(shape); },
               .run = interleave_channels});
}

const KernelFamily family(register_interleaving);

}  // namespace
}  // namespace sculler::cpu
