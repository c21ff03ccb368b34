// Entries for every format: ops in terms of other ops, where there is no decomposition or a better
// one.
#include <cmath>

#include "formats/export/windows.h"
#include "ops/along.h"
#include "sculler/ops/convolution.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/linalg.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/pooling.h"
#include "sculler/ops/random.h"
#include "sculler/ops/softmax.h"
#include "sculler/ops/sorting.h"

namespace sculler::formats {
namespace {

using In = const Tensor&;
using List = const Ints&;
using Mode = const std::string&;
using Bound = std::optional<Dim>;
using Divisor = std::optional<double>;

// The sizes of the result say what `count` is; nothing reads its elements.
Tensor write_sized_by(OpWriter& w, In count) {
  const Spec spec = w.spec();
  w.define_size(spec.shape[0], count);
  return zeros(spec.shape, spec.dtype);
}

Tensor write_narrow(OpWriter& /*w*/, In x, int64_t axis, Dim start, Dim length) {
  const Dim first = known_at_most(start, -1) ? start + x.dim(axis) : start;
  return length == x.dim(axis) ? x : slice(x, axis, first, first + length);
}

// The places, in the flattened spatial axes, that a max pool's indices name.
struct SpatialPlaces {
  SpatialPlaces(In indices, const Dims& size) {
    const Tensor flat = flatten(indices, 2);
    is_inside = (flat >= 0) & (flat < numel(size));
    places = cast(where(is_inside, flat, 0), DType::kInt64);
  }

