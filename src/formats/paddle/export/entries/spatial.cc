// Entries for convolution, pooling and resizing. As in Paddle's own exports, an op over one spatial
// axis is written as one over two.
#include <cmath>

#include "formats/export/windows.h"
#include "formats/paddle/export/entry.h"
#include "ops/along.h"
#include "ops/window.h"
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
    Ints pairs = lifted(given, 0, 2);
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

Tensor write_conv_backward_data(Writer& w, In x, In weight, const Dims& /*size*/, List stride,
                                const Dims& padding, List dilation, int64_t groups) {
  const auto write = [&](List pairs, List extra, const Spec& spec) {
    const Spatial space(w, x);
    Draft op =
        begin_convolution(space, "conv{}d_transpose", x, weight, stride, pairs, dilation, groups);
    op.integers("output_padding", extra == Ints(extra.size()) ? Ints() : space.lifted(extra, 0));
    if (space.is_volume()) {
      op.integers("output_size", {});
    } else {
      op.sizes("output_size", {});
    }
    return space.result(op.text("data_format", "NCHW"), "Output", spec);
  };
  return convolve_transposed(x, weight, w.spec(), stride, padding, dilation, write);
}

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

TensorList write_max_pool(Writer& w, In x, List kernel, List stride, List padding, bool same,
                          bool ceil_mode) {
  const Pool pool(x, kernel, stride, padding, same, ceil_mode);
  const auto places_in = [&](In wide) { return pool_with_indices(w, wide, pool)[1]; };
  return {write_pool(w, x, pool, "max"), winners(x, pool, w.spec(1), places_in)};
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

void register_spatial(EntryTable& table) {
  const auto add = [&](std::string_view ops, Rule<TensorList, Writer&> write) {
    table.add({.ops = ops, .dtypes = kWideFloats, .write = write});
  };
  add("conv", write_conv);
  add("conv_same", write_conv_same);
  add("conv_backward_data", write_conv_backward_data);
  add("max_pool", write_max_pool);
  add("avg_pool", write_avg_pool);
  add("adaptive_max_pool",
      [](Writer& w, In x, const Dims& size) { return pool_with_indices(w, x, Pool(size)); });
  add("adaptive_avg_pool", write_adaptive_avg_pool);
  add("resample", write_resample);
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
