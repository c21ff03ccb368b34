// PIR's JSON to a Program.
#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "formats/files.h"
#include "formats/json.h"
#include "formats/paddle/dialects.h"
#include "formats/paddle/pir_schema.h"

namespace sculler::formats::paddle {
namespace pir {
namespace {

using json::Value;
using Type = Attribute::Type;

std::string_view tag_of(Value tagged) { return tagged["#"].text(); }

// Calls `take` with each item of an array that may be absent.
template <class Take>
void each(Value object, std::string_view key, const Take& take) {
  if (const std::optional<Value> array = object.find(key)) {
    for (const Value item : *array) take(item);
  }
}

std::string operation_type(std::string_view tag) {
  const size_t dot = tag.find('.');
  if (dot == std::string_view::npos || dot + 1 == tag.size() || tag.rfind('.') != dot) {
    fail(ErrorKind::kFormat, "'{}' is not a dialect and an operator", checked_name(tag));
  }
  std::string_view dialect = tag.substr(0, dot);
  if (dot == 1 && tag[0] >= '0' && tag[0] < '0' + std::ssize(kDialects)) {
    dialect = kDialects[tag[0] - '0'];
  }
  const std::string_view name = tag.substr(dot + 1);
  return checked_name(dialect == "pd_op" ? std::string(name) : format("{}.{}", dialect, name));
}

Variable read_type(Value type) {
  Variable variable;
  const std::string_view tag = tag_of(type);
  if (tag == kTensorListTag) {
    variable.kind = Variable::Kind::kTensorList;
    for (const Value element : type["D"]) {
      if (tag_of(element) == kTensorListTag) fail(ErrorKind::kFormat, "a list holds a list");
      variable.elements.push_back(read_type(element));
    }
    return variable;
  }
  if (tag != kTensorTag && tag != kTensorArrayTag) {
    variable.kind = Variable::Kind::kOther;
    variable.verbatim_type = type.dump();
    return variable;
  }
  if (tag == kTensorArrayTag) variable.kind = Variable::Kind::kTensorArray;
  const Value parts = type["D"];
  const auto* element = std::ranges::find(kElementTags, tag_of(parts.at(0)));
  if (element != kElementTags.end()) {
    variable.dtype = static_cast<DType>(element - kElementTags.begin());
  }
  variable.shape.emplace();
  for (const Value size : parts.at(1)) append_declared_size(*variable.shape, size.integer());
  if (tag == kTensorTag) {
    for ([[maybe_unused]] const Value level : parts.at(3)) ++variable.lod_level;
  }
  if (!variable.dtype || variable.lod_level > 0 || parts.at(2).text() != "NCHW") {
    variable.verbatim_type = type.dump();
  }
  return variable;
}

double read_real(Value tagged) {
  const std::optional<Value> word = tagged.find("VD");
  if (!word) return tagged["D"].real();
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (word->text() == "INF") return kInfinity;
  if (word->text() == "-INF") return -kInfinity;
  if (word->text() != "NaN") fail(ErrorKind::kFormat, "{} is not a number", word->dump());
  return std::numeric_limits<double>::quiet_NaN();
}

Scalar read_number(Value number) {
  if (number.kind() == json::Kind::kBool) return number.integer() != 0;
  if (number.kind() == json::Kind::kInteger) return number.integer();
  if (number.kind() == json::Kind::kArray) return {number.at(0).real(), number.at(1).real()};
  return number.real();
}

// Appends a value whose tag is one of the rarer. They are written back verbatim.
void append_rare_value(Value tagged, Attribute& attribute) {
  const std::string_view tag = tag_of(tagged);
  if (tag == "0.a_index") {
    attribute.type = Type::kInt64;
    attribute.numbers.emplace_back(tagged["D"].integer());
  } else if (tag == "0.a_c64" || tag == "0.a_c128") {
    attribute.type = Type::kScalar;
    attribute.numbers.push_back(read_number(tagged["D"]));
  } else if (tag == "0.a_tensorname" || tag == "1.a_layout") {
    attribute.type = Type::kString;
    attribute.strings.emplace_back(tagged["D"].text());
  }
}

// Appends one value. Returns whether its tag follows from the attribute's type.
bool append_value(Value tagged, Attribute& attribute) {
  const auto* known = std::ranges::find(kAttributeTags, tag_of(tagged));
  if (known == kAttributeTags.end()) {
    append_rare_value(tagged, attribute);
    return false;
  }
  attribute.type = static_cast<Type>(known - kAttributeTags.begin());
  std::vector<Scalar>& numbers = attribute.numbers;
  switch (attribute.type) {
    case Type::kBool:
      numbers.emplace_back(tagged["D"].integer() != 0);
      break;
    case Type::kInt32:
    case Type::kInt64:
      numbers.emplace_back(tagged["D"].integer());
      break;
    case Type::kFloat32:
      numbers.emplace_back(double{static_cast<float>(read_real(tagged))});
      break;
    case Type::kFloat64:
      numbers.emplace_back(read_real(tagged));
      break;
    case Type::kScalar:
      numbers.push_back(read_number(tagged["D"].at(1)));
      return false;
    case Type::kString:
    case Type::kDType:
      attribute.strings.emplace_back(tagged["D"].text());
      break;
    case Type::kIntArray:
      attribute.is_list = true;
      for (const Value item : tagged["D"]) numbers.emplace_back(item.integer());
      break;
    case Type::kPlace:
      for (const int part : {0, 1}) numbers.emplace_back(tagged["D"].at(part).integer());
      return tagged["D"].at(2).text().empty();
  }
  return true;
}

Attribute read_attribute(Value entry) {
  Attribute attribute{.name = checked_name(entry["N"].text())};
  const Value tagged = entry["AT"];
  bool is_expressed = true;
  if (tag_of(tagged) == kArrayTag) {
    attribute.is_list = true;
    const Value items = tagged["D"];
    std::optional<Type> earlier;
    for (const Value item : items) {
      is_expressed &= append_value(item, attribute);
      is_expressed &= earlier.value_or(attribute.type) == attribute.type &&
                      attribute.type != Type::kIntArray && attribute.type != Type::kPlace;
      earlier = attribute.type;
    }
  } else {
    is_expressed = append_value(tagged, attribute);
    // So that an attribute that is no list always has a value.
    attribute.is_list |= attribute.numbers.empty() && attribute.strings.empty();
  }
  if (!is_expressed) attribute.verbatim = tagged.dump();
  return attribute;
}

// One flag per result, or none.
std::vector<Scalar> result_flags(Value operation, std::string_view name) {
  std::vector<Scalar> flags;
  each(operation, "OA", [&](Value entry) {
    if (entry["N"].text() == name) flags = read_attribute(entry).numbers;
  });
  return flags;
}

bool is_set(const std::vector<Scalar>& flags, size_t result) {
  return result < flags.size() && flags[result].real() != 0;
}

std::string name_attribute(const Operation& operation) {
  const Attribute* name = operation.find_attribute("name");
  if (name == nullptr || name->strings.size() != 1) fail(ErrorKind::kFormat, "it has no name");
  return checked_name(name->strings[0]);
}

class ProgramReader {
 public:
  Program read(Value root) && {
    const std::optional<Value> header = root.find("base_code");
    const std::optional<Value> magic = header ? header->find("magic") : std::nullopt;
    if (!magic || magic->text() != "pir") {
      fail(ErrorKind::kFormat, "it is JSON, but not a Paddle program: it lacks the mark \"pir\"");
    }
    program_.dialect = Dialect::kPir;
    program_.version = (*header)["version"].integer();
    if (program_.version < 0 || program_.version > kNewestVersion) {
      fail(ErrorKind::kFormat, "it is PIR version {}, and Sculler reads up to version {}",
           program_.version, kNewestVersion);
    }
    read_region(only_item(root["program"]["regions"], "a program", "region"), -1, 0);
    program_.inputs = in_order(inputs_);
    program_.outputs = in_order(outputs_);
    return std::move(program_);
  }

