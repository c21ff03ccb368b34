// Kernels for the three passes of convolution. Activations come out channels-last.
#include "backends/cpu/conv/convolution.h"

#include "backends/cpu/anchors.h"
#include "backends/cpu/conv/shapes.h"
#include "backends/cpu/gemm/pair_gemm.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/packed_weights.h"
#include "core/element.h"

namespace sculler::cpu {
namespace {

// With more channels than this, converting a channels-first input is quicker than reading it.
constexpr int64_t kMaxPlanarChannels = 8;

// All the ops end with stride, padding, dilation and groups.
ConvShape shape_of(const Tensor& x, const Tensor& weight, const Tensor& y, Args args) {
  const Args settings = args.last(4);
  return conv_shape(x.shape(), weight.shape(), y.shape(), settings[0].as<Ints>(),
                    settings[1].as<Dims>(), settings[2].as<Ints>(), settings[3].as<int64_t>());
}

// `x` in a layout that the kernels read, which `shape` is told of.
Tensor readable_input(const Tensor& x, ConvShape& shape) {
  shape.planar_input = shape.groups == 1 && shape.in_channels <= kMaxPlanarChannels &&
                       x.is_contiguous() && !x.has_strides(channels_last_strides(x.shape()));
  return shape.planar_input ? x : in_channels_last(x);
}

// The result of a convolution that sums nothing.
void fill_with_bias(const Tensor& y, const Epilogue& epilogue, const Tensor& bias) {
  if (bias.defined()) {
    Ints strides(y.rank());
    strides[1] = bias.stride(0);
    copy_into(y, bias.alias(y.shape(), strides));
  } else {
    fill(y, 0);
  }
  epilogue({0, y.numel() / y.size(1)}, {0, y.size(1)});
}

// Winograd's transforms read the plain filters, which may have to be made again from the panels.
template <class T>
ConvAlgorithm algorithm_for_packed(const ConvShape& s, Packings packings) {
  using enum ConvAlgorithm;
  constexpr int64_t kPixelsThatRepayUnpacking = 320;
  const ConvAlgorithm chosen = choose_algorithm<T>(s, packings);
  const bool unpacks = packings.panels && (chosen == kWinograd || chosen == kFoldedWinograd);
  return unpacks && s.batch * s.out_pixels() < kPixelsThatRepayUnpacking ? kImplicitGemm : chosen;
}

void packed_forward(const Tensor& y, const Epilogue& epilogue, const Tensor& packed,
                    const Tensor& x, const Tensor& weight, const Tensor& bias, Args args) {
  if (x.numel() == 0) return fill_with_bias(y, epilogue, bias);
  ConvShape s = shape_of(x, weight, y, args);
  const Tensor input = readable_input(x, s), b = in_c_order(bias);
  visit_as<float, double>(y.dtype(), [&]<class T>(T) {
    Filters<T> filters{nullptr, b.defined() ? b.data<T>() : nullptr};
    if constexpr (std::is_same_v<T, float>) filters.packed = packed_filters_in(packed, s);
    const Packings packings{filters.packed.panels != nullptr, filters.packed.winograd != nullptr};
    const ConvAlgorithm algorithm = algorithm_for_packed<T>(s, packings);
    const bool reads_panels = packings.panels && (algorithm == ConvAlgorithm::kPointwise ||
                                                  algorithm == ConvAlgorithm::kImplicitGemm);
    const Tensor w =
        reads_panels ? weight : in_c_order(plain_weight(packed, weight, "rows", s.groups));
    filters.weights = w.data<T>();
    conv_forward(algorithm, s, input.data<T>(), filters, y.data<T>(), epilogue);
  });
}

void forward(const Tensor& y, const Epilogue& epilogue, const Tensor& x, const Tensor& weight,
             const Tensor& bias, Args args) {
  packed_forward(y, epilogue, Tensor(), x, weight, bias, args);
}

void backward_data(const Tensor& dx, const Epilogue& epilogue, const Tensor& grad,
                   const Tensor& weight, Args args) {
  if (grad.numel() == 0) return fill_with_bias(dx, epilogue, Tensor());
  const ConvShape s = shape_of(dx, weight, grad, args);
  const Tensor dy = in_channels_last(grad), w = in_c_order(weight);
  visit_as<float, double>(dy.dtype(), [&]<class T>(T) {
    conv_backward_data(choose_algorithm<T>(s), s, dy.data<T>(), w.data<T>(), dx.data<T>(),
                       epilogue);
  });
}

void backward_weight(TensorList& out, const Tensor& x, const Tensor& grad, Args args) {
  if (x.numel() == 0) return fill(out[0], 0);
  ConvShape s = shape_of(x, out[0], grad, args);
  const Tensor input = readable_input(x, s), dy = in_channels_last(grad);
  visit_as<float, double>(dy.dtype(), [&]<class T>(T) {
    conv_backward_weights(choose_algorithm<T>(s), s, input.data<T>(), dy.data<T>(),
                          out[0].data<T>());
  });
}

// A pointwise convolution in bfloat16 is one product over all pixels. The others are widened.
bool is_pair_product(const Tensor& a, const Tensor& b, std::span<const Dim> kernel, Args args) {
  const Args settings = args.last(4);
  const auto all_are = [](const auto& sizes, int64_t wanted) {
    return std::all_of(sizes.begin(), sizes.end(), [&](Dim size) { return size == wanted; });
  };
  return uses_pair_kernels() && a.numel() > 0 && b.numel() > 0 && all_are(kernel, 1) &&
         all_are(settings[0].as<Ints>(), 1) && all_are(settings[1].as<Dims>(), 0) &&
         settings[3].as<int64_t>() == 1;
}

bool has_pointwise_weight(const Tensor& x, const Tensor& weight, Args args) {
  return is_pair_product(x, weight, {weight.shape().begin() + 2, weight.shape().end()}, args);
}

bool wants_pointwise_weight(const Tensor& x, const Tensor& grad, const Dims& kernel, Args args) {
  return is_pair_product(x, grad, {kernel.begin(), kernel.end()}, args);
}

// [pixels, channels] of a channels-last tensor, or [filters, channels] of a weight.
MatrixView<BFloat16> by_channels(const Tensor& x) { return {x.data<BFloat16>(), x.size(1), 1}; }

void pair_product(const Tensor& out, MatrixView<BFloat16> a, MatrixView<BFloat16> b, int64_t depth,
                  const float* bias = nullptr) {
  const int64_t channels = out.size(1);
  gemm(PairGemm{out.numel() / channels, channels, depth, a, b, out.data<BFloat16>(), channels,
                bias});
}

void pair_forward(TensorList& out, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Tensor input = in_channels_last(x), w = in_c_order(weight),
               b = in_c_order(in_dtype(bias, DType::kFloat32));
  pair_product(out[0], by_channels(input), by_channels(w).transposed(), x.size(1),
               b.defined() ? b.data<float>() : nullptr);
}

void pair_backward_data(TensorList& out, const Tensor& grad, const Tensor& weight) {
  const Tensor dy = in_channels_last(grad), w = in_c_order(weight);
  pair_product(out[0], by_channels(dy), by_channels(w), dy.size(1));
}

void pair_backward_weight(TensorList& out, const Tensor& x, const Tensor& grad) {
  const Tensor input = in_channels_last(x), dy = in_channels_last(grad);
  pair_product(out[0], by_channels(dy).transposed(), by_channels(input), x.numel() / x.size(1));
}

Ints channels_last(int /*result*/, const Dims& shape) { return channels_last_strides(shape); }

void register_convolutions(KernelTable& kernels) {
  constexpr DTypeSet kFloats = DType::kFloat32 | DTypeSet(DType::kFloat64);
  kernels.add({.op = "conv",
               .dtypes = kFloats,
               .strides = channels_last,
               .run = without_epilogue<forward>});
  kernels.add({.op = "packed_conv",
               .dtypes = DType::kFloat32,
               .strides = channels_last,
               .run = without_epilogue<packed_forward>});
  kernels.add({.op = "conv_backward_data",
               .dtypes = kFloats,
               .strides = channels_last,
               .run = without_epilogue<backward_data>});
  kernels.add({.op = "conv_backward_weight", .dtypes = kFloats, .run = backward_weight});
  kernels.add({.op = "conv",
               .dtypes = DType::kBFloat16,
               .accepts = has_pointwise_weight,
               .strides = channels_last,
               .run = pair_forward});
  kernels.add({.op = "conv_backward_data",
               .dtypes = DType::kBFloat16,
               .accepts = has_pointwise_weight,
               .strides = channels_last,
               .run = pair_backward_data});
  kernels.add({.op = "conv_backward_weight",
               .dtypes = DType::kBFloat16,
               .accepts = wants_pointwise_weight,
               .run = pair_backward_weight});
}

const KernelFamily family(register_convolutions);

}  // namespace

std::span<const Anchor> convolution_anchors() {
  static const Anchor anchors[] = {
      {.op = "conv", .is_channels_last = true, .run = forward},
      {.op = "packed_conv", .is_channels_last = true, .run = packed_forward},
      {.op = "conv_backward_data", .is_channels_last = true, .run = backward_data},
  };
  return anchors;
}

}  // namespace sculler::cpu
