// Bilinear sampling of images. They are read channels-last, so a sample blends four runs of memory.
#include "ops/sampling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "backends/cpu/kernels.h"

namespace sculler::cpu {
namespace {

using In = const Tensor&;

class Images {
 public:
  explicit Images(In x)
      : held_(in_channels_last(x)),
        cells_(held_.data<float>()),
        channels_(x.size(1)),
        height_(x.size(2)),
        width_(x.size(3)),
        zeros_(channels_) {}

  // Writes `scale` times the `count` channels from `first`, at a position that is counted in cells.
  void sample(int64_t image, float y, float x, float scale, int64_t first, int64_t count,
              float* __restrict out) const {
    if (!(y > -1 && x > -1 && y < static_cast<float>(height_) && x < static_cast<float>(width_))) {
      std::fill_n(out, count, 0.0F);
      return;
    }
    const int64_t top = y < 0 ? -1 : static_cast<int64_t>(y);
    const int64_t left = x < 0 ? -1 : static_cast<int64_t>(x);
    const float down = y - static_cast<float>(top), right = x - static_cast<float>(left);
    const float upper = (1 - down) * scale, lower = down * scale;
    const std::array weights = {upper * (1 - right), upper * right, lower * (1 - right),
                                lower * right};
    const float *a = cell(image, top, left) + first, *b = cell(image, top, left + 1) + first;
    const float *c = cell(image, top + 1, left) + first,
                *d = cell(image, top + 1, left + 1) + first;
    for (int64_t i = 0; i < count; ++i) {
      out[i] = a[i] * weights[0] + b[i] * weights[1] + c[i] * weights[2] + d[i] * weights[3];
    }
  }

 private:
  const float* cell(int64_t image, int64_t y, int64_t x) const {
    if (y < 0 || x < 0 || y >= height_ || x >= width_) return zeros_.data();
    return cells_ + ((image * height_ + y) * width_ + x) * channels_;
  }

  Tensor held_;
  const float* cells_;
  int64_t channels_;
  int64_t height_;
  int64_t width_;
  std::vector<float> zeros_;
};

float grid_position(float coordinate, int64_t size, Outside outside, bool align_corners) {
  const auto span = static_cast<float>(align_corners ? size - 1 : size);
  float position = (coordinate + 1) * span * 0.5F;
  if (outside == Outside::kReflection) {
    const float period = std::max(span, 1.0F) * 2, phase = std::fmod(std::abs(position), period);
    position = std::min(phase, period - phase);
  }
  if (!align_corners) position -= 0.5F;
  return outside == Outside::kZeros ? position
                                    : std::clamp(position, 0.0F, static_cast<float>(size - 1));
}

void grid_sample(TensorList& results, In x, In any_grid, const std::string& /*mode*/,
                 const std::string& padding_mode, bool align_corners) {
  const Images images(x);
  const Tensor grid = in_c_order(any_grid);
  const Outside outside = outside_mode(padding_mode);
  const int64_t channels = x.size(1), height = x.size(2), width = x.size(3);
  const int64_t places = grid.size(1) * grid.size(2);
  const float* points = grid.data<float>();
  auto* out = results[0].data<float>();
  parallel_for(x.size(0) * places, grain_for(4 * channels + 16), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      images.sample(i / places, grid_position(points[2 * i + 1], height, outside, align_corners),
                    grid_position(points[2 * i], width, outside, align_corners), 1, 0, channels,
                    out + i * channels);
    }
  });
}

void deformed_patches(TensorList& results, In x, In any_offset, In any_mask, const Ints& kernel,
                      const Ints& stride, const Ints& padding, const Ints& dilation,
                      int64_t deformable_groups, int64_t groups) {
  const Images images(x);
  const Tensor offset = in_channels_last(any_offset), mask = in_channels_last(any_mask);
  const int64_t channels = x.size(1), taps = kernel[0] * kernel[1];
  const int64_t rows = offset.size(2), columns = offset.size(3);
  const int64_t per_group = channels / groups, per_offset = channels / deformable_groups;
  const auto write_patch = [&](int64_t place) {
    const int64_t top = place / columns % rows * stride[0] - padding[0];
    const int64_t left = place % columns * stride[1] - padding[1], image = place / columns / rows;
    // Runs of channels that share both kinds of group.
    for (int64_t first = 0, count = 0; first < channels; first += count) {
      count = std::min(per_group - first % per_group, per_offset - first % per_offset);
      int64_t tap = (place * deformable_groups + first / per_offset) * taps;
      float* out = results[0].data<float>() +
                   (place * groups + first / per_group) * taps * per_group + first % per_group;
      for (int64_t i = 0; i < kernel[0]; ++i) {
        for (int64_t j = 0; j < kernel[1]; ++j, ++tap, out += per_group) {
          const float* shift = offset.data<float>() + 2 * tap;
          images.sample(image, static_cast<float>(top + i * dilation[0]) + shift[0],
                        static_cast<float>(left + j * dilation[1]) + shift[1],
                        mask.defined() ? mask.data<float>()[tap] : 1, first, count, out);
        }
      }
    }
  };
  parallel_for(x.size(0) * rows * columns, grain_for(4 * channels * taps),
               [&](int64_t begin, int64_t end) {
                 for (int64_t place = begin; place < end; ++place) write_patch(place);
               });
}

Ints channels_last(int /*result*/, const Dims& shape) { return channels_last_strides(shape); }

void register_kernels(KernelTable& kernels) {
  kernels.add(
      {.op = "grid_sample",
       .dtypes = DType::kFloat32,
       .accepts = [](In x, In,
                     const std::string& mode) { return x.rank() == 4 && mode == "bilinear"; },
       .strides = channels_last,
       .run = grid_sample});
  kernels.add({.op = "deformed_patches",
               .dtypes = DType::kFloat32,
               .strides = channels_last,
               .run = deformed_patches});
}

const KernelFamily family(register_kernels);

}  // namespace
}  // namespace sculler::cpu