 private:
  using Columns = std::multimap<int64_t, Port>;

  static Value only_item(Value array, std::string_view owner, std::string_view item) {
    if (array.begin() == array.end() || array.begin().end() != array.end()) {
      fail(ErrorKind::kFormat, "{} must have exactly one {}", owner, item);
    }
    return array.begin();
  }

  static std::vector<Port> in_order(Columns& columns) {
    std::vector<Port> ports;
    for (auto& [column, port] : columns) ports.push_back(std::move(port));
    return ports;
  }

  VariableId add(Variable variable) {
    program_.variables.push_back(std::move(variable));
    return static_cast<VariableId>(program_.variables.size()) - 1;
  }

  VariableId add(Value type, int64_t number, int block) {
    Variable variable = read_type(type);
    variable.name = format("%{}", number);
    variable.block = block;
    return add(std::move(variable));
  }

  void define(int64_t number, VariableId id) {
    if (number == 0) return;
    if (!visible_.emplace(number, id).second) {
      fail(ErrorKind::kFormat, "value {} is defined twice", number);
    }
    defined_.push_back(number);
  }

  VariableId resolve(int64_t number) const {
    if (number == 0) return kNoVariable;
    const auto found = visible_.find(number);
    if (found == visible_.end()) {
      fail(ErrorKind::kFormat, "value {} is used where it is not defined", number);
    }
    return found->second;
  }

