// Batch norm and group norm. Batch norm is group norm with one channel to a group, and with the
// whole batch as its only sample.
#include <algorithm>
#include <cmath>
#include <span>

#include "backends/cpu/channel_layout.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/norm/slab.h"
#include "core/element.h"

namespace sculler::cpu {
namespace {

// Where a slab lies among the elements, the channels and the statistics.
struct Place {
  int64_t sample;
  int64_t offset;
  int64_t channel;
  int64_t set;
};

// Cuts a dense tensor into slabs of whole groups: a sample if it is channels-last, otherwise one
// group of a sample. Both passes over a slab run before the next, so a small one is read once.
struct Slabs {
  static Slabs of_batch(const Tensor& x) { return {x, 1, x.size(1)}; }
  static Slabs of_groups(const Tensor& x, Dim groups) { return {x, x.size(0), groups.value()}; }

  Slabs(const Tensor& x, int64_t samples, int64_t groups)
      : samples(samples), channels(x.size(1)), members(channels / groups) {
    const int64_t per_channel = x.numel() / samples / channels;
    const int64_t inner = is_channels_last(x) ? 1 : x.numel() / x.size(0) / channels;
    shape = {per_channel / inner, channels * inner, inner == 1 ? channels : members, inner};
  }

  int64_t groups_per_slab() const { return shape.channels / members; }
  double set_size() const { return static_cast<double>(shape.rows * shape.inner * members); }

  // Calls `body(slab, place)`. Threads take whole slabs, unless there are too few to go round.
  template <class T, class Body>
  void for_each(const Body& body) const {
    const int64_t per_sample = channels / shape.channels, count = samples * per_sample;
    const auto run = [&](int64_t begin, int64_t end) {
      Slab<T> slab(shape);
      for (int64_t i = begin; i < end; ++i) {
        const int64_t sample = i / per_sample, channel = i % per_sample * shape.channels;
        const int64_t offset = sample * shape.rows * shape.row_stride + channel * shape.inner;
        body(slab, Place{sample, offset, channel, i * groups_per_slab()});
      }
    };
    if (count < num_threads()) return run(0, count);
    parallel_for(count, grain_for(shape.rows * shape.channels * shape.inner), run);
  }

  int64_t samples;
  int64_t channels;
  int64_t members;  // channels in a group
  SlabShape shape{};
};

// A vector of any stride, which reads as `neutral` if it is absent.
template <class T>
class PerChannel {
 public:
  PerChannel(const Tensor& vector, T neutral = 0)
      : data_(vector.defined() ? vector.data<T>() : nullptr),
        stride_(vector.defined() ? vector.stride(0) : 0),
        neutral_(neutral) {}
  T operator[](int64_t channel) const { return data_ ? data_[channel * stride_] : neutral_; }

 private:
  const T* data_;
  int64_t stride_;
  T neutral_;
};

// Where a pass ends: in the tensor that the coefficients give or, for batch norm, in themselves.
struct Target {
  template <class T>
  void finish(Slab<T>& slab, const Place& place, int64_t channels, const T* g, const T* x) const {
    if (values.defined()) return slab.transform(g, x, values.data<T>() + place.offset);
    const Coefficients<T> k = slab.coefficients();
    std::copy_n(k.scale, channels, scale.data<T>() + place.channel);
    std::copy_n(k.shift, channels, shift.data<T>() + place.channel);
    if (g != nullptr) std::copy_n(k.g_scale, channels, g_scale.data<T>() + place.channel);
  }

