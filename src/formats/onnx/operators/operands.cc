#include "formats/onnx/operators/operands.h"

#include <algorithm>

#include "formats/onnx/operators/carried.h"
#include "ops/tracer.h"
#include "sculler/access.h"

namespace sculler::formats::onnx::operands {
namespace {

bool are_at_least(const std::optional<Dims>& sizes, Dim least) {
  return sizes && std::ranges::all_of(*sizes, [&](Dim size) { return known_at_most(least, size); });
}

// Halving the dividend clears its sign, and leaves the quotient at most 1 short.
Tensor unsigned_quotient(In a, In b) {
  const auto in_order = [](In x) { return ordered(x, Element::kUInt64); };
  const Tensor estimate = where(b < 0, 0, floor_divide(unsigned_half(a), b) * 2);
  return estimate + cast(in_order(a - estimate * b) >= in_order(b), a.dtype());
}

}  // namespace

void add_function(OperatorTable& table, std::string_view types, Tensor (*function)(Of, In),
                  Carried carried, std::vector<int> settings) {
  const auto run = [function](Call& call) {
    const Tensor x = call.input();
    const Tensor y = function(call, x);
    call.set(y, 0, y.dtype() == x.dtype() ? call.element() : element_of(y.dtype()));
  };
  table.add({types, run, carried, std::move(settings)});
}

void require_one_type(Of call, int first, int last) {
  for (int i = first + 1; i < last; ++i) {
    if (!call.has_input(i) || call.element(i) == call.element(first)) continue;
    fail(ErrorKind::kDType, "input {} is {} but input {} is {}; cast them to one type", first,
         call.element(first), i, call.element(i));
  }
}

int choice_of(Of call, Call::Name name, std::initializer_list<std::string_view> choices) {
  const std::string text = call.text(name, *choices.begin());
  const auto* found = std::ranges::find(choices, text);
  require(found != choices.end(), "{} must be one of {}, not '{}'", name, choices, text);
  return static_cast<int>(found - choices.begin());
}

Ints named_axes(const std::optional<Ints>& axes, In x) {
  if (!axes) return normalize_axes({}, x.rank());
  Ints places;
  for (const int64_t axis : *axes) {
    const int64_t place = existing_axis(x, axis);
    require(!places.contains(place), "the axes {} name axis {} twice", *axes, place);
    places.push_back(place);
  }
  return places;
}

std::optional<Dims> sizes_if_known(Of call, int index) {
  if (call.is_known(index)) return to_dims(call.integers_in(index));
  return known_sizes(call.input(index));
}

Tensor on_host(Of call, int index) {
  const Tensor x = call.input(index);
  Tracer* tracer = current_tracer();
  return tracer != nullptr ? tracer->read(x) : readable(x);
}

Tensor widened(In x) { return kHalf.contains(x.dtype()) ? cast(x, DType::kFloat32) : x; }

Tensor truncated_quotient(In a, In b, Element element) {
  if (element == Element::kUInt64) return unsigned_quotient(a, b);
  if (is_unsigned(element)) return floor_divide(a, b);
  // Sizes keep to the ops that a capture follows.
  const std::optional<Dims> sizes = known_sizes(a);
  if (sizes && are_at_least(known_sizes(b), 0)) {
    if (are_at_least(sizes, 0)) return floor_divide(a, b);
    return floor_divide(maximum(a, 0), b) - floor_divide(maximum(-a, 0), b);
  }
  const Tensor is_low = not_equal(remainder(a, b), 0) & not_equal(a < 0, b < 0);
  return floor_divide(a, b) + cast(is_low, a.dtype());
}

}  // namespace sculler::formats::onnx::operands
