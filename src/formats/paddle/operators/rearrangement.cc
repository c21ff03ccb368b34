// Padding, and moving elements between the channels, space and time of images.
#include "formats/paddle/operators/layers.h"
#include "formats/paddle/operators/sequences.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/resize.h"

namespace sculler::formats::paddle::layers {
namespace {

using In = const Tensor&;
using Of = const Call&;

// `pairs` are for the last axes of `x`.
Tensor padded(Of call, In x, const Dims& pairs) {
  require(pairs.size() % 2 == 0 && pairs.size() / 2 <= x.rank(),
          "the paddings {} must be pairs for the axes of X {}", pairs, x.shape());
  Dims before(x.rank() - pairs.size() / 2, 0), after = before;
  for (int i = 0; i < pairs.size(); ++i) (i % 2 == 0 ? before : after).push_back(pairs[i]);
  const std::string mode = call.text("mode", "constant");
  return pad(x, before, after, mode == "edge" ? "replicate" : mode,
             call.scalar("pad_value", call.scalar("value", Scalar(0))));
}

Dims paddings(Of call, int count) {
  Dims pairs = call.sizes({"Paddings", "paddings"});
  require(pairs.size() == count, "the paddings {} must have {} entries", pairs, count);
  return pairs;
}

Tensor pad_volume(Of call, In x) {
  const Dims p = paddings(call, 6);
  return padded(call, x, {p[4], p[5], p[2], p[3], p[0], p[1]});
}

void pad_to_match(Call& call) {
  const Tensor x = call.input("X"), y = call.input("Y");
  require_rank("Y", y, x.rank());
  Dims pairs(2 * x.rank(), 0);
  for (int i = 0; i < x.rank(); ++i) pairs[2 * i + 1] = x.dim(i) - y.dim(i);
  call.set("Out", padded(call, y, pairs));
}

Tensor shuffle_channels(Of call, In x) {
  require_rank("X", x, 4);
  const int64_t groups = call.integer("groups", call.integer("group", 1));
  require(groups > 0, "groups must be positive, not {}", groups);
  const Tensor grouped = reshape(x, {x.dim(0), groups, x.dim(1) / groups, x.dim(2), x.dim(3)});
  return reshape(swap_axes(grouped, 1, 2), x.shape());
}

// Darknet's "reorg": it spreads channels over space, and then reads that memory with the shape of
// the opposite move.
Tensor reorganize(Of call, In x) {
  require_rank("X", x, 4);
  const Dim block = call.integer("blocksize"), n = x.dim(0), c = x.dim(1);
  require(ensure_at_most(1, block), "blocksize must be positive, not {}", block);
  const Tensor cells = reshape(x, {n, block, block, c / (block * block), x.dim(2), x.dim(3)});
  return reshape(transpose(cells, {0, 3, 4, 1, 5, 2}),
                 {n, c * block * block, x.dim(2) / block, x.dim(3) / block});
}

Tensor shift_in_time(Of call, In x) {
  require_rank("X", x, 4);
  const int64_t frames = call.integer("seg_num");
  const auto ratio = static_cast<float>(call.real("shift_ratio", 0.25));
  require(frames > 0 && ratio >= 0 && ratio <= 0.5F,
          "seg_num {} must be positive, and shift_ratio {} from 0 to 0.5", frames, ratio);
  const auto channels = static_cast<float>(x.dim(1).value());
  const auto first = static_cast<int64_t>(channels * ratio);
  const auto second = static_cast<int64_t>(channels * 2 * ratio);
  const Tensor clips = reshape(x, {x.dim(0) / frames, frames, x.dim(1), x.dim(2), x.dim(3)});
  const auto delayed = [&](int64_t begin, int64_t end, int64_t delay) {
    return pad(slice(clips, 2, begin, end), {0, delay, 0, 0, 0}, {0, -delay, 0, 0, 0});
  };
  return reshape(
      concat({delayed(0, first, 1), delayed(first, second, -1), slice(clips, 2, second)}, 2),
      x.shape());
}

// Windows that slide over an image.
struct Patches {
  Patches(Of call, Call::Name kernel_name, const Dims& size)
      : kernel(per_axis(call, kernel_name, 2, 1)),
        stride(per_axis(call, "strides", 2, 1)),
        dilation(per_axis(call, "dilations", 2, 1)) {
    const Ints p = per_axis(call, "paddings", 4, 0);
    before = {0, 0, p[0], p[1]};
    after = {0, 0, p[2], p[3]};
    for (int i = 0; i < 2; ++i) {
      require(kernel[i] > 0 && stride[i] > 0 && dilation[i] > 0,
              "the kernel {}, strides {} and dilations {} must be positive", kernel, stride,
              dilation);
      const Dim travel = size[i] + margin(i);
      require(ensure_at_most(0, travel), "the kernel {} is larger than the padded image {}", kernel,
              size);
      count.push_back(travel / stride[i] + 1);
    }
  }

