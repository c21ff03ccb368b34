// Entries for convolution, pooling and resizing. As in Paddle's own exports, an op over one spatial
// axis is written as one over two.
#include <cmath>

#include "formats/paddle/export/entry.h"
#include "ops/along.h"
#include "ops/window.h"
#include "sculler/ops/convolution.h"
#include "sculler/ops/linalg.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/pooling.h"
#include "sculler/ops/resize.h"

namespace sculler::formats::paddle {
namespace {

using In = const Tensor&;
using List = const Ints&;
using Mode = const std::string&;
using Divisor = std::optional<double>;

// An operation on [batch, channels, ...], to which it gives a height of 1 if it has one axis.
class Spatial {
 public:
  Spatial(Writer& w, In x) : writer_(w), is_line_(x.rank() == 3), is_volume_(x.rank() == 5) {}

  bool is_volume() const { return is_volume_; }
  Draft op(std::string_view pattern) const {
    return writer_.op(format(pattern, is_volume_ ? 3 : 2));
  }
  const char* layout() const { return is_volume_ ? "NCDHW" : "NCHW"; }

  Tensor lifted(In x) const { return is_line_ ? unsqueeze(x, {2}) : x; }
  template <class Values>
  Values lifted(Values values, typename Values::value_type filler, int per_axis = 1) const {
    for (int i = 0; is_line_ && i < per_axis; ++i) values.insert(0, filler);
    return values;
  }
  Spec lifted_spec(Spec spec) const {
    if (is_line_) spec.shape.insert(2, 1);
    return spec;
  }
  Tensor lowered(In y) const { return is_line_ ? squeeze(y, {2}) : y; }
  Tensor result(Draft& op, std::string_view slot, const Spec& spec) const {
    return lowered(op.result(slot, lifted_spec(spec)));
  }

  // From a pair per axis. Paddle writes one number where they are all alike.
  Ints paddings(const Ints& given) const {
    const Ints pairs = lifted(given, 0, 2);
    Ints halves;
    for (int i = 0; i < pairs.size(); i += 2) {
      if (pairs[i] != pairs[i + 1]) return pairs;
      halves.push_back(pairs[i]);
    }
    return halves;
  }

