// A Program to ProgramDesc, the protobuf message in .pdmodel and __model__.
#include <algorithm>
#include <set>

#include "formats/paddle/dialects.h"
#include "formats/paddle/program_desc_schema.h"

namespace sculler::formats::paddle {
namespace desc {

protobuf::Writer write_tensor_description(DType dtype, const Ints& shape) {
  protobuf::Writer message;
  message.integer(TensorField::kElementType, code_of(dtype));
  for (const int64_t size : shape) message.integer(TensorField::kSizes, size);
  return message;
}

namespace {

using protobuf::Writer;
using Holds = Encoding::Holds;
using Type = Attribute::Type;

Writer write_scalar(const Scalar& scalar) {
  Writer message;
  const auto of_type = [&](int field) -> Writer& {
    return message.integer(ScalarField::kType, field - 1);
  };
  switch (scalar.dtype()) {
    case DType::kBool:
      return of_type(ScalarField::kBool).integer(ScalarField::kBool, scalar.to_int());
    case DType::kInt64:
      return of_type(ScalarField::kInteger).integer(ScalarField::kInteger, scalar.to_int());
    case DType::kFloat64:
      return of_type(ScalarField::kReal).float64(ScalarField::kReal, scalar.real());
    default:
      return of_type(ScalarField::kComplex)
          .message(ScalarField::kComplex, Writer()
                                              .float64(ComplexField::kReal, scalar.real())
                                              .float64(ComplexField::kImaginary, scalar.imag()));
  }
}

Writer write_attribute(const Attribute& attribute, Holds holds = Holds::kValues) {
  const auto* encoding = std::ranges::find_if(kEncodings, [&](const Encoding& candidate) {
    return candidate.type == attribute.type && candidate.is_list == attribute.is_list &&
           candidate.holds == holds;
  });
  require(encoding != kEncodings.end(), "only PIR has the type of the attribute '{}'",
          attribute.name);
  Writer message;
  message.bytes(AttributeField::kName, attribute.name);
  message.integer(AttributeField::kType, encoding - kEncodings.begin());
  for (const std::string& text : attribute.strings) message.bytes(encoding->field, text);
  for (const Scalar& number : attribute.numbers) {
    if (attribute.type == Type::kFloat32) {
      message.float32(encoding->field, static_cast<float>(number.real()));
    } else if (attribute.type == Type::kFloat64) {
      message.float64(encoding->field, number.real());
    } else if (attribute.type == Type::kScalar) {
      message.message(encoding->field, write_scalar(number));
    } else {
      const int64_t value = number.to_int();
      require(attribute.type != Type::kInt32 || value == static_cast<int32_t>(value),
              "the attribute '{}' has 32 bits, too few for {}", attribute.name, value);
      message.integer(encoding->field, value);
    }
  }
  return message;
}

std::string write_type(const Variable& variable) {
  if (!variable.verbatim_type.empty()) return variable.verbatim_type;
  require(variable.kind != Variable::Kind::kTensorList,
          "only PIR has lists of tensors, such as '{}'", variable.name);
  Writer type;
  if (variable.kind == Variable::Kind::kOther) {
    return type.integer(TypeField::kKind, VariableKind::kStepScopes).encoded();
  }
  Writer dense;
  dense.message(DenseField::kTensor,
                write_tensor_description(variable.dtype.value_or(DType::kFloat32),
                                         variable.shape.value_or(Ints())));
  dense.integer(DenseField::kLodLevel, variable.lod_level);
  const bool is_array = variable.kind == Variable::Kind::kTensorArray;
  type.integer(TypeField::kKind, is_array ? VariableKind::kTensorArray : VariableKind::kTensor);
  return type.message(is_array ? TypeField::kTensorArray : TypeField::kTensor, dense).encoded();
}

Writer write_variable(const Variable& variable, bool is_input) {
  Writer message;
  message.bytes(VariableField::kName, variable.name);
  message.bytes(VariableField::kType, write_type(variable));
  message.integer(VariableField::kPersistable, variable.is_persistable);
  if (is_input) message.integer(VariableField::kCheckFeed, 1);
  message.integer(VariableField::kParameter, variable.is_parameter);
  return message.integer(VariableField::kStopGradient, variable.stop_gradient);
}

Writer write_slot(std::string_view name, const std::vector<std::string>& variables) {
  Writer message;
  message.bytes(SlotField::kName, name);
  for (const std::string& variable : variables) message.bytes(SlotField::kVariables, variable);
  return message;
}

class ProgramWriter {
 public:
  explicit ProgramWriter(const Program& program)
      : program_(program), blocks_(program.blocks.size()) {}

