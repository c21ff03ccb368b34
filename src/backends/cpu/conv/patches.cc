#include "backends/cpu/conv/patches.h"

#include <algorithm>

#include "core/allocator.h"
#include "core/thread_pool.h"

namespace sculler::cpu {
namespace {

using Triple = std::array<int64_t, 3>;

// A chunk's input should share the L2 cache with a block of weights, yet have enough pixels to
// repay reading the weights.
constexpr int64_t kChunkBytes = 256 << 10;
constexpr int64_t kMinChunkPixels = 200;
constexpr int64_t kMaxChunkPixels = 1024;

// Lines in a chunk, where an image has `image_lines`. Beyond one image it takes whole ones.
int64_t lines_per_chunk(const ConvShape& s, int64_t image_lines, int64_t item_bytes) {
  const int64_t pixel_bytes = ceil_div(s.in_pixels() * s.in_channels * item_bytes, s.out_pixels());
  const int64_t pixels = std::clamp(kChunkBytes / pixel_bytes, kMinChunkPixels, kMaxChunkPixels);
  return std::clamp<int64_t>(pixels * image_lines / s.out_pixels(), 1, s.batch * image_lines);
}

// Cuts `lines` into chunks that are either whole images or a band of one image.
void walk_chunks(Interval lines, int64_t image_lines, int64_t max_images, int64_t max_lines,
                 FunctionRef<void(Interval images, Interval band)> visit) {
  while (lines.size() > 0) {
    const int64_t image = lines.begin / image_lines, first = lines.begin % image_lines;
    const int64_t band = even_block(std::min(image_lines - first, lines.size()), max_lines);
    const int64_t images = band < image_lines ? 1 : even_block(lines.size() / band, max_images);
    visit({image, image + images}, {first, first + band});
    lines.begin += images * band;
  }
}

ImageStrides dense_strides(Triple size, int64_t channels, bool planar) {
  const int64_t pixels = size[0] * size[1] * size[2];
  const int64_t pitch = planar ? 1 : channels;
  return {
      pixels * channels, planar ? pixels : 1, {size[1] * size[2] * pitch, size[2] * pitch, pitch}};
}

// Appends the offsets of a grid of points, in row-major order.
void append_grid(int64_t origin, Triple count, Triple step, std::vector<int64_t>& offsets) {
  const size_t before = offsets.size();
  offsets.resize(before + count[0] * count[1] * count[2]);
  int64_t* next = offsets.data() + before;
  for (int64_t i = 0; i < count[0]; ++i) {
    for (int64_t j = 0; j < count[1]; ++j) {
      for (int64_t k = 0; k < count[2]; ++k) {
        *next++ = origin + i * step[0] + j * step[1] + k * step[2];
      }
    }
  }
}

Triple along_axes(const ConvShape& s, int64_t ConvAxis::* field, Triple scale = {1, 1, 1}) {
  return {s.axes[0].*field * scale[0], s.axes[1].*field * scale[1], s.axes[2].*field * scale[2]};
}

// Input positions of `axis`, padding included.
int64_t padded_size(const ConvAxis& axis) {
  return std::max(axis.span(axis.out), axis.pad + axis.in);
}

// The outputs along `axis` whose tap `tap` reads one of the positions `inputs`.
Interval outputs_reading(const ConvAxis& axis, int64_t tap, Interval inputs) {
  const auto first_reaching = [&](int64_t position) {
    const int64_t distance = std::max<int64_t>(position + axis.pad - tap * axis.dilation, 0);
    return std::min(ceil_div(distance, axis.stride), axis.out);
  };
  return {first_reaching(inputs.begin), first_reaching(inputs.end)};
}

// Whether a tile would read more lines of a few cache sets than those hold. A skewed copy then pays
// even without padding.
bool crowds_cache_sets(const ConvShape& s, int64_t item_bytes) {
  constexpr int64_t kCrowdedPitch = 8 * kCacheLineBytes, kFewTaps = 4, kLeastOutputs = 32;
  return s.in_channels * item_bytes % kCrowdedPitch == 0 && s.taps() > kFewTaps &&
         s.group_in() > 1 && s.group_out() >= kLeastOutputs;
}

}  // namespace

int64_t useful_threads(const ConvShape& shape) {
  return std::clamp<int64_t>(shape.multiply_adds() / kMinWorkPerThread, 1, num_threads());
}

template <class T>
PatchReader<T>::PatchReader(const ConvShape& s)
    : shape_(s),
      pads_(std::ranges::any_of(s.axes, &ConvAxis::reads_padding) ||
            crowds_cache_sets(s, sizeof(T))),
      source_(dense_strides(along_axes(s, &ConvAxis::in), s.in_channels, s.planar_input)),
      strides_(source_) {
  const auto& [outer, middle, inner] = s.axes;
  // However dilated the kernel, a chunk is no thinner than the lines it shares with the next.
  const int64_t overlap = pads_ ? std::min((outer.span(1) - 1) / outer.stride, outer.out) : 0;
  const int64_t lines = std::max(lines_per_chunk(s, outer.out, sizeof(T)), overlap);
  chunk_lines_ = std::min(lines, outer.out);
  chunk_images_ = lines / chunk_lines_;
  if (pads_) {
    // Depthwise kernels read whole vectors; the others read one channel of many pixels at a time.
    const bool skews = !s.planar_input && s.group_in() > 1;
    strides_ = dense_strides({outer.span(chunk_lines_), padded_size(middle), padded_size(inner)},
                             skews ? skewed<T>(s.in_channels) : s.in_channels, s.planar_input);
  }
  pixel_offsets_.reserve(chunk_images_ * chunk_lines_ * middle.out * inner.out);
  for (int64_t image = 0; image < chunk_images_; ++image) {
    append_grid(image * strides_.image, {chunk_lines_, middle.out, inner.out},
                along_axes(s, &ConvAxis::stride, strides_.axes), pixel_offsets_);
  }
  append_grid(0, along_axes(s, &ConvAxis::kernel),
              along_axes(s, &ConvAxis::dilation, strides_.axes), tap_offsets_);
}

template <class T>
void PatchReader<T>::copy_padded(const T* image, int64_t first_line, int64_t lines,
                                 T* padded) const {
  const auto& [outer, middle, inner] = shape_.axes;
  const int64_t planes = shape_.planar_input ? shape_.in_channels : 1;
  const int64_t pitch = source_.axes[2];
  const bool same_pitch = strides_.axes[2] == pitch;
  for (int64_t plane = 0; plane < planes; ++plane) {
    for (int64_t i = 0; i < lines; ++i) {
      T* line = padded + plane * strides_.channel + i * strides_.axes[0];
      if (first_line + i < 0 || first_line + i >= outer.in) {
        std::fill_n(line, strides_.axes[0], T{0});
        continue;
      }
      for (int64_t j = 0; j < middle.in; ++j) {
        const T* from = image + plane * source_.channel + (first_line + i) * source_.axes[0] +
                        j * source_.axes[1];
        T* to = line + (middle.pad + j) * strides_.axes[1] + inner.pad * strides_.axes[2];
        if (same_pitch) {
          std::copy_n(from, inner.in * pitch, to);
          continue;
        }
        for (int64_t k = 0; k < inner.in; ++k) {
          std::copy_n(from + k * pitch, pitch, to + k * strides_.axes[2]);
        }
      }
    }
  }
}

template <class T>
void PatchReader<T>::for_each_chunk(const T* x, Interval lines,
                                    FunctionRef<void(const T*, Interval)> visit) const {
  const ConvAxis& outer = shape_.axes[0];
  const int64_t line_pixels = shape_.out_pixels() / outer.out;
  // The borders of the inner axes are zeroed once and never written.
  const int64_t padded_count = pads_ ? chunk_images_ * strides_.image : 0;
  Scratch<T> padded(padded_count);
  std::fill_n(padded.data(), padded_count, T{0});

  walk_chunks(lines, outer.out, chunk_images_, chunk_lines_, [&](Interval images, Interval band) {
    const T* image = x + images.begin * source_.image;
    const int64_t first_line = band.begin * outer.stride - outer.pad;
    for (int64_t i = 0; pads_ && i < images.size(); ++i) {
      copy_padded(image + i * source_.image, first_line, outer.span(band.size()),
                  padded.data() + i * strides_.image);
    }
    const int64_t first = (images.begin * outer.out + band.begin) * line_pixels;
    visit(pads_ ? padded.data() : image + first_line * source_.axes[0],
          {first, first + images.size() * band.size() * line_pixels});
  });
}

template <class T>
PatchWriter<T>::PatchWriter(const ConvShape& s)
    : shape_(s), pads_(s.axes[1].reads_padding() || s.axes[2].reads_padding()) {
  const auto& [outer, middle, inner] = s.axes;
  const int64_t lines = lines_per_chunk(s, outer.in, sizeof(T));
  chunk_lines_ = std::min(lines, outer.in);
  chunk_images_ = lines / chunk_lines_;
  strides_ =
      dense_strides({chunk_lines_, padded_size(middle), padded_size(inner)}, s.in_channels, false);
  append_grid(0, {1, middle.kernel, inner.kernel},
              along_axes(s, &ConvAxis::dilation, strides_.axes), tap_offsets_);
}

template <class T>
void PatchWriter<T>::sum_chunk(Interval images, Interval lines, T* sums,
                               FunctionRef<void(const PatchTargets<T>&)> accumulate) const {
  const auto& [outer, middle, inner] = shape_.axes;
  const ImageStrides dy =
      dense_strides(along_axes(shape_, &ConvAxis::out), shape_.out_channels, false);
  const Triple step = along_axes(shape_, &ConvAxis::stride, strides_.axes);
  const int64_t line_pixels = middle.out * inner.out * images.size();
  std::fill_n(sums, (images.size() - 1) * strides_.image + lines.size() * strides_.axes[0], T{0});

  // Images vary fastest: patches of neighbouring pixels overlap, and adding to memory that was
  // just written at another alignment stalls the processor.
  const Triple count = {middle.out, inner.out, images.size()};
  const Interval all = {outputs_reading(outer, outer.kernel - 1, lines).begin,
                        outputs_reading(outer, 0, lines).end};
  std::vector<int64_t> dy_offsets, dx_offsets;
  dy_offsets.reserve(all.size() * line_pixels);
  dx_offsets.reserve(all.size() * line_pixels);
  for (int64_t line = all.begin; line < all.end; ++line) {
    append_grid(images.begin * dy.image + line * dy.axes[0], count,
                {dy.axes[1], dy.axes[2], dy.image}, dy_offsets);
    append_grid((line - all.begin) * step[0], count, {step[1], step[2], strides_.image},
                dx_offsets);
  }

  for (int64_t tap = 0; tap < outer.kernel; ++tap) {
    const Interval outputs = outputs_reading(outer, tap, lines);
    if (outputs.size() == 0) continue;
    const int64_t first_line = outputs.begin * outer.stride + tap * outer.dilation - outer.pad;
    accumulate({tap, outputs.size() * line_pixels,
                dy_offsets.data() + (outputs.begin - all.begin) * line_pixels, dx_offsets.data(),
                sums + (first_line - lines.begin) * strides_.axes[0]});
  }
}

template <class T>
void PatchWriter<T>::crop(const T* padded, int64_t lines, T* dx) const {
  const auto& [outer, middle, inner] = shape_.axes;
  const int64_t run = inner.in * shape_.in_channels;
  padded += middle.pad * strides_.axes[1] + inner.pad * strides_.axes[2];
  for (int64_t i = 0; i < lines; ++i) {
    for (int64_t j = 0; j < middle.in; ++j, dx += run) {
      std::copy_n(padded + i * strides_.axes[0] + j * strides_.axes[1], run, dx);
    }
  }
}

template <class T>
void PatchWriter<T>::write(T* dx, const Epilogue& epilogue,
                           FunctionRef<void(const PatchTargets<T>&)> accumulate) const {
  const int64_t image_lines = shape_.axes[0].in;
  const int64_t line_pixels = shape_.in_pixels() / image_lines;
  const int64_t lines = shape_.batch * image_lines;
  parallel_for(lines, ceil_div(lines, useful_threads(shape_)), [&](int64_t begin, int64_t end) {
    Scratch<T> padded(pads_ ? chunk_images_ * strides_.image : 0);
    walk_chunks({begin, end}, image_lines, chunk_images_, chunk_lines_,
                [&](Interval images, Interval band) {
                  const int64_t first = (images.begin * image_lines + band.begin) * line_pixels;
                  const int64_t count = images.size() * band.size();
                  T* target = dx + first * shape_.in_channels;
                  sum_chunk(images, band, pads_ ? padded.data() : target, accumulate);
                  if (pads_) crop(padded.data(), count, target);
                  epilogue({first, first + count * line_pixels}, {0, shape_.in_channels});
                });
  });
}

template class PatchReader<float>;
template class PatchReader<double>;
template class PatchWriter<float>;
template class PatchWriter<double>;

}  // namespace sculler::cpu
