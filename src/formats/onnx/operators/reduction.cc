// Reductions, running totals, and operators that order elements.
#include <limits>

#include "formats/onnx/operators/carried.h"
#include "formats/onnx/operators/operands.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/scan.h"
#include "sculler/ops/sorting.h"

namespace sculler::formats::onnx {
namespace {

using namespace operands;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The axes that a node reduces, which may be none.
class Reduction {
 public:
  Reduction(Of call, In x) : keeps_axes_(call.flag("keepdims", true)) {
    for (const int64_t axis : call.integers_or_input("axes", 1).value_or(Ints())) {
      if (!axes_.contains(normalize_axis(axis, x.rank())))
        axes_.push_back(normalize_axis(axis, x.rank()));
    }
    if (!axes_.empty() || !call.flag("noop_with_empty_axes", false))
      axes_ = normalize_axes(axes_, x.rank());
    for (const int64_t axis : axes_) count_ = count_ * x.dim(axis);
  }

  Tensor operator()(Tensor (*op)(In, const Ints&, bool), In x) const {
    return axes_.empty() ? x : op(x, axes_, keeps_axes_);
  }
  Dim count() const { return count_; }

 private:
  Ints axes_;
  bool keeps_axes_;
  Dim count_ = 1;
};

Tensor average(Of call, In x) {
  const Reduction reduce(call, x);
  if (!kInteger.contains(x.dtype())) return reduce(mean, x);
  const Tensor count = filled({}, max(reduce.count(), 1), DType::kInt64);
  const Tensor total = as_dtype(reduce(sum, x), DType::kInt64);
  return as_dtype(truncated_quotient(total, count, call.element()), x.dtype());
}

// The value that any other replaces as the largest or the least.
Scalar weakest(Element element, bool is_largest) {
  if (element == Element::kBool) return !is_largest;
  if (is_integer(element)) return is_largest ? least_of(element) : most_of(element);
  return is_largest ? -kInfinity : kInfinity;
}

Tensor extreme(Of call, In x) {
  const bool is_largest = call.type() == "ReduceMax";
  const Element element = call.element();
  const Reduction reduce(call, x);
  if (reduce.count() == 0)
    return full(reduce(sum, x).shape(), weakest(element, is_largest), x.dtype());
  return ordered(reduce(is_largest ? amax : amin, ordered(x, element)), element);
}

Tensor sum_of_magnitudes(Of call, In x) {
  return wrapped(Reduction(call, x)(sum, is_unsigned(call.element()) ? x : abs(x)), call.element());
}

// The reductions that compute on floats, whatever they are given.
template <Tensor (*kFunction)(const Reduction&, In)>
Tensor on_floats(Of call, In x) {
  const Element element = call.element();
  const Tensor real = is_integer(element) ? converted(x, element, Element::kFloat64) : widened(x);
  return converted(kFunction(Reduction(call, x), real), element_of(real.dtype()), element);
}

Tensor length(const Reduction& reduce, In x) { return sqrt(reduce(sum, square(x))); }
Tensor log_of_sum(const Reduction& reduce, In x) { return log(reduce(sum, x)); }
Tensor log_sum_exp(const Reduction& reduce, In x) { return reduce(logsumexp, x); }

void find_extreme(Call& call) {
  const Tensor x = ordered(call.input(), call.element());
  const int64_t axis = existing_axis(x, call.integer("axis", 0));
  const auto find = call.type() == "ArgMax" ? argmax : argmin;
  const bool keeps_axis = call.flag("keepdims", true);
  call.set(call.flag("select_last_index", false)
               ? (x.dim(axis) - 1) - find(flip(x, {axis}), axis, keeps_axis)
               : find(x, axis, keeps_axis));
}

Tensor running(Of call, In x) {
  const Ints given = call.integers_in(1);
  require(given.size() == 1, "axis must be one number, not {}", given);
  const int64_t axis = existing_axis(x, given[0]);
  const bool is_sum = call.type() == "CumSum", reverses = call.flag("reverse", false);
  Tensor y = x;
  if (call.flag("exclusive", false) && x.dim(axis) != 0) {
    const Dims none(x.rank(), 0);
    const int64_t shift = reverses ? -1 : 1;
    y = pad(x, with_size(none, axis, shift), with_size(none, axis, -shift), "constant", !is_sum);
  }
  if (is_sum) return wrapped(cumsum(y, axis, reverses), call.element());
  y = reverses ? flip(cumprod(flip(y, {axis}), axis), {axis}) : cumprod(y, axis);
  return wrapped(y, call.element());
}

// Each round doubles the span that an element covers. One shift for the whole axis would let an
// early prefix underflow.
Tensor running_log_sum_exp(Of call, In x) {
  constexpr int64_t kLongestFreeAxis = 1 << 16;
  const int64_t axis = existing_axis(x, call.integer("axis", 0));
  const Dim size = x.dim(axis);
  const int64_t longest = size.is_int() ? size.value() : kLongestFreeAxis;
  if (!ensure_at_most(size, longest))
    fail(ErrorKind::kCapture, "axis {} of X {} is free and too long", axis, x.shape());
  if (numel(x.shape()) == 0) return x;
  const Tensor places = iota(size);
  Tensor y = widened(x);
  for (int64_t span = 1; span < longest; span *= 2) {
    const Tensor earlier = gather(y, {maximum(places - span, 0)}, axis);
    y = where(lying_along(places < span, axis, x.rank()), y, logsumexp(stack({earlier, y}), {0}));
  }
  return as_dtype(y, x.dtype());
}

// With "sorted" false any order will do, so the sorted one does.
void largest(Call& call) {
  const Element element = call.element();
  const Dim k = call.version() < 10 ? Dim(call.integer("k")) : size_in(call.input(1));
  const auto [values, places] =
      topk(ordered(call.input(), element), k, call.integer("axis", -1), call.flag("largest", true));
  call.set(ordered(values, element), 0, element);
  call.set(places, 1);
}

void distinct(Call& call) {
  const Element element = call.element();
  const Tensor x = ordered(call.input(), element);
  const auto results = distinct_slices(call.has("axis") ? x : flatten(x), call.integer("axis", 0),
                                       call.flag("sorted", true));
  call.set(ordered(results[0], element), 0, element);
  for (int i = 1; i < 4; ++i) call.set(results[i], i);
}

void register_reductions(OperatorTable& table) {
  const auto add = [&](std::string_view types, Tensor (*function)(Of, In)) {
    add_function(table, types, function, Carried::kHandles);
  };
  add("ReduceSum",
      [](Of call, In x) { return wrapped(Reduction(call, x)(sum, x), call.element()); });
  add("ReduceProd",
      [](Of call, In x) { return wrapped(Reduction(call, x)(prod, x), call.element()); });
  add("ReduceSumSquare", [](Of call, In x) {
    return wrapped(Reduction(call, x)(sum, square(widened(x))), call.element());
  });
  add("ReduceMean", average);
  add("ReduceMax|ReduceMin", extreme);
  add("ReduceL1", sum_of_magnitudes);
  add("ReduceL2", on_floats<length>);
  add("ReduceLogSum", on_floats<log_of_sum>);
  add("ReduceLogSumExp", on_floats<log_sum_exp>);
  add("CumSum|CumProd", running);
  add_function(table, "LogCumSumExp", running_log_sum_exp);
  table.add({"ArgMax|ArgMin", find_extreme, Carried::kHandles});
  table.add({"TopK", largest, Carried::kHandles});
  table.add({"Unique", distinct, Carried::kHandles});
}

const OperatorFamily family(register_reductions);

}  // namespace
}  // namespace sculler::formats::onnx
