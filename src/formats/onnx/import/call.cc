#include "formats/onnx/import/call.h"

#include "formats/onnx/import/frame.h"
#include "ops/rules.h"
#include "ops/tracer.h"

namespace sculler::formats::onnx {
namespace {

using Name = Call::Name;

const Held& tensor_value(const Call& call, int index) {
  const Held& held = call.value(index);
  require(held.tensors.size() == 1 && !held.is_sequence, "input {} must be a tensor, not {}", index,
          held.is_sequence ? "a sequence" : "an empty optional");
  return held;
}

Numbers numbers_in(const Call& call, int index) {
  const Held& held = tensor_value(call, index);
  Numbers numbers;
  append_elements(held, held.tensors[0], numbers);
  return numbers;
}

Tensor integer_input(const Call& call, int index) {
  const Tensor x = call.input(index);
  return kInteger.contains(x.dtype()) ? x : cast(x, DType::kInt64);
}

// The values of an attribute whose type is `one` or `many`.
template <class List>
const List& list_in(const Attribute& attribute, Name name, List Attribute::* member,
                    Attribute::Type many, std::string_view what) {
  const List& list = attribute.*member;
  require(!list.empty() || attribute.type == many, "the attribute {} must hold {}", name, what);
  return list;
}

template <class List>
auto only_one(List list, Name name) {
  require(list.size() == 1, "the attribute {} must be one value, not {}", name, list.size());
  return std::move(list[0]);
}

}  // namespace

const std::string& Call::type() const { return invocation_.step.node->type; }

int Call::version() const { return static_cast<int>(invocation_.step.version); }

bool Call::is_training() const { return invocation_.frame.settings.is_training; }

int Call::input_count() const { return static_cast<int>(invocation_.step.inputs.size()); }

bool Call::has_input(int index) const {
  return index >= 0 && index < input_count() && invocation_.step.inputs[index] != kNoCell;
}

const Held& Call::value(int index) const {
  require(has_input(index), "input {} is missing", index);
  return invocation_.frame.state[invocation_.step.inputs[index]];
}

Tensor Call::input(int index) const {
  const Held& held = tensor_value(*this, index);
  return usable(held, held.tensors[0]);
}

Tensor Call::optional_input(int index) const { return has_input(index) ? input(index) : Tensor(); }

TensorList Call::inputs(int first) const {
  TensorList tensors;
  for (int i = first; i < input_count(); ++i) tensors.push_back(input(i));
  return tensors;
}

Element Call::element(int index) const { return element_in(tensor_value(*this, index)); }

bool Call::is_known(int index) const { return is_at_hand(value(index)); }

Ints Call::integers_in(int index) const {
  Ints values;
  for (const Scalar& number : numbers_in(*this, index)) values.push_back(whole(number));
  return values;
}

Floats Call::reals_in(int index) const {
  Floats values;
  for (const Scalar& number : numbers_in(*this, index)) values.push_back(number.real());
  return values;
}

Scalar Call::scalar_in(int index) const {
  const Numbers numbers = numbers_in(*this, index);
  require(numbers.size() == 1, "input {} must be one number, not {}", index, numbers.size());
  return numbers[0];
}

Dims Call::sizes_in(int index) const {
  if (is_known(index)) return to_dims(integers_in(index));
  return current_tracer()->sizes_in(integer_input(*this, index));
}

Dims Call::positions_in(int index, const Dims& lengths) const {
  if (is_known(index)) return to_dims(integers_in(index));
  return traced_positions(integer_input(*this, index), lengths, 0);
}

Operand Call::number_in(int index) const {
  if (is_known(index) && tensor_value(*this, index).tensors[0].stop_gradient())
    return scalar_in(index);
  return as_number(input(index));
}

const Attribute* Call::attribute(Name name) const {
  const Setting* found = invocation_.step.find(name);
  return found != nullptr ? found->value : nullptr;
}

bool Call::has(Name name) const { return attribute(name) != nullptr; }

bool Call::flag(Name name, std::optional<bool> fallback) const {
  return has(name) ? integer(name) != 0 : or_fallback(fallback, name);
}

int64_t Call::integer(Name name, std::optional<int64_t> fallback) const {
  return has(name) ? only_one(integers(name), name) : or_fallback(fallback, name);
}

double Call::real(Name name, std::optional<double> fallback) const {
  return has(name) ? only_one(reals(name), name) : or_fallback(fallback, name);
}

Ints Call::integers(Name name, std::optional<Ints> fallback) const {
  if (!has(name)) return or_fallback(std::move(fallback), name);
  return list_in(*attribute(name), name, &Attribute::ints, Attribute::Type::kInts, "integers");
}

Floats Call::reals(Name name, std::optional<Floats> fallback) const {
  if (!has(name)) return or_fallback(std::move(fallback), name);
  return list_in(*attribute(name), name, &Attribute::floats, Attribute::Type::kFloats, "floats");
}

std::string Call::text(Name name, std::optional<std::string_view> fallback) const {
  return has(name) ? only_one(texts(name), name) : std::string(or_fallback(fallback, name));
}

std::vector<std::string> Call::texts(Name name) const {
  if (!has(name)) return {};
  return list_in(*attribute(name), name, &Attribute::strings, Attribute::Type::kStrings, "text");
}

Element Call::element_named(Name name, std::optional<Element> fallback) const {
  if (!has(name)) return or_fallback(fallback, name);
  const int64_t code = integer(name);
  require(code >= 0 && code <= UINT8_MAX, "the attribute {} is {}, which is no type", name, code);
  return static_cast<Element>(code);
}

std::optional<Ints> Call::integers_or_input(Name name, int index) const {
  if (has_input(index)) return integers_in(index);
  return has(name) ? std::optional(integers(name)) : std::nullopt;
}

int Call::output_count() const { return static_cast<int>(invocation_.step.outputs.size()); }

bool Call::wants(int index) const {
  return index >= 0 && index < output_count() && invocation_.step.outputs[index] != kNoCell;
}

void Call::set(const Tensor& value, int index) {
  if (value.defined() && wants(index)) set_value(Held::of(storable(value)), index);
}

void Call::set(const Tensor& value, int index, Element element) {
  if (!value.defined() || !wants(index)) return;
  Held held = Held::of(storable(value));
  held.element = carried_code(element);
  set_value(std::move(held), index);
}

void Call::set_all(const TensorList& values) {
  for (int i = 0; i < values.size(); ++i) set(values[i], i);
}

void Call::set_value(Held value, int index) {
  if (!wants(index)) return;
  value.is_set = true;
  value.is_constant |= invocation_.computes_constants;
  invocation_.frame.write(invocation_.step.outputs[index], std::move(value));
}

}  // namespace sculler::formats::onnx