 private:
  Writer& writer_;
  bool is_line_;
  bool is_volume_;
};

// `pairs` has what to add before and after on each spatial axis.
Tensor padded(In x, const Dims& pairs, const Scalar& value = 0) {
  Dims before = {0, 0}, after = {0, 0};
  for (int i = 0; i < pairs.size(); ++i) (i % 2 == 0 ? before : after).push_back(pairs[i]);
  return pad(x, before, after, "constant", value);
}

Tensor with_bias(In y, In bias) { return bias.defined() ? y + lying_along(bias, 1, y.rank()) : y; }

Draft begin_convolution(const Spatial& space, std::string_view type, In x, In weight, List stride,
                        List pairs, List dilation, int64_t groups, bool is_same = false) {
  Draft op = space.op(type);
  op.input("Input", space.lifted(x)).input("Filter", space.lifted(weight));
  op.integers("strides", space.lifted(stride, 1)).integers("paddings", space.paddings(pairs));
  op.text("padding_algorithm", is_same ? "SAME" : "EXPLICIT");
  op.integers("dilations", space.lifted(dilation, 1)).integer("groups", groups);
  return op;
}

// Without `pairs`, the padding is SAME.
Tensor convolve(Writer& w, In x, In weight, In bias, List stride, const std::optional<Ints>& pairs,
                List dilation, int64_t groups) {
  const Spatial space(w, x);
  const bool is_depthwise = groups > 1 && weight.dim(1) == 1 && !space.is_volume();
  Draft op =
      begin_convolution(space, is_depthwise ? "depthwise_conv{}d" : "conv{}d", x, weight, stride,
                        pairs.value_or(Ints(2 * stride.size())), dilation, groups, !pairs);
  return with_bias(space.result(op.text("data_format", space.layout()), "Output", w.spec()), bias);
}

Tensor write_conv(Writer& w, In x, In weight, In bias, List stride, const Dims& padding,
                  List dilation, int64_t groups) {
  if (all_ints(padding))
    return convolve(w, x, weight, bias, stride, to_ints(padding), dilation, groups);
  return convolve(w, padded(x, padding), weight, bias, stride, Ints(padding.size()), dilation,
                  groups);
}

// Paddle's SAME ignores the dilation.
Tensor write_conv_same(Writer& w, In x, In weight, In bias, List stride, List dilation,
                       int64_t groups) {
  if (dilation != Ints(dilation.size(), 1)) return {};
  return convolve(w, x, weight, bias, stride, {}, dilation, groups);
}

// What only a run can tell of the padding or the size is cut from the largest result.
Tensor write_conv_backward_data(Writer& w, In x, In weight, const Dims& size, List stride,
                                const Dims& padding, List dilation, int64_t groups) {
  const bool is_fixed = all_ints(padding);
  const Ints pairs = is_fixed ? to_ints(padding) : Ints(padding.size());
  Spec spec = w.spec();
  Ints extra;
  for (int i = 0; i < size.size(); ++i) {
    const Dim least = (x.dim(i + 2) - 1) * stride[i] + (weight.dim(i + 2) - 1) * dilation[i] + 1 -
                      pairs[2 * i] - pairs[2 * i + 1];
    const Dim rest = size[i] - least;
    extra.push_back(is_fixed && rest.is_int() ? rest.value() : stride[i] - 1);
    spec.shape[i + 2] = least + extra.back();
  }
  const Spatial space(w, x);
  Draft op =
      begin_convolution(space, "conv{}d_transpose", x, weight, stride, pairs, dilation, groups);
  op.integers("output_padding", extra == Ints(extra.size()) ? Ints() : space.lifted(extra, 0));
  if (space.is_volume()) {
    op.integers("output_size", {});
  } else {
    op.sizes("output_size", {});
  }
  Tensor y = space.result(op.text("data_format", "NCHW"), "Output", spec);
  for (int i = 0; i < size.size(); ++i)
    y = narrow(y, i + 2, is_fixed ? 0 : padding[2 * i], size[i]);
  return y;
}

// A convolution in which the samples are the channels, and the gradient is the kernel.
Tensor write_conv_backward_weight(Writer& /*w*/, In x, In grad, const Dims& kernel, List stride,
                                  const Dims& padding, List dilation, int64_t groups) {
  const Dim channels = x.dim(1) / groups;
  const Tensor grouped = reshape(x, {x.dim(0), groups, channels, numel(spatial_sizes(x))});
  const Dims shape = with_size(with_size(x.shape(), 0, channels), 1, x.dim(0) * groups);
  Tensor y = conv(reshape(swap_axes(grouped, 0, 2), shape), swap_axes(grad, 0, 1), {}, dilation,
                  padding, stride, groups);
  for (int i = 0; i < kernel.size(); ++i) y = narrow(y, i + 2, 0, kernel[i]);
  return swap_axes(y, 0, 1);
}

struct Pool {
  Pool(In x, List given_kernel, List given_stride, List padding, bool same, bool ceil_mode)
      : is_same(same), ceils(ceil_mode) {
    for (const WindowAxis& axis :
         make_window(spatial_sizes(x), given_kernel, given_stride, padding, same)) {
      kernel.push_back(axis.kernel);
      stride.push_back(axis.stride);
      pairs.push_back(axis.before);
      pairs.push_back(axis.after);
    }
  }
  explicit Pool(const Dims& output_size)
      : kernel(output_size),
        stride(output_size.size(), 1),
        pairs(2 * output_size.size(), 0),
        is_adaptive(true) {}

  bool is_even() const {
    for (int i = 0; i < pairs.size(); i += 2) {
      if (pairs[i] != pairs[i + 1]) return false;
    }
    return true;
  }

  // The padding with which windows that all fit give that shape.
  Dims covering_pairs(In x, const Dims& shape) const {
    Dims covering = pairs;
    for (int i = 0; i < kernel.size(); ++i) {
      const Dim reach = (shape[i + 2] - 1) * stride[i] + kernel[i];
      covering[2 * i + 1] = max(reach - x.dim(i + 2) - pairs[2 * i], 0);
    }
    return covering;
  }

