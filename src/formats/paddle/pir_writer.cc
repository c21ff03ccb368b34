// A Program to PIR's JSON, with sorted keys and no spaces, as Paddle writes it.
#include <algorithm>
#include <cmath>

#include "formats/json.h"
#include "formats/paddle/dialects.h"
#include "formats/paddle/pir_schema.h"

namespace sculler::formats::paddle {
namespace pir {
namespace {

using json::quote;
using Type = Attribute::Type;

class Array {
 public:
  Array() = default;
  template <class Items, class Write>
  Array(const Items& items, const Write& write) {
    for (const auto& item : items) add(write(item));
  }

  void add(std::string_view item) { items_.append(items_.empty() ? "" : ",").append(item); }
  friend std::string to_string(const Array& array) { return "[" + array.items_ + "]"; }

 private:
  std::string items_;
};

template <class Payload>
std::string tagged(std::string_view tag, const Payload& payload) {
  return format(R"({"#":"{}","D":{}})", tag, payload);
}

std::string bare(std::string_view tag) { return format(R"({"#":"{}"})", tag); }

std::string_view tag_of(Type type) { return kAttributeTags.at(static_cast<size_t>(type)); }

std::string operation_tag(const std::string& type) {
  const size_t dot = type.find('.');
  if (dot == std::string::npos) return "1." + type;
  const auto* dialect = std::ranges::find(kDialects, std::string_view(type).substr(0, dot));
  if (dialect == kDialects.end()) return type;
  return format("{}{}", dialect - kDialects.begin(), type.substr(dot));
}

std::string write_type(const Variable& variable) {
  if (!variable.verbatim_type.empty()) return variable.verbatim_type;
  if (variable.kind == Variable::Kind::kOther) return bare(kAbsentTag);
  if (variable.kind == Variable::Kind::kTensorList) {
    return tagged(kTensorListTag, Array(variable.elements, write_type));
  }
  require(variable.dtype.has_value(), "PIR needs the dtype of '{}'", variable.name);
  const std::string element = bare(kElementTags.at(static_cast<size_t>(*variable.dtype)));
  const Array shape(variable.shape.value_or(Ints()), text_of<int64_t>);
  if (variable.kind == Variable::Kind::kTensorArray) {
    return tagged(kTensorArrayTag, format(R"([{},{},"NCHW"])", element, shape));
  }
  return tagged(kTensorTag, format(R"([{},{},"NCHW",[],0])", element, shape));
}

std::string write_number(Type type, const Scalar& number) {
  if (type == Type::kScalar) {  // Paddle stores one as the attribute of its own type
    if (number.dtype() == DType::kComplex128) {
      return tagged("0.a_c128",
                    format("[{},{}]", json::literal(number.real()), json::literal(number.imag())));
    }
    type = number.dtype() == DType::kInt64 ? Type::kInt64 : Type::kFloat64;
    if (number.dtype() == DType::kBool) type = Type::kBool;
  }
  if (type == Type::kBool) return tagged(tag_of(type), number.real() != 0 ? "true" : "false");
  if (type == Type::kInt32 || type == Type::kInt64) return tagged(tag_of(type), number.to_int());
  const double real = type == Type::kFloat32 ? static_cast<float>(number.real()) : number.real();
  if (std::isfinite(real)) return tagged(tag_of(type), json::literal(real));
  const char* infinity = real > 0 ? "INF" : "-INF";
  return format(R"({"#":"{}","VD":"{}"})", tag_of(type), std::isnan(real) ? "NaN" : infinity);
}

std::string write_value(const Attribute& attribute) {
  if (!attribute.verbatim.empty()) return attribute.verbatim;
  const Type type = attribute.type;
  const std::vector<Scalar>& numbers = attribute.numbers;
  if (type == Type::kIntArray) {
    return tagged(tag_of(type), Array(numbers, [](Scalar x) { return text_of(x.to_int()); }));
  }
  if (type == Type::kPlace) {
    const auto part = [&](size_t i) { return i < numbers.size() ? numbers[i].to_int() : 0; };
    return tagged(tag_of(type), format(R"([{},{},""])", part(0), part(1)));
  }
  std::vector<std::string> items;
  items.reserve(numbers.size() + attribute.strings.size());
  for (const Scalar& number : numbers) items.push_back(write_number(type, number));
  for (const std::string& text : attribute.strings) {
    items.push_back(tagged(tag_of(type), quote(text)));
  }
  if (attribute.is_list) return tagged(kArrayTag, Array(items, std::identity()));
  require(items.size() == 1, "the attribute '{}' needs one value", attribute.name);
  return items[0];
}

std::string write_attribute(const Attribute& attribute) {
  return format(R"({"AT":{},"N":{}})", write_value(attribute), quote(attribute.name));
}

Attribute flags(std::string name, std::vector<Scalar> values) {
  return {std::move(name), Type::kBool, true, std::move(values)};
}

Attribute name_attribute(const Port& port) {
  return {.name = "name", .type = Type::kString, .strings = {port.name}};
}

class ProgramWriter {
 public:
  explicit ProgramWriter(const Program& program)
      : program_(program), numbers_(program.variables.size()) {}

  std::string write() && {
    return format(
        R"({"base_code":{"magic":"pir","trainable":true,"version":{}},"program":{"regions":[{}]}})",
        std::max<int64_t>(program_.version, 1), write_region(0));
  }

 private:
  const Variable& variable(VariableId id) const { return program_.variables.at(id); }

  static VariableId only_variable(const Slot& slot) {
    require(slot.variables.size() <= 1, "a slot of PIR holds one variable");
    return slot.variables.empty() ? kNoVariable : slot.variables[0];
  }

  std::string write_operand(VariableId id) const {
    if (id == kNoVariable) return R"({"%":0})";
    require(numbers_.at(id) != 0 || variable(id).kind == Variable::Kind::kOther,
            "'{}' is used before it is defined", variable(id).name);
    return format(R"({"%":{}})", numbers_[id]);
  }

  std::string write_result(VariableId id, bool defines_it = true) {
    ++result_count_;
    if (id != kNoVariable && defines_it) numbers_.at(id) = result_count_;
    return format(R"({"%":{},"TT":{}})", result_count_,
                  id == kNoVariable ? bare(kAbsentTag) : write_type(variable(id)));
  }

  std::string write_region(int index) {
    const Block& block = program_.blocks.at(index);
    const int number = region_count_++;
    const Array arguments(block.arguments, [&](VariableId id) {
      numbers_.at(id) = -++argument_count_;
      return format(R"({"#":{},"TT":{}})", numbers_[id], write_type(variable(id)));
    });
    Array operations;
    if (index == 0) add_weights_and_inputs(operations);
    for (const Operation& operation : block.operations) operations.add(write_operation(operation));
    if (index == 0) {
      for (int column = 0; column < std::ssize(program_.outputs); ++column) {
        operations.add(write_fetch(column));
      }
    } else {
      Operation yield{.type = "cf.yield"};
      for (const VariableId id : block.results) yield.inputs.push_back({.variables = {id}});
      operations.add(write_operation(yield));
    }
    return format(R"({"#":"region_{}","blocks":[{"#":"block_{}","args":{},"ops":{}}]})", number,
                  number, arguments, operations);
  }

  void add_weights_and_inputs(Array& operations) {
    for (VariableId id = 0; id < std::ssize(program_.variables); ++id) {
      const Variable& weight = variable(id);
      if (!weight.is_persistable || weight.kind != Variable::Kind::kTensor) continue;
      operations.add(format(R"({"#":"p","A":[0,{},1,{}],"DA":[],"O":{},"OA":[1,{},{}],"QA":[]})",
                            int{weight.is_parameter}, quote(weight.name), write_result(id),
                            int{weight.stop_gradient}, int{!weight.stop_gradient}));
    }
    for (const Port& port : program_.inputs) {
      const Variable& input = variable(port.variable);
      const Ints shape = input.shape.value_or(Ints());
      const std::string dtype = input.dtype ? to_string(*input.dtype) : "Undefined(ALL_DTYPE)";
      operations.add(write_operation(
          {.type = "data",
           .outputs = {{.variables = {port.variable}}},
           .attributes = {name_attribute(port),
                          {"shape", Type::kIntArray, true, {shape.begin(), shape.end()}},
                          {.name = "dtype", .type = Type::kDType, .strings = {dtype}},
                          {.name = "place", .type = Type::kPlace}}}));
    }
  }

  std::string write_fetch(int column) {
    const Port& port = program_.outputs[column];
    const std::array attributes = {name_attribute(port),
                                   Attribute{.name = "col", .numbers = {column}}};
    const std::array result_attributes = {
        flags("persistable", {true}),
        flags("stop_gradient", {variable(port.variable).stop_gradient})};
    return format(R"({"#":"1.fetch","A":{},"I":[{}],"O":[{}],"OA":{}})",
                  Array(attributes, write_attribute), write_operand(port.variable),
                  write_result(port.variable, false), Array(result_attributes, write_attribute));
  }

  std::string write_operation(const Operation& operation) {
    const Array operands(operation.inputs,
                         [&](const Slot& slot) { return write_operand(only_variable(slot)); });
    Attribute stop_gradient = flags("stop_gradient", {});
    const Array results(operation.outputs, [&](const Slot& slot) {
      const VariableId id = only_variable(slot);
      stop_gradient.numbers.emplace_back(id == kNoVariable || variable(id).stop_gradient);
      return write_result(id);
    });
    std::string text =
        format(R"({"#":{},"A":{},"I":{},"O":{},"OA":[{}])", quote(operation_tag(operation.type)),
               Array(operation.attributes, write_attribute), operands, results,
               operation.outputs.empty() ? "" : write_attribute(stop_gradient));
    if (!operation.blocks.empty()) {
      text += format(R"(,"regions":{})",
                     Array(operation.blocks, [&](int block) { return write_region(block); }));
    }
    return text += '}';
  }

  const Program& program_;
  std::vector<int64_t> numbers_;  // by variable; 0 until it is defined
  int64_t result_count_ = 0;
  int64_t argument_count_ = 0;
  int region_count_ = 0;
};

}  // namespace
}  // namespace pir

std::string write_pir(const Program& program) { return pir::ProgramWriter(program).write(); }

}  // namespace sculler::formats::paddle