  Tensor values = {};
  Tensor g_scale = {};
  Tensor scale = {};
  Tensor shift = {};
};

using Results = std::span<const Tensor>;

// `statistics` are the mean, rstd and perhaps the variance.
template <class T>
void forward(const Slabs& slabs, const T* x, PerChannel<T> weight, PerChannel<T> bias,
             double epsilon, const Target& y, Results statistics) {
  T *means = statistics[0].data<T>(), *rstds = statistics[1].data<T>();
  T* variances = statistics.size() > 2 ? statistics[2].data<T>() : nullptr;
  const int64_t groups = slabs.groups_per_slab(), members = slabs.members;
  const double share = 1 / slabs.set_size();
  slabs.for_each<T>([&](Slab<T>& slab, const Place& place) {
    const Moments* moments = slab.moments(x + place.offset);
    const Coefficients<T> k = slab.coefficients();
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t first = group * members, set = place.set + group;
      Moments all = moments[first];
      for (int64_t c = first + 1; c < first + members; ++c) all += moments[c];
      const double variance = all.squares * share, rstd = 1 / std::sqrt(variance + epsilon);
      const auto mean = static_cast<T>(all.mean);
      means[set] = mean;
      rstds[set] = static_cast<T>(rstd);
      if (variances) variances[set] = static_cast<T>(variance);
      for (int64_t c = first; c < first + members; ++c) {
        const double scale = weight[place.channel + c] * rstd;
        k.center[c] = mean;
        k.scale[c] = static_cast<T>(scale);
        // The shift takes up what rounding the mean lost.
        k.shift[c] = static_cast<T>(bias[place.channel + c] + (mean - all.mean) * scale);
      }
    }
    y.finish<T>(slab, place, slabs.shape.channels, nullptr, x + place.offset);
  });
}

// `totals` are the gradients of the weight and the bias.
template <class T>
void backward(const Slabs& slabs, const T* g, const T* x, PerChannel<T> weight, const T* means,
              const T* rstds, const Target& dx, Results totals) {
  const int64_t groups = slabs.groups_per_slab(), members = slabs.members;
  const double share = 1 / slabs.set_size();
  // What each sample adds to the gradients of the bias and the weight.
  const Scratch<GradientSums> terms(slabs.samples * slabs.channels);
  slabs.for_each<T>([&](Slab<T>& slab, const Place& place) {
    const Coefficients<T> k = slab.coefficients();
    for (int64_t group = 0; group < groups; ++group) {
      std::fill_n(k.center + group * members, members, means[place.set + group]);
    }
    const GradientSums* sums = slab.gradient_sums(g + place.offset, x + place.offset);
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t first = group * members;
      const double rstd = rstds[place.set + group];
      GradientSums all;
      for (int64_t c = first; c < first + members; ++c) {
        const double w = weight[place.channel + c], dot = sums[c].dot * rstd;
        terms[place.sample * slabs.channels + place.channel + c] = {sums[c].sum, dot};
        all += {sums[c].sum * w, dot * w};
        k.g_scale[c] = static_cast<T>(w * rstd);
      }
      std::fill_n(k.scale + first, members, static_cast<T>(-all.dot * share * rstd * rstd));
      std::fill_n(k.shift + first, members, static_cast<T>(-all.sum * share * rstd));
    }
    dx.finish(slab, place, slabs.shape.channels, g + place.offset, x + place.offset);
  });
  T *dweight = totals[0].data<T>(), *dbias = totals[1].data<T>();
  for (int64_t c = 0; c < slabs.channels; ++c) {
    GradientSums total;
    for (int64_t n = 0; n < slabs.samples; ++n) total += terms[n * slabs.channels + c];
    dweight[c] = static_cast<T>(total.dot);
    dbias[c] = static_cast<T>(total.sum);
  }
}

using In = const Tensor&;

Tensor laid_out_like(In x, In model) { return in_layout(x, strides_like(model, model.shape())); }

Results from(const TensorList& out, int first) { return {out.begin() + first, out.end()}; }

void run_forward(const Slabs& slabs, In x, In weight, In bias, double epsilon, const Target& y,
                 Results statistics) {
  const Tensor input = laid_out_like(x, x);
  visit_as<float, double>(x.dtype(), [&]<class T>(T) {
    forward<T>(slabs, input.data<T>(), {weight, 1}, bias, epsilon, y, statistics);
  });
}

void run_backward(const Slabs& slabs, In grad, In x, In weight, In mean, In rstd, const Target& dx,
                  Results totals) {
  const Tensor g = laid_out_like(grad, x), input = laid_out_like(x, x);
  const Tensor means = in_c_order(mean), rstds = in_c_order(rstd);
  visit_as<float, double>(x.dtype(), [&]<class T>(T) {
    backward<T>(slabs, g.data<T>(), input.data<T>(), {weight, 1}, means.data<T>(), rstds.data<T>(),
                dx, totals);
  });
}

void run_frozen(TensorList& out, In x, In mean, In variance, In weight, In bias, double epsilon) {
  const Tensor input = in_layout(x, out[0].strides());
  const Slabs slabs = Slabs::of_batch(x);
  visit_as<float, double>(x.dtype(), [&]<class T>(T) {
    const PerChannel<T> means(mean), variances(variance), weights(weight, 1), biases(bias);
    slabs.for_each<T>([&](Slab<T>& slab, const Place& place) {
      const Coefficients<T> k = slab.coefficients();
      for (int64_t c = 0; c < slabs.shape.channels; ++c) {
        const int64_t channel = place.channel + c;
        k.center[c] = means[channel];
        k.scale[c] = weights[channel] / std::sqrt(variances[channel] + static_cast<T>(epsilon));
        k.shift[c] = biases[channel];
      }
      slab.transform(nullptr, input.data<T>() + place.offset, out[0].data<T>() + place.offset);
    });
  });
}