  Dims kernel;
  Ints stride;
  Dims pairs;
  bool is_same = false;
  bool ceils = false;
  bool is_adaptive = false;
};

Tensor write_pool(Writer& w, In x, const Pool& pool, std::string_view kind, bool exclusive = true) {
  const Spatial space(w, x);
  Draft op = space.op("pool{}d");
  op.input("X", space.lifted(x));
  if (space.is_volume()) {
    op.integers("ksize|kernel_size", to_ints(pool.kernel));
  } else {
    op.sizes("ksize", space.lifted(pool.kernel, 1));
  }
  op.integers("strides", space.lifted(pool.stride, 1));
  op.integers("paddings",
              space.paddings(pool.is_same ? Ints(pool.pairs.size()) : to_ints(pool.pairs)));
  op.flag("ceil_mode", pool.ceils).flag("exclusive", exclusive).text("data_format", space.layout());
  op.text("pooling_type", kind).flag("global_pooling", false).flag("adaptive", pool.is_adaptive);
  return space.result(op.text("padding_algorithm", pool.is_same ? "SAME" : "EXPLICIT"), "Out",
                      w.spec());
}

// Paddle's operator takes no uneven padding, so x comes padded.
TensorList pool_with_indices(Writer& w, In x, const Pool& pool) {
  require(all_ints(pool.kernel), "Paddle needs a fixed output size, not {}", pool.kernel);
  const Spatial space(w, x);
  Draft op = space.op("max_pool{}d_with_index");
  op.input("X", space.lifted(x))
      .integers("ksize|kernel_size", space.lifted(to_ints(pool.kernel), 1));
  op.integers("strides", space.lifted(pool.stride, 1));
  op.integers("paddings", space.paddings(Ints(pool.pairs.size())));
  op.flag("global_pooling", false).flag("adaptive", pool.is_adaptive).flag("|ceil_mode", false);
  const Spec values = space.lifted_spec(w.spec());
  const TensorList results = op.results({{"Out", values}, {"Mask", {values.shape, DType::kInt32}}});
  return {space.lowered(results[0]), space.lowered(results[1])};
}

// Where each maximum was, in the form that max_pool gives.
Tensor winners(Writer& w, In x, const Pool& pool) {
  const Dims shape = w.spec().shape;
  const Tensor wide = padded(x, pool.covering_pairs(x, shape), -INFINITY);
  const bool gives_taps = w.spec(1).dtype == DType::kUInt8;
  Tensor rest = cast(pool_with_indices(w, wide, pool)[1], DType::kInt64);
  Tensor found = zeros({}, DType::kInt64), is_inside = rest >= 0;
  Dim step = 1;
  for (int i = pool.kernel.size() - 1; i >= 0; --i) {
    const Tensor at = remainder(rest, wide.dim(i + 2)), own = at - pool.pairs[2 * i];
    const Tensor start = lying_along(iota(shape[i + 2]) * pool.stride[i], i + 2, x.rank());
    found = found + (gives_taps ? at - start : own) * step;
    is_inside = is_inside & (own >= 0) & (own < x.dim(i + 2));
    rest = floor_divide(rest, wide.dim(i + 2));
    step = step * (gives_taps ? pool.kernel[i] : x.dim(i + 2));
  }
  return where(is_inside, found, gives_taps ? kNoTap : -1);
}

TensorList write_max_pool(Writer& w, In x, List kernel, List stride, List padding, bool same,
                          bool ceil_mode) {
  const Pool pool(x, kernel, stride, padding, same, ceil_mode);
  return {write_pool(w, x, pool, "max"), winners(w, x, pool)};
}

Tensor write_avg_pool(Writer& w, In x, List kernel, List stride, List padding, bool same,
                      bool ceil_mode, bool exclusive, Divisor divisor) {
  const Pool pool(x, kernel, stride, padding, same, ceil_mode);
  if (!divisor && (exclusive || pool.is_even())) return write_pool(w, x, pool, "avg", exclusive);
  // Paddle would count as much padding after an axis as before it.
  if (!divisor) return avg_pool(padded(x, pool.pairs), kernel, stride, {0}, false, ceil_mode);
  return avg_pool(padded(x, pool.covering_pairs(x, w.spec().shape)), kernel, stride) *
         (static_cast<double>(numel(pool.kernel).value()) / *divisor);
}

Tensor write_adaptive_avg_pool(Writer& w, In x, const Dims& size) {
  if (all_ints(size)) return write_pool(w, x, Pool(size), "avg");
  Ints axes;
  for (int i = 0; i < size.size(); ++i) {
    require(size[i] == 1 || size[i] == x.dim(i + 2), "Paddle needs a fixed output size, not {}",
            size);
    if (size[i] == 1) axes.push_back(i + 2);
  }
  return axes.empty() ? x : mean(x, axes, kKeepDim);
}

// Multiplies each spatial axis by a matrix [its size, its new size].
Tensor along_each_axis(Tensor x, FunctionRef<Tensor(int axis)> matrix_for) {
  for (int axis = 2; axis < x.rank(); ++axis)
    x = swap_axes(matmul(swap_axes(x, axis, -1), matrix_for(axis - 2)), axis, -1);
  return x;
}

// The matrix of a linear op over one spatial axis of this length.
Tensor matrix_of(Dim length, DType dtype, FunctionRef<Tensor(In)> op) {
  return select(op(unsqueeze(eye(length, length, dtype), {0})), 0, 0);
}

// The adjoint of an op that is linear along each axis in turn.
Tensor adjoint(In grad, const Dims& size, FunctionRef<Tensor(In x, int axis)> op) {
  return along_each_axis(grad, [&](int i) {
    return swap_axes(matrix_of(size[i], grad.dtype(), [&](In x) { return op(x, i); }), 0, 1);
  });
}

Tensor write_avg_pool_backward(Writer& /*w*/, In grad, const Dims& size, List kernel, List stride,
                               List padding, bool same, bool ceil_mode, bool exclusive,
                               Divisor divisor) {
  const Window window = make_window(size, kernel, stride, padding, same);
  return adjoint(grad, size, [&](In x, int i) {
    const Ints pair = same ? Ints{0} : to_ints({window[i].before, window[i].after});
    return avg_pool(x, {window[i].kernel}, {window[i].stride}, pair, same, ceil_mode, exclusive,
                    divisor && i > 0 ? 1 : divisor);
  });
}

// The align_mode that is 0, except that a lone output reads the start of its axis.
constexpr int64_t kLoneAtStart = 2;

struct Resampling {
  const Floats& scale;
  const std::string& mode;
  bool align_corners;
  int64_t align_mode;
  bool antialias;

