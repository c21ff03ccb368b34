#include "backends/cpu/conv/convolution.h"

#include <algorithm>
#include <type_traits>

#include "backends/cpu/conv/algorithms.h"
#include "backends/cpu/gemm/microkernels.h"

namespace sculler::cpu {
namespace {

template <class T>
ConvPasses<T> passes_of(ConvAlgorithm algorithm) {
  if constexpr (std::is_same_v<T, float>) {
    if (algorithm == ConvAlgorithm::kWinograd) return winograd_passes();
    if (algorithm == ConvAlgorithm::kFoldedWinograd) return folded_winograd_passes();
  }
  if (algorithm == ConvAlgorithm::kPointwise) return pointwise_passes<T>();
  if (algorithm == ConvAlgorithm::kDepthwise) return depthwise_passes<T>();
  return implicit_gemm_passes<T>();
}

bool is_pointwise(const ConvAxis& axis) { return axis.kernel == 1 && !axis.reads_padding(); }

bool is_dense_3_tap(const ConvAxis& axis) {
  return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
}

// The backward passes also need the output channels in whole vectors.
template <class T>
bool has_winograd_forward(const ConvShape& s) {
  return std::is_same_v<T, float> && !s.planar_input && s.groups == 1 &&
         is_dense_3_tap(s.axes[0]) && is_dense_3_tap(s.axes[2]) && is_pointwise(s.axes[1]) &&
         s.axes[1].in == 1 && s.in_channels % micro_kernels<T>().lanes == 0;
}

template <class T>
bool can_fold(const ConvShape& s) {
  const auto is_long = [](const ConvAxis& a) { return a.dilation == 1 && a.kernel > 2 * a.stride; };
  return std::is_same_v<T, float> && s.groups == 1 && is_long(s.axes[0]) && is_long(s.axes[2]) &&
         s.taps() > 9 && is_pointwise(s.axes[1]) && s.axes[1].in == 1 &&
         s.out_channels % micro_kernels<T>().lanes == 0;
}

}  // namespace

template <class T>
bool supports(ConvAlgorithm algorithm, const ConvShape& s) {
  if (algorithm == ConvAlgorithm::kImplicitGemm) return true;
  if (algorithm == ConvAlgorithm::kFoldedWinograd) return can_fold<T>(s);
  if (s.planar_input) return false;
  if (algorithm == ConvAlgorithm::kDepthwise) {
    return s.groups == s.in_channels && s.groups == s.out_channels;
  }
  if (s.groups != 1) return false;
  if (algorithm == ConvAlgorithm::kPointwise) return std::ranges::all_of(s.axes, is_pointwise);
  return has_winograd_forward<T>(s) && s.out_channels % micro_kernels<T>().lanes == 0;
}

template <class T>
ConvAlgorithm choose_algorithm(const ConvShape& s, Packings packings) {
  using enum ConvAlgorithm;
  // A copy of the pixels that a stride picks is repaid by this many uses of each.
  constexpr int64_t kLeastStridedOutputs = 256;
  if (supports<T>(kPointwise, s) &&
      (s.in_pixels() == s.out_pixels() || s.out_channels >= kLeastStridedOutputs))
    return kPointwise;
  if (supports<T>(kDepthwise, s)) return kDepthwise;
  if (can_fold<T>(s) && folded_winograd_relative_cost(s) < 1) return kFoldedWinograd;
  const bool may_transform =
      packings.winograd ? has_winograd_forward<T>(s) : supports<T>(kWinograd, s);
  return may_transform && winograd_relative_cost(s, packings) < 1 ? kWinograd : kImplicitGemm;
}

template <class T>
void conv_forward(ConvAlgorithm algorithm, const ConvShape& shape, const T* x,
                  const Filters<T>& filters, T* y, const Epilogue& epilogue) {
  passes_of<T>(algorithm).forward(shape, x, filters, y, epilogue);
}

template <class T>
void conv_backward_data(ConvAlgorithm algorithm, const ConvShape& shape, const T* dy, const T* w,
                        T* dx, const Epilogue& epilogue) {
  passes_of<T>(algorithm).backward_data(shape, dy, w, dx, epilogue);
}

template <class T>
void conv_backward_weights(ConvAlgorithm algorithm, const ConvShape& shape, const T* x, const T* dy,
                           T* dw) {
  passes_of<T>(algorithm).backward_weights(shape, x, dy, dw);
}

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type
#define SCULLER_INSTANTIATE(T)                                                                 \
  template bool supports<T>(ConvAlgorithm, const ConvShape&);                                  \
  template ConvAlgorithm choose_algorithm<T>(const ConvShape&, Packings);                      \
  template void conv_forward(ConvAlgorithm, const ConvShape&, const T*, const Filters<T>&, T*, \
                             const Epilogue&);                                                 \
  template void conv_backward_data(ConvAlgorithm, const ConvShape&, const T*, const T*, T*,    \
                                   const Epilogue&);                                           \
  template void conv_backward_weights(ConvAlgorithm, const ConvShape&, const T*, const T*, T*);
// NOLINTEND(bugprone-macro-parentheses)
SCULLER_INSTANTIATE(float)
SCULLER_INSTANTIATE(double)

}  // namespace sculler::cpu