  std::string write() && {
    for (int index = 0; index < std::ssize(blocks_); ++index) {
      blocks_[index].integer(BlockField::kIndex, index);
      blocks_[index].integer(BlockField::kParent, program_.blocks[index].parent);
    }
    const std::string feed = declare_holder("feed", VariableKind::kFeed);
    const std::string fetch = declare_holder("fetch", VariableKind::kFetch);
    declare_variables();
    for (int column = 0; column < std::ssize(program_.inputs); ++column) {
      add_port("feed", feed, name_of(program_.inputs[column].variable), column);
    }
    for (int index = 0; index < std::ssize(blocks_); ++index) {
      for (const Operation& operation : program_.blocks[index].operations) {
        blocks_[index].message(BlockField::kOperations, write_operation(operation));
      }
    }
    for (int column = 0; column < std::ssize(program_.outputs); ++column) {
      add_port("fetch", name_of(program_.outputs[column].variable), fetch, column);
    }

    Writer message;
    for (const Writer& block : blocks_) message.message(ProgramField::kBlocks, block);
    message.message(ProgramField::kVersion, write_version(program_.version));
    Writer versions;
    for (const auto& [type, version] : program_.operator_versions) {
      Writer pair;
      pair.bytes(PairField::kOperator, type).message(PairField::kVersion, write_version(version));
      versions.message(VersionMapField::kPairs, pair);
    }
    if (!versions.encoded().empty()) message.message(ProgramField::kOperatorVersions, versions);
    return message.encoded();
  }

 private:
  static Writer write_version(int64_t number) {
    return Writer().integer(VersionField::kNumber, number);
  }

  const std::string& name_of(VariableId id) const { return program_.variables.at(id).name; }

  std::vector<std::string> names_in(const Slot& slot) const {
    std::vector<std::string> names;
    for (const VariableId id : slot.variables) {
      if (id != kNoVariable) names.push_back(name_of(id));
    }
    return names;
  }

  // Declares the variable through which values enter or leave, and returns its name.
  std::string declare_holder(std::string name, int kind) {
    while (std::ranges::count(program_.variables, name, &Variable::name) > 0) name += '_';
    Writer message;
    message.bytes(VariableField::kName, name);
    message.message(VariableField::kType, Writer().integer(TypeField::kKind, kind));
    blocks_.at(0).message(BlockField::kVariables, message.integer(VariableField::kPersistable, 1));
    return name;
  }

  void declare_variables() {
    std::vector<bool> is_input(program_.variables.size());
    for (const Port& port : program_.inputs) is_input.at(port.variable) = true;
    for (size_t id = 0; id < program_.variables.size(); ++id) {
      const Variable& variable = program_.variables[id];
      blocks_.at(variable.block)
          .message(BlockField::kVariables, write_variable(variable, is_input[id]));
    }
  }

  void add_port(std::string_view type, const std::string& from, const std::string& to, int column) {
    Writer message;
    message.message(OperationField::kInputs, write_slot("X", {from}));
    message.message(OperationField::kOutputs, write_slot("Out", {to}));
    message.bytes(OperationField::kType, type);
    message.message(OperationField::kAttributes,
                    write_attribute({.name = "col", .numbers = {column}}));
    blocks_[0].message(BlockField::kOperations, message);
  }

  Writer write_operation(const Operation& operation) const {
    const std::set<std::string_view> attribute_inputs(operation.attribute_inputs.begin(),
                                                      operation.attribute_inputs.end());
    Writer message;
    for (const Slot& slot : operation.inputs) {
      if (attribute_inputs.contains(slot.name)) continue;
      message.message(OperationField::kInputs, write_slot(slot.name, names_in(slot)));
    }
    for (const Slot& slot : operation.outputs) {
      message.message(OperationField::kOutputs, write_slot(slot.name, names_in(slot)));
    }
    message.bytes(OperationField::kType, operation.type);
    for (const Attribute& attribute : operation.attributes) {
      message.message(OperationField::kAttributes, write_attribute(attribute));
    }
    for (const Slot& slot : operation.inputs) {
      if (!attribute_inputs.contains(slot.name)) continue;
      const Attribute names{.name = slot.name,
                            .type = Type::kString,
                            .is_list = slot.is_list || slot.variables.size() != 1,
                            .strings = names_in(slot)};
      message.message(OperationField::kAttributes, write_attribute(names, Holds::kVariables));
    }
    if (!operation.blocks.empty()) {
      const bool is_list = operation.blocks.size() > 1 || operation.type == "pylayer";
      const Attribute blocks{.name = is_list ? "blocks" : "sub_block",
                             .is_list = is_list,
                             .numbers = {operation.blocks.begin(), operation.blocks.end()}};
      message.message(OperationField::kAttributes, write_attribute(blocks, Holds::kBlocks));
    }
    return message;
  }

  const Program& program_;
  std::vector<Writer> blocks_;
};

}  // namespace
}  // namespace desc

std::string write_program_desc(const Program& program) {
  return desc::ProgramWriter(program).write();
}

}  // namespace sculler::formats::paddle