  Tensor along(In line, int axis, Dim size) const {
    return resample(line, {size}, scale.empty() ? scale : Floats{scale[axis]}, mode, align_corners,
                    align_mode, antialias);
  }
};

// For what Paddle 2 has no operator for, the weights are worked out here.
Tensor resample_by_matrices(Writer& w, In x, const Dims& size, const Resampling& how) {
  require(all_ints(size) && all_ints(spatial_sizes(x)),
          "antialiasing, and the cubic mode on a volume, need fixed sizes");
  return along_each_axis(x, [&](int i) {
    const Tensor matrix = [&] {
      const Tracing paused(nullptr);
      return matrix_of(x.dim(i + 2), x.dtype(),
                       [&](In line) { return how.along(line, i, size[i]); });
    }();
    return w.constant(matrix);
  });
}

// Paddle's releases differ in where they read for an axis that shrinks to one cell. Its centre is
// that of the middle one of three. Undefined if there is nothing to work around.
Tensor resample_to_lone_cell(In x, const Dims& size, const Resampling& how) {
  if (how.mode == "nearest" || how.align_corners) return {};
  for (int i = 0; i < size.size(); ++i) {
    if (size[i] != 1 || x.dim(i + 2) == 1) continue;
    if (how.align_mode == kLoneAtStart && how.mode == "linear")
      return resample(narrow(x, i + 2, 0, 1), size, how.scale, how.mode, false, kLoneAtStart,
                      false);
    if (how.align_mode == kLoneAtStart || (how.align_mode == 1 && how.mode == "linear")) continue;
    Floats scale = how.scale;
    if (!scale.empty()) scale[i] *= 3;
    const Tensor three =
        resample(x, with_size(size, i, 3), scale, how.mode, false, how.align_mode, false);
    return narrow(three, i + 2, 1, 1);
  }
  return {};
}

// Whether Paddle, which multiplies in float32, gets the fixed ones of these sizes from the scale.
bool follows_from_scale(In x, const Dims& size, const Floats& scale) {
  for (int i = 0; i < scale.size(); ++i) {
    const Dim from = x.dim(i + 2);
    if (!size[i].is_int()) continue;
    if (!from.is_int()) return false;
    const float product = static_cast<float>(from.value()) * static_cast<float>(scale[i]);
    if (static_cast<int64_t>(product) != size[i].value()) return false;
  }
  return !scale.empty();
}

Tensor write_resample(Writer& w, In x, const Dims& size, const Floats& scale, Mode mode,
                      bool align_corners, int64_t align_mode, bool antialias) {
  const Spatial space(w, x);
  const Resampling how = {scale, mode, align_corners, align_mode, antialias};
  if (antialias || (mode == "cubic" && space.is_volume()))
    return resample_by_matrices(w, x, size, how);
  if (Tensor lone = resample_to_lone_cell(x, size, how); lone.defined()) return lone;
  const std::string method = mode == "nearest" ? mode : (space.is_volume() ? "tri" : "bi") + mode;
  const Dims sizes = space.lifted(size, 1);
  const bool is_given = scale.empty() && all_ints(sizes);
  Draft op = w.op(format("{}_interp_v2|{}_interp", method, method));
  op.input("X", space.lifted(x));
  const bool is_implied = is_given || follows_from_scale(x, size, scale);
  op.input("OutSize", is_implied ? Tensor() : cast(w.sizes(sizes), DType::kInt32));
  op.input("SizeTensor", {}).input("Scale", {}).text("data_layout|data_format", "NCHW");
  int from_end = 3;
  for (const char* name : {"out_d", "out_h", "out_w"}) {
    const int axis = sizes.size() - from_end--;
    op.integer(name, is_given && axis >= 0 ? sizes[axis].value() : -1);
  }
  op.reals("scale", scale.empty() ? scale : space.lifted(scale, 1)).text("interp_method", method);
  op.flag("align_corners", align_corners).integer("align_mode", align_mode == 1 ? 1 : 0);
  return space.result(op, "Out", w.spec());
}

Tensor write_resample_backward(Writer& /*w*/, In grad, const Dims& size, const Floats& scale,
                               Mode mode, bool align_corners, int64_t align_mode, bool antialias) {
  const Resampling how = {scale, mode, align_corners, align_mode, antialias};
  return adjoint(grad, size, [&](In x, int i) { return how.along(x, i, grad.dim(i + 2)); });
}

void register_spatial(EntryTable& table) {
  const auto add = [&](std::string_view ops, Rule<TensorList, Writer&> write) {
    table.add({.ops = ops, .dtypes = kWideFloats, .write = write});
  };
  add("conv", write_conv);
  add("conv_same", write_conv_same);
  add("conv_backward_data", write_conv_backward_data);
  add("conv_backward_weight", write_conv_backward_weight);
  add("max_pool", write_max_pool);
  add("avg_pool", write_avg_pool);
  add("avg_pool_backward", write_avg_pool_backward);
  add("adaptive_max_pool",
      [](Writer& w, In x, const Dims& size) { return pool_with_indices(w, x, Pool(size)); });
  add("adaptive_avg_pool", write_adaptive_avg_pool);
  add("adaptive_avg_pool_backward", [](Writer&, In grad, const Dims& size) {
    return adjoint(grad, size,
                   [&](In x, int i) { return adaptive_avg_pool(x, {grad.dim(i + 2)}); });
  });
  add("resample", write_resample);
  add("resample_backward", write_resample_backward);
  add("pixel_shuffle", [](Writer& w, In x, int64_t factor) {
    return w.op()
        .input("X", x)
        .integer("upscale_factor", factor)
        .text("data_format", "NCHW")
        .result();
  });
}

const EntryFamily family(register_spatial);

}  // namespace
}  // namespace sculler::formats::paddle
