#include "formats/paddle/export/draft.h"

#include <algorithm>
#include <climits>

#include "formats/paddle/export/writer.h"
#include "ops/rules.h"

namespace sculler::formats::paddle {
namespace {

using Type = Attribute::Type;

template <class List>
Attribute list_of(const List& values, Type type) {
  return {.type = type, .is_list = true, .numbers = {values.begin(), values.end()}};
}

void check_width(std::string_view name, int64_t value, Type width) {
  require(width != Type::kInt32 || (value >= INT32_MIN && value <= INT32_MAX),
          "Paddle's {} has 32 bits, too few for {}", name, value);
}

}  // namespace

Draft::Draft(Writer& writer, Name type) : writer_(writer) { operation_.type = own(type); }

Draft::Name Draft::own(Name name) const {
  const size_t bar = name.find('|');
  if (bar == Name::npos) return name;
  return writer_.is_pir() ? name.substr(bar + 1) : name.substr(0, bar);
}

Draft& Draft::input(Name slot, const Tensor& x) {
  const VariableId id = x.defined() ? writer_.variable_of(x) : kNoVariable;
  if (writer_.is_pir()) {
    operation_.inputs.push_back({{}, {id}});
  } else if (x.defined()) {
    operation_.inputs.push_back({std::string(slot), {id}});
  }
  return *this;
}

Draft& Draft::inputs(Name slot, const TensorList& list) {
  if (!writer_.is_pir()) {
    Slot all = {std::string(slot), {}};
    for (const Tensor& x : list) all.variables.push_back(writer_.variable_of(x));
    operation_.inputs.push_back(std::move(all));
    return *this;
  }
  Draft combine(writer_, "builtin.combine");
  Specs specs;
  for (const Tensor& x : list) {
    combine.input({}, x);
    specs.push_back(Spec::of(x));
  }
  const Slot combined = {{}, {writer_.declare_list(specs)}};
  combine.operation_.outputs = {combined};
  combine.finish();
  operation_.inputs.push_back(combined);
  return *this;
}

Draft& Draft::add(Name name, Attribute attribute) {
  attribute.name = own(name);
  if (!attribute.name.empty()) operation_.attributes.push_back(std::move(attribute));
  return *this;
}

Draft& Draft::flag(Name name, bool value) {
  return add(name, {.type = Type::kBool, .numbers = {value}});
}

Draft& Draft::integer(Name name, int64_t value, Type width) {
  check_width(own(name), value, width);
  return add(name, {.type = width, .numbers = {value}});
}

Draft& Draft::integers(Name name, const Ints& values, Type width) {
  for (const int64_t value : values) check_width(own(name), value, width);
  return add(name, list_of(values, width));
}

Draft& Draft::real(Name name, double value, Type width) {
  return add(name, {.type = width, .numbers = {value}});
}

Draft& Draft::reals(Name name, const Floats& values, Type width) {
  return add(name, list_of(values, width));
}

Draft& Draft::text(Name name, std::string_view value) {
  return add(name, {.type = Type::kString, .strings = {std::string(value)}});
}

Draft& Draft::dtype(Name name, DType value) {
  if (!writer_.is_pir()) return integer(name, code_of(value));
  return add(name, {.type = Type::kDType, .strings = {to_string(value)}});
}

Draft& Draft::place() { return add("|place", {.type = Type::kPlace, .numbers = {1, 0}}); }

Draft& Draft::sizes(Name name, const Dims& values, Name slot, Type width) {
  if (writer_.is_pir()) return input({}, writer_.sizes(values));
  if (all_ints(values)) return integers(name, to_ints(values), width);
  require(!slot.empty(), "ProgramDesc needs a fixed {}, not {}", name, values);
  return integers(name, {}, width).input(slot, cast(writer_.sizes(values), DType::kInt32));
}

Draft& Draft::scalar(Name name, const Scalar& value, DType dtype, Name slot) {
  if (writer_.is_pir()) return input({}, full({1}, value, dtype));
  if (value.is_symbolic()) {
    require(!slot.empty(), "ProgramDesc needs a fixed {}, not {}", name, value);
    return integer(name, 1).input(slot, full({1}, value, dtype));
  }
  if (kFloating.contains(dtype)) return real(name, value.real());
  return integer(name, value.to_int(), dtype == DType::kInt64 ? Type::kInt64 : Type::kInt32);
}

Tensor Draft::result(Name slot) { return result(slot, writer_.spec()); }

Tensor Draft::result(Name slot, const Spec& spec) { return results({{slot, spec}}).front(); }

TensorList Draft::results(std::initializer_list<Output> outputs) {
  TensorList tensors;
  for (const auto& [slot, spec] : outputs) tensors.push_back(output(slot, spec));
  finish();
  return tensors;
}

Tensor Draft::output(Name slot, const Spec& spec) {
  const VariableId id = writer_.declare(spec);
  operation_.outputs.push_back({std::string(writer_.is_pir() ? Name() : slot), {id}});
  return writer_.tensor_for(id, spec);
}

TensorList Draft::output_list(Name slot, const Specs& specs) {
  Draft split(writer_, "builtin.split");
  Slot all = {std::string(slot), {}};
  TensorList tensors;
  for (const Spec& spec : specs) {
    tensors.push_back(split.output({}, spec));
    all.variables.push_back(writer_.variable_of(tensors.back()));
  }
  if (writer_.is_pir()) {
    all = {{}, {writer_.declare_list(specs)}};
    split.operation_.inputs = {all};
    splits_.push_back(std::move(split.operation_));
  }
  operation_.outputs.push_back(std::move(all));
  return tensors;
}

void Draft::finish() {
  writer_.append(std::move(operation_));
  for (Operation& split : splits_) writer_.append(std::move(split));
}

}  // namespace sculler::formats::paddle