  int read_region(Value region, int parent, int depth) {
    check_block_depth(depth);
    const int index = static_cast<int>(program_.blocks.size());
    program_.blocks.push_back({.parent = parent});
    if (const Value blocks = region["blocks"]; depth > 0 && blocks.begin() == blocks.end()) {
      return index;  // an `if` without an else
    }
    const Value block = only_item(region["blocks"], "a region", "block");
    const size_t outer_values = defined_.size();
    each(block, "args", [&](Value argument) {
      if (depth == 0) fail(ErrorKind::kFormat, "the outermost block has arguments");
      const int64_t number = argument["#"].integer();
      program_.blocks[index].arguments.push_back(add(argument["TT"], number, index));
      define(number, program_.blocks[index].arguments.back());
    });
    const Value operations = block["ops"];
    for (const Value operation : operations) {
      const std::string_view tag = tag_of(operation);
      naming(tag, [&] {
        if (tag == "p") return read_parameter(operation, index);
        read_operation(operation, index, depth, operation.end() == operations.end());
      });
    }
    for (; defined_.size() > outer_values; defined_.pop_back()) visible_.erase(defined_.back());
    return index;
  }

  // There is one weight of a name, however many operations stand for it.
  VariableId add_weight(Variable weight, std::string name) {
    if (weight.kind != Variable::Kind::kTensor) {
      fail(ErrorKind::kFormat, "the weight '{}' is not a dense tensor", name);
    }
    weight.name = std::move(name);
    weight.is_persistable = true;
    const auto [entry, is_new] = weights_.emplace(weight.name, kNoVariable);
    if (is_new) entry->second = add(std::move(weight));
    return entry->second;
  }

  void read_parameter(Value operation, int block) {
    const Value result = operation["O"];
    const std::string name = checked_name(operation["A"].at(3).text());
    const std::optional<Value> flags = operation.find("OA");
    const auto has_flag = [&](int place) {
      return flags && flags->begin() != flags->end() && flags->at(place).integer() != 0;
    };
    if (name.ends_with("__non_persistable") && !has_flag(0)) return read_scratch(result, block);
    Variable weight = read_type(result["TT"]);
    weight.is_parameter = operation["A"].at(1).integer() != 0;
    weight.stop_gradient = has_flag(1);
    define(result["%"].integer(), add_weight(std::move(weight), name));
  }

  // jit.save lists a recurrent layer's dropout state as a parameter, but stores no values for it.
  // It becomes a tensor of zeros, which either dialect can express.
  void read_scratch(Value result, int block) {
    using Type = Attribute::Type;
    const int64_t number = result["%"].integer();
    const VariableId id = add(result["TT"], number, block);
    define(number, id);
    const Variable& scratch = program_.variables[id];
    if (scratch.kind != Variable::Kind::kTensor || !scratch.dtype || !scratch.shape) {
      fail(ErrorKind::kFormat, "a parameter that is not stored must be a dense tensor");
    }
    program_.blocks[block].operations.push_back(
        {.type = "full",
         .outputs = {{.variables = {id}}},
         .attributes = {
             {"shape", Type::kIntArray, true, {scratch.shape->begin(), scratch.shape->end()}},
             {.name = "value", .type = Type::kFloat64, .numbers = {0.0}},
             {.name = "dtype", .type = Type::kDType, .strings = {to_string(*scratch.dtype)}},
             {.name = "place", .type = Type::kPlace}}});
  }

