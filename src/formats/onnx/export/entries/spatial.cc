// Entries for convolution and pooling.
#include <cmath>

#include "formats/export/windows.h"
#include "formats/onnx/export/entry.h"
#include "ops/along.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/pooling.h"

namespace sculler::formats::onnx {
namespace {

using In = const Tensor&;
using List = const Ints&;

// From a pair per axis: all that goes before, then all that goes after.
Ints pads_of(const Ints& pairs) {
  Ints pads;
  for (const int side : {0, 1}) {
    for (int i = side; i < pairs.size(); i += 2) pads.push_back(pairs[i]);
  }
  return pads;
}

NodeDraft begin_convolution(NodeWriter& w, In x, In weight, In bias, List stride, List dilation,
                            int64_t groups) {
  NodeDraft op = w.op({x, weight, bias});
  if (all_ints(spatial_sizes(weight))) op.integers("kernel_shape", to_ints(spatial_sizes(weight)));
  op.integers("strides", stride).integers("dilations", dilation).integer("group", groups);
  return op;
}

Tensor write_conv(NodeWriter& w, In x, In weight, In bias, List stride, const Dims& padding,
                  List dilation, int64_t groups) {
  const bool is_fixed = all_ints(padding);
  NodeDraft op = begin_convolution(w, is_fixed ? x : padded(x, padding), weight, bias, stride,
                                   dilation, groups);
  return op.integers("pads", is_fixed ? pads_of(to_ints(padding)) : Ints(padding.size())).result();
}

// ONNX Runtime's SAME takes no dilation.
Tensor write_conv_same(NodeWriter& w, In x, In weight, In bias, List stride, List dilation,
                       int64_t groups) {
  if (dilation != Ints(dilation.size(), 1) || all_ints(spatial_sizes(x))) return {};
  return begin_convolution(w, x, weight, bias, stride, dilation, groups)
      .text("auto_pad", "SAME_UPPER")
      .result();
}

Tensor write_conv_backward_data(NodeWriter& w, In x, In weight, const Dims& /*size*/, List stride,
                                const Dims& padding, List dilation, int64_t groups) {
  const auto write = [&](List pairs, List extra, const Spec& spec) {
    NodeDraft op = begin_convolution(w, x, weight, {}, stride, dilation, groups);
    if (extra != Ints(extra.size())) op.integers("output_padding", extra);
    return op.integers("pads", pads_of(pairs)).result(spec);
  };
  return convolve_transposed(x, weight, w.spec(), stride, padding, dilation, write);
}

// Whether the operators' own padding and rounding give the pool's windows. They take no window that
// holds only padding, or that is larger than the padded input.
bool is_native(In x, const Pool& pool) {
  if (!all_ints(pool.pairs)) return false;
  for (int i = 0; i < pool.kernel.size(); ++i) {
    const int64_t kernel = pool.kernel[i].value();
    const int64_t before = pool.pairs[2 * i].value(), after = pool.pairs[2 * i + 1].value();
    if (before >= kernel || after + (pool.ceils ? pool.stride[i] : 1) > kernel) return false;
    if (known_at_most(x.dim(i + 2) + before + after, kernel - 1)) return false;
  }
  return true;
}

NodeDraft begin_pool(NodeWriter& w, In x, const Pool& pool) {
  NodeDraft op = w.op({x});
  op.integers("kernel_shape", to_ints(pool.kernel)).integers("strides", pool.stride);
  return op;
}

NodeDraft begin_native_pool(NodeWriter& w, In x, const Pool& pool) {
  NodeDraft op = begin_pool(w, x, pool);
  op.integers("pads", pads_of(to_ints(pool.pairs))).integer("ceil_mode", pool.ceils);
  return op;
}

TensorList write_max_pool(NodeWriter& w, In x, List kernel, List stride, List padding, bool same,
                          bool ceil_mode) {
  const Pool pool(x, kernel, stride, padding, same, ceil_mode);
  const Spec spec = w.spec();
  const auto places_in = [&](In wide) {
    return begin_pool(w, wide, pool).results({spec, {spec.shape, DType::kInt64}})[1];
  };
  NodeDraft op =
      is_native(x, pool)
          ? begin_native_pool(w, x, pool)
          : begin_pool(w, padded(x, pool.covering_pairs(x, spec.shape), -INFINITY), pool);
  return {op.result(), winners(x, pool, w.spec(1), places_in)};
}

Tensor write_avg_pool(NodeWriter& w, In x, List kernel, List stride, List padding, bool same,
                      bool ceil_mode, bool exclusive, std::optional<double> divisor) {
  const Pool pool(x, kernel, stride, padding, same, ceil_mode);
  if (!divisor && (exclusive || !ceil_mode) && is_native(x, pool))
    return begin_native_pool(w, x, pool).integer("count_include_pad", !exclusive).result();
  const Dims covering = pool.covering_pairs(x, w.spec().shape);
  const Tensor means = begin_pool(w, padded(x, covering), pool).result();
  const auto taps = static_cast<double>(numel(pool.kernel).value());
  if (divisor) return means * (taps / *divisor);
  // The share of each window that counts.
  const auto plane = [](const Dims& shape) { return with_size(with_size(shape, 0, 1), 1, 1); };
  Dims sizes = plane(x.shape()), rest = covering;
  for (int i = 0; !exclusive && i < rest.size(); ++i) {
    const Dim counted = min(pool.pairs[i], covering[i]);
    sizes[2 + i / 2] = sizes[2 + i / 2] + counted;
    rest[i] = i % 2 == 0 ? 0 : max(covering[i] - pool.pairs[i], 0);
  }
  const Tensor shares = begin_pool(w, padded(ones(sizes, x.dtype()), rest), pool)
                            .result({plane(means.shape()), x.dtype()});
  return means / maximum(shares, 0.5 / taps);
}

// The windows of an adaptive pool along one axis, all made as wide as the widest may be.
struct AdaptiveWindows {
  AdaptiveWindows(Dim from, Dim to) {
    const Tensor outputs = unsqueeze(iota(to), {1});
    const Tensor starts = floor_divide(outputs * from, to);
    const Tensor ends = floor_divide(outputs * from + (from + to - 1), to);
    const Tensor reached = starts + iota(ceil_div(from, max(to, 1)) + 1);
    is_inside = reached < ends;
    places = minimum(reached, ends - 1);
  }