void run_input_gradient(TensorList& out, In grad, In x, In mean, In grad_scale, In scale,
                        In shift) {
  // In place, the result has any layout that `grad` has.
  const Ints strides = strides_like(out[0], x.shape());
  const Tensor g = in_layout(grad, strides), input = in_layout(x, strides);
  const Slabs slabs = Slabs::of_batch(input);
  const Tensor dx = out[0].has_strides(strides) ? out[0] : g;
  visit_as<float, double>(x.dtype(), [&]<class T>(T) {
    const PerChannel<T> means(mean), grad_scales(grad_scale), scales(scale), shifts(shift);
    slabs.for_each<T>([&](Slab<T>& slab, const Place& place) {
      const Coefficients<T> k = slab.coefficients();
      for (int64_t c = 0; c < slabs.shape.channels; ++c) {
        k.center[c] = means[place.channel + c];
        k.g_scale[c] = grad_scales[place.channel + c];
        k.scale[c] = scales[place.channel + c];
        k.shift[c] = shifts[place.channel + c];
      }
      slab.transform(g.data<T>() + place.offset, input.data<T>() + place.offset,
                     dx.data<T>() + place.offset);
    });
  });
  if (!dx.is_same(out[0])) copy_into(out[0], dx);
}

// The first result takes the layout of x, which is argument `kX`.
template <int kX>
Ints result_strides(int result, const Dims& shape, Args args) {
  return result == 0 ? strides_like(args[kX].as<Tensor>(), shape) : contiguous_strides(shape);
}

// The decompositions take empty inputs.
bool has_elements(const Tensor& x) { return x.numel() > 0; }

void register_channel_norms(KernelTable& kernels) {
  constexpr DTypeSet kFloats = DType::kFloat32 | DTypeSet(DType::kFloat64);
  const auto add = [&](std::string_view op, Rule<Ints, int, const Dims&> strides,
                       Rule<void, TensorList&> run) {
    kernels.add(
        {.op = op, .dtypes = kFloats, .accepts = has_elements, .strides = strides, .run = run});
  };
  add("batch_norm", result_strides<0>,
      [](TensorList& out, In x, In weight, In bias, double epsilon) {
        run_forward(Slabs::of_batch(x), x, weight, bias, epsilon, {out[0]}, from(out, 1));
      });
  add("group_norm", result_strides<0>,
      [](TensorList& out, In x, Dim groups, In weight, In bias, double epsilon) {
        run_forward(Slabs::of_groups(x, groups), x, weight, bias, epsilon, {out[0]}, from(out, 1));
      });
  add("batch_norm_backward", result_strides<1>,
      [](TensorList& out, In grad, In x, In weight, In mean, In rstd) {
        run_backward(Slabs::of_batch(x), grad, x, weight, mean, rstd, {out[0]}, from(out, 1));
      });
  add("group_norm_backward", result_strides<1>,
      [](TensorList& out, In grad, In x, Dim groups, In weight, In mean, In rstd) {
        run_backward(Slabs::of_groups(x, groups), grad, x, weight, mean, rstd, {out[0]},
                     from(out, 1));
      });
  add("batch_norm_coefficients", {}, [](TensorList& out, In x, In weight, In bias, double epsilon) {
    run_forward(Slabs::of_batch(x), x, weight, bias, epsilon, {.scale = out[3], .shift = out[4]},
                from(out, 0));
  });
  add("batch_norm_backward_coefficients", {},
      [](TensorList& out, In grad, In x, In weight, In mean, In rstd) {
        run_backward(Slabs::of_batch(x), grad, x, weight, mean, rstd,
                     {.g_scale = out[2], .scale = out[3], .shift = out[4]}, from(out, 0));
      });
  add("batch_norm_frozen", result_strides<0>, run_frozen);
  kernels.add({.op = "batch_norm_input_gradient",
               .dtypes = kFloats,
               .accepts = has_elements,
               .strides = result_strides<0>,
               .run = run_input_gradient,
               .works_in_place = true});
}

const KernelFamily family(register_channel_norms);

}  // namespace
}  // namespace sculler::cpu