  Tensor is_inside, places;
};

Tensor write_gather_spatial(OpWriter& w, In x, In indices) {
  const SpatialPlaces at(indices, spatial_sizes(x));
  return reshape(where(at.is_inside, take_along_axis(flatten(x, 2), at.places, 2), 0),
                 w.spec().shape);
}

Tensor write_scatter_spatial(OpWriter& w, In x, In indices, const Dims& size) {
  const SpatialPlaces at(indices, size);
  const Tensor planes = zeros({x.dim(0), x.dim(1), numel(size)}, x.dtype());
  return reshape(put_along_axis(planes, at.places, where(at.is_inside, flatten(x, 2), 0), 2, "add"),
                 w.spec().shape);
}

// Each round doubles the reach of every partial result.
Tensor write_linear_scan(OpWriter& /*w*/, Tensor a, Tensor b, int64_t axis, bool reverse) {
  const Dim length = length_along(b, axis);
  require(length.is_int(), "no operator does it, so the axis needs a fixed size");
  for (int64_t reach = 1; reach < length.value(); reach *= 2) {
    const auto moved = [&](In x) {
      const Dims none(x.rank(), 0);
      const int64_t shift = reverse ? -reach : reach;
      return pad(x, with_size(none, axis, shift), with_size(none, axis, -shift));
    };
    b = a * moved(b) + b;
    a = a * moved(a);
  }
  return b;
}

// Unlike the decomposition, this has a softmax, which other tools look for.
Tensor write_attention(OpWriter& /*w*/, In query, In key, In value, In mask, In /*dropout_key*/,
                       double dropout_p, bool is_causal, std::optional<double> scale) {
  if (dropout_p > 0 || query.dim(2) != key.dim(2) || !query.dim(3).is_int()) return {};
  const double factor = scale.value_or(1 / std::sqrt(static_cast<double>(query.size(3))));
  Tensor scores = matmul(swap_axes(query, 1, 2) * factor, swap_axes(key, 1, 2), false, true);
  if (mask.defined()) {
    scores = mask.dtype() == DType::kBool ? where(mask, scores, -INFINITY)
                                          : scores + as_dtype(mask, scores.dtype());
  }
  if (is_causal)
    scores = where(iota(key.dim(1)) > unsqueeze(iota(query.dim(1)), {1}), -INFINITY, scores);
  Tensor weights = softmax(scores, -1);
  if (mask.defined()) weights = where(equal(amax(scores, {3}, kKeepDim), -INFINITY), 0, weights);
  return swap_axes(matmul(weights, swap_axes(value, 1, 2)), 1, 2);
}

// A convolution in which the samples are the channels, and the gradient is the kernel.
Tensor write_conv_backward_weight(OpWriter& /*w*/, In x, In grad, const Dims& kernel, List stride,
                                  const Dims& padding, List dilation, int64_t groups) {
  const Dim channels = x.dim(1) / groups;
  const Tensor grouped = reshape(x, {x.dim(0), groups, channels, numel(spatial_sizes(x))});
  const Dims shape = with_size(with_size(x.shape(), 0, channels), 1, x.dim(0) * groups);
  Tensor y = conv(reshape(swap_axes(grouped, 0, 2), shape), swap_axes(grad, 0, 1), {}, dilation,
                  padding, stride, groups);
  for (int i = 0; i < kernel.size(); ++i) y = narrow(y, i + 2, 0, kernel[i]);
  return swap_axes(y, 0, 1);
}

// The adjoint of an op that is linear along each axis in turn.
Tensor adjoint(In grad, const Dims& size, FunctionRef<Tensor(In x, int axis)> op) {
  return along_each_axis(grad, [&](int i) {
    return swap_axes(matrix_of(size[i], grad.dtype(), [&](In x) { return op(x, i); }), 0, 1);
  });
}

Tensor write_avg_pool_backward(OpWriter& /*w*/, In grad, const Dims& size, List kernel, List stride,
                               List padding, bool same, bool ceil_mode, bool exclusive,
                               Divisor divisor) {
  const Window window = make_window(size, kernel, stride, padding, same);
  return adjoint(grad, size, [&](In x, int i) {
    const Ints pair = same ? Ints{0} : to_ints({window[i].before, window[i].after});
    return avg_pool(x, {window[i].kernel}, {window[i].stride}, pair, same, ceil_mode, exclusive,
                    divisor && i > 0 ? 1 : divisor);
  });
}

Tensor write_resample_backward(OpWriter& /*w*/, In grad, const Dims& size, const Floats& scale,
                               Mode mode, bool align_corners, int64_t align_mode, bool antialias) {
  const Resampling how = {scale, mode, align_corners, align_mode, antialias};
  return adjoint(grad, size, [&](In x, int i) { return how.along(x, i, grad.dim(i + 2)); });
}

void register_restatements(EntryTableFor<OpWriter>& table) {
  table.add({.ops = "sized_by", .write = write_sized_by});
  table.add({.ops = "random_permutation", .write = [](OpWriter&, In key, Dim count) {
               return argsort(random_uniform(key, {count}, 0, 1, DType::kFloat64));
             }});
  table.add({.ops = "clone, detach, checked_probability",
             .dtypes = kAnyDType,
             .write = [](OpWriter&, In x) { return x; }});
  table.add({.ops = "checked_label", .write = [](OpWriter&, In label, Dim, int64_t ignored) {
               return where(equal(label, ignored), 0, label);
             }});
  table.add({.ops = "gather_spatial", .write = write_gather_spatial});
  table.add({.ops = "scatter_spatial", .write = write_scatter_spatial});
  table.add({.ops = "linear_scan", .write = write_linear_scan});
  table.add({.ops = "linear", .write = [](OpWriter&, In x, In weight, In bias) {
               return bias.defined() ? matmul(x, weight) + bias : matmul(x, weight);
             }});

  const auto add_moving = [&](std::string_view ops, Rule<TensorList, OpWriter&> write) {
    table.add({.ops = ops, .dtypes = kAnyDType, .write = write});
  };
  add_moving("narrow", write_narrow);
  add_moving("unslice",
             [](OpWriter& w, In x, Dim, int64_t axis, Bound start, Bound stop, int64_t step) {
               return update_slice(zeros(w.spec().shape, x.dtype()), x, axis, start, stop, step);
             });

  const auto add = [&](std::string_view ops, Rule<TensorList, OpWriter&> write) {
    table.add({.ops = ops, .dtypes = kWideFloats, .write = write});
  };
  add("attention", write_attention);
  add("conv_backward_weight", write_conv_backward_weight);
  add("avg_pool_backward", write_avg_pool_backward);
  add("resample_backward", write_resample_backward);
  add("adaptive_avg_pool_backward", [](OpWriter&, In grad, const Dims& size) {
    return adjoint(grad, size,
                   [&](In x, int i) { return adaptive_avg_pool(x, {grad.dim(i + 2)}); });
  });
}

const EntryFamily family(register_restatements);

}  // namespace
}  // namespace sculler::formats