  void read_operation(Value source, int block, int depth, bool is_last) {
    Operation operation{.type = operation_type(tag_of(source))};
    each(source, "I", [&](Value operand) {
      operation.inputs.push_back({.variables = {resolve(operand["%"].integer())}});
    });
    each(source, "A", [&](Value entry) {
      if (entry["N"].text() != "op_callstack")
        operation.attributes.push_back(read_attribute(entry));
    });
    const std::string& type = operation.type;
    if (type == "cf.yield") {
      if (depth == 0 || !is_last) fail(ErrorKind::kFormat, "it does not end an inner block");
      return read_yield(operation, block);
    }
    if (type == "data" || type == "feed" || type == "fetch") {
      if (depth > 0) fail(ErrorKind::kFormat, "it is not in the outermost block");
      return type == "fetch" ? read_fetch(source, operation) : read_input(source, operation);
    }
    each(source, "regions",
         [&](Value region) { operation.blocks.push_back(read_region(region, block, depth + 1)); });
    const std::vector<Scalar> stop_gradient = result_flags(source, "stop_gradient");
    each(source, "O", [&](Value result) {
      const int64_t number = result["%"].integer();
      VariableId id = kNoVariable;
      if (number != 0 && tag_of(result["TT"]) != kAbsentTag) {
        id = add(result["TT"], number, block);
        program_.variables[id].stop_gradient = is_set(stop_gradient, operation.outputs.size());
      }
      define(number, id);
      operation.outputs.push_back({.variables = {id}});
    });
    program_.blocks[block].operations.push_back(std::move(operation));
  }

  void read_yield(const Operation& operation, int block) {
    for (const Slot& operand : operation.inputs) {
      VariableId id = operand.variables[0];
      // What a branch leaves undefined is a variable that nothing sets.
      if (id == kNoVariable) id = add({.name = "%0", .kind = Variable::Kind::kOther});
      program_.blocks[block].results.push_back(id);
    }
  }

  static void add_port(const Operation& operation, Port port, Columns& columns) {
    const Attribute* column = operation.find_attribute("col");
    const bool has_column = column != nullptr && column->numbers.size() == 1 &&
                            column->numbers[0].dtype() == DType::kInt64;
    columns.emplace(has_column ? column->numbers[0].to_int() : std::ssize(columns),
                    std::move(port));
  }

  void read_input(Value source, const Operation& operation) {
    const Value result = only_item(source["O"], "an input", "result");
    Variable input = read_type(result["TT"]);
    input.name = name_attribute(operation);
    input.stop_gradient = is_set(result_flags(source, "stop_gradient"), 0);
    if (is_set(result_flags(source, "persistable"), 0)) {
      return define(result["%"].integer(), add_weight(input, input.name));
    }
    const VariableId id = add(input);
    define(result["%"].integer(), id);
    add_port(operation, {input.name, id}, inputs_);
  }

  void read_fetch(Value source, const Operation& operation) {
    if (operation.inputs.size() != 1 || operation.inputs[0].variables[0] == kNoVariable) {
      fail(ErrorKind::kFormat, "it needs one operand");
    }
    const VariableId id = operation.inputs[0].variables[0];
    each(source, "O", [&](Value result) { define(result["%"].integer(), id); });
    add_port(operation, {name_attribute(operation), id}, outputs_);
  }

  Program program_;
  std::unordered_map<int64_t, VariableId> visible_;
  std::vector<int64_t> defined_;  // the keys of `visible_`, oldest first
  std::unordered_map<std::string, VariableId> weights_;
  Columns inputs_;
  Columns outputs_;
};

}  // namespace
}  // namespace pir

Program read_pir(std::string_view text) {
  const json::Document document(text);
  return pir::ProgramReader().read(document.root());
}

}  // namespace sculler::formats::paddle