  Tensor is_inside, places;  // [to, width]; the last place inside is repeated
};

Tensor write_adaptive_avg_pool(NodeWriter& w, Tensor x, const Dims& size) {
  if (size == Dims(size.size(), 1)) return w.op("GlobalAveragePool", {x}).result();
  const Dims from = spatial_sizes(x);
  Ints kernel;
  for (int i = 0; i < size.size(); ++i) {
    if (from[i].is_int() && size[i].is_int() && from[i] % size[i] == 0)
      kernel.push_back((from[i] / size[i]).value());
  }
  if (kernel.size() == size.size()) return avg_pool(x, kernel, kernel);
  for (int i = 0; i < size.size(); ++i) {
    if (size[i] == from[i]) continue;
    const AdaptiveWindows windows(from[i], size[i]);
    Dims shape = windows.places.shape();
    shape.resize(size.size() + 1 - i, 1);
    const Tensor is_inside = reshape(windows.is_inside, shape);
    const Tensor totals = sum(where(is_inside, gather(x, {windows.places}, i + 2), 0), {i + 3});
    x = totals / sum(cast(is_inside, x.dtype()), {1});
  }
  return x;
}

// From the last axis to the first, so that the first of equal maxima wins.
TensorList write_adaptive_max_pool(NodeWriter& /*w*/, Tensor x, const Dims& size) {
  Tensor places = broadcast(reshape(iota(numel(spatial_sizes(x))), spatial_sizes(x)), x.shape());
  for (int i = size.size() - 1; i >= 0; --i) {
    const Tensor windows = AdaptiveWindows(x.dim(i + 2), size[i]).places;
    const Tensor cells = gather(x, {windows}, i + 2), best = argmax(cells, i + 3, kKeepDim);
    places = squeeze(take_along_axis(gather(places, {windows}, i + 2), best, i + 3), {i + 3});
    x = amax(cells, {i + 3});
  }
  return {x, places};
}

void register_spatial(NodeEntries& table) {
  const auto add = [&](std::string_view ops, Rule<TensorList, NodeWriter&> write) {
    table.add({.ops = ops, .dtypes = kPlainFloats, .write = write});
  };
  add("conv = Conv", write_conv);
  add("conv_same = Conv", write_conv_same);
  add("conv_backward_data = ConvTranspose", write_conv_backward_data);
  add("max_pool = MaxPool", write_max_pool);
  add("adaptive_max_pool", write_adaptive_max_pool);
  table.add({.ops = "avg_pool = AveragePool", .dtypes = kWideFloats, .write = write_avg_pool});
  table.add({.ops = "adaptive_avg_pool", .dtypes = kWideFloats, .write = write_adaptive_avg_pool});
}

const EntryFamily family(register_spatial);

}  // namespace
}  // namespace sculler::formats::onnx