  // How much further than the image's length a window can move.
  Dim margin(int i) const {
    return before[i + 2] + after[i + 2] - (Dim(kernel[i]) - 1) * dilation[i] - 1;
  }
  // The padded image's positions along an axis, by tap and then by window.
  Tensor positions(int i) const {
    return flatten(unsqueeze(iota(kernel[i]) * dilation[i], {1}) + iota(count[i]) * stride[i]);
  }
  // [batch, channels, tap row, window row, tap column, window column]
  Tensor cut_from(In x) const {
    const Tensor rows = index_select(pad(x, before, after), positions(0), 2);
    return reshape(index_select(rows, positions(1), 3),
                   {x.dim(0), x.dim(1), kernel[0], count[0], kernel[1], count[1]});
  }

  Ints kernel;
  Ints stride;
  Ints dilation;
  Dims before;
  Dims after;
  Dims count;
};

Dims image_size(In x) {
  require_rank("X", x, 4);
  return {x.dim(2), x.dim(3)};
}

Tensor unfold(Of call, In x) {
  const Patches patches(call, "kernel_sizes", image_size(x));
  return flatten(flatten(swap_axes(patches.cut_from(x), 3, 4), 4), 1, 3);
}

Tensor fold(Of call, In x) {
  require_rank("X", x, 3);
  const Dims size = to_dims(per_axis(call, "output_sizes", 2, 0));
  const Patches p(call, "kernel_sizes", size);
  const Dim channels = x.dim(1) / p.kernel[0] / p.kernel[1];
  const Tensor taps =
      reshape(x, {x.dim(0), channels, p.kernel[0], p.kernel[1], p.count[0], p.count[1]});
  Tensor y = flatten(flatten(swap_axes(taps, 3, 4), 4), 2, 3);
  for (const int axis : {2, 3}) {
    Dims shape = y.shape();
    shape[axis] = size[axis - 2] + p.before[axis] + p.after[axis];
    y = narrow(index_add(zeros(shape, y.dtype()), p.positions(axis - 2), axis, y), axis,
               p.before[axis], size[axis - 2]);
  }
  return y;
}

// Each image becomes a sequence of its patches. Y holds the sizes that a batch's images had before
// they were padded and shrunk by `out_stride`.
void image_to_sequence(Call& call) {
  const Tensor x = call.input("X");
  const Patches p(call, "kernels", image_size(x));
  Tensor rows = flatten(flatten(transpose(p.cut_from(x), {0, 3, 5, 1, 2, 4}), 3), 0, 2);
  Tensor offsets = iota(x.dim(0) + 1) * numel(p.count);
  if (call.has_input("Y") && x.dim(0).value() > 1) {
    const Tensor sizes = reshape(as_dtype(call.input("Y"), DType::kInt64), {x.dim(0), 2, 1});
    const Ints shrinking = per_axis(call, "out_stride", 2, 1);
    const auto fits = [&](int i) {
      require(shrinking[i] > 0, "out_stride {} must be positive", shrinking);
      const Tensor length = -floor_divide(-select(sizes, 1, i), shrinking[i]);
      return iota(p.count[i]) * p.stride[i] <= length + p.margin(i);
    };
    const Tensor kept = unsqueeze(fits(0), {2}) & unsqueeze(fits(1), {1});
    rows = index_select(rows, flatten(nonzero(flatten(kept))));
    offsets = offsets_of(sum(kept, {1, 2}));
  }
  call.set("Out", rows);
  call.set_lod("Out", {offsets});
}

void register_rearrangement(OperatorTable& table) {
  const auto add = [&](std::string_view desc, std::string_view pir, Tensor (*function)(Of, In),
                       Call::Name output = "Out") {
    table.add({.desc = desc, .pir = pir, .run = on_channels(output, function)});
  };
  add("pad", "pad(X, pad_value) -> Out",
      [](Of call, In x) { return padded(call, x, paddings(call, 2 * x.rank())); });
  add("pad2d", "", [](Of call, In x) { return padded(call, x, paddings(call, 4)); });
  add("pad3d", "pad3d(X, Paddings) -> Out", pad_volume);
  table.add({.desc = "pad_constant_like", .run = pad_to_match});
  add("pixel_shuffle", "pixel_shuffle(X) -> Out",
      [](Of call, In x) { return pixel_shuffle(x, call.integer("upscale_factor", 1)); });
  add("pixel_unshuffle", "pixel_unshuffle(X) -> Out",
      [](Of call, In x) { return pixel_unshuffle(x, call.integer("downscale_factor", 1)); });
  add("channel_shuffle|shuffle_channel", "channel_shuffle|shuffle_channel(X) -> Out",
      shuffle_channels);
  add("space_to_depth", "", reorganize);
  add("temporal_shift", "temporal_shift(X) -> Out", shift_in_time);
  add("unfold", "unfold(X) -> Y", unfold, "Y");
  add("fold", "fold(X) -> Y", fold, "Y");
  table.add({.desc = "im2sequence", .run = image_to_sequence});
}

const OperatorFamily family(register_rearrangement);

}  // namespace
}  // namespace sculler::formats::paddle::layers
