// ProgramDesc, the protobuf message in .pdmodel and __model__, to a Program.
#include <algorithm>
#include <unordered_map>

#include "formats/paddle/dialects.h"
#include "formats/paddle/program_desc_schema.h"

namespace sculler::formats::paddle {
namespace desc {

TensorDescription read_tensor_description(protobuf::Reader message) {
  TensorDescription description;
  while (message.next()) {
    if (message.field() == TensorField::kElementType) description.element_type = message.integer();
    if (message.field() == TensorField::kSizes) {
      message.each_integer([&](int64_t size) { append_declared_size(description.shape, size); });
    }
  }
  return description;
}

namespace {

using protobuf::Reader;

// They say where the exporter's Python was, and are most of a file.
constexpr std::string_view kDroppedAttributes[] = {"op_callstack", "op_namescope", "op_device",
                                                   "op_role_var"};

// Calls `take` with the reader at each occurrence of a field.
template <class Take>
void each(Reader message, int field, const Take& take) {
  while (message.next()) {
    if (message.field() == field) take(message);
  }
}

int64_t integer_in(const Reader& message, int field, int64_t absent = 0) {
  each(message, field, [&](const Reader& at) { absent = at.integer(); });
  return absent;
}

double real_in(const Reader& message, int field) {
  double value = 0;
  each(message, field, [&](const Reader& at) { at.each_float64([&](double x) { value = x; }); });
  return value;
}

std::string_view bytes_in(const Reader& message, int field) {
  std::string_view bytes;
  each(message, field, [&](const Reader& at) { bytes = at.bytes(); });
  return bytes;
}

// Names come first, so the rest of the message is not looked at.
std::string_view first_name_in(Reader message, int field) {
  while (message.next()) {
    if (message.field() == field) return message.bytes();
  }
  return {};
}

Scalar read_scalar(const Reader& message) {
  // A type's code is one less than the number of its value's field.
  const int64_t code = integer_in(message, ScalarField::kType);
  if (code == ScalarField::kBool - 1) return integer_in(message, ScalarField::kBool) != 0;
  if (code == ScalarField::kInteger - 1) return integer_in(message, ScalarField::kInteger);
  if (code == ScalarField::kReal - 1) return real_in(message, ScalarField::kReal);
  if (code != ScalarField::kComplex - 1) {
    fail(ErrorKind::kFormat, "a scalar has the unknown type {}", code);
  }
  const Reader parts(bytes_in(message, ScalarField::kComplex));
  return {real_in(parts, ComplexField::kReal), real_in(parts, ComplexField::kImaginary)};
}

void read_values(const Reader& at, Attribute& attribute) {
  std::vector<Scalar>& numbers = attribute.numbers;
  switch (attribute.type) {
    case Attribute::Type::kBool:
      return at.each_integer([&](int64_t x) { numbers.emplace_back(x != 0); });
    case Attribute::Type::kInt32:
      return at.each_integer([&](int64_t x) { numbers.emplace_back(static_cast<int32_t>(x)); });
    case Attribute::Type::kInt64:
      return at.each_integer([&](int64_t x) { numbers.emplace_back(x); });
    case Attribute::Type::kFloat32:
      return at.each_float32([&](double x) { numbers.emplace_back(x); });
    case Attribute::Type::kFloat64:
      return at.each_float64([&](double x) { numbers.emplace_back(x); });
    case Attribute::Type::kScalar:
      return numbers.push_back(read_scalar(at.message()));
    default:
      attribute.strings.emplace_back(at.bytes());
  }
}

// A field that is not repeated has its last value, or else its default.
template <class T>
void keep_one(std::vector<T>& values, const T& absent) {
  if (values.empty()) values.push_back(absent);
  values.erase(values.begin(), values.end() - 1);
}

// Returns the kind's code.
int64_t read_type(std::string_view bytes, Variable& variable) {
  const Reader type(bytes);
  const int64_t kind = integer_in(type, TypeField::kKind, -1);
  const bool is_array = kind == VariableKind::kTensorArray;
  if (kind != VariableKind::kTensor && !is_array) {
    variable.kind = Variable::Kind::kOther;
    variable.verbatim_type = bytes;
    return kind;
  }
  variable.kind = is_array ? Variable::Kind::kTensorArray : Variable::Kind::kTensor;
  const Reader dense(bytes_in(type, is_array ? TypeField::kTensorArray : TypeField::kTensor));
  variable.lod_level = static_cast<int32_t>(integer_in(dense, DenseField::kLodLevel));
  if (const std::string_view tensor = bytes_in(dense, DenseField::kTensor); !tensor.empty()) {
    TensorDescription description = read_tensor_description(Reader(tensor));
    variable.dtype = dtype_from_code(description.element_type);
    variable.shape = std::move(description.shape);
  }
  if (!variable.dtype) variable.verbatim_type = bytes;
  return kind;
}

class ProgramReader {
 public:
  Program read(Reader message) && {
    while (message.next()) {
      if (message.field() == ProgramField::kBlocks) add_block(message.message());
      if (message.field() == ProgramField::kVersion) {
        program_.version = integer_in(message.message(), VersionField::kNumber);
      }
      if (message.field() == ProgramField::kOperatorVersions) read_versions(message.message());
    }
    if (blocks_.empty()) fail(ErrorKind::kFormat, "it has no blocks");
    // A block that no operation owns never runs. It stays empty, though its weights count.
    program_.blocks.resize(blocks_.size(), {.parent = 0});
    read_block(0, -1, 0);
    program_.inputs = in_order(feeds_);
    program_.outputs = in_order(fetches_);
    return std::move(program_);
  }

 private:
  struct PendingBlock {
    Reader message;
    std::unordered_map<std::string_view, VariableId> scope;
    bool is_owned = false;
  };
  using Columns = std::map<int64_t, VariableId>;

  void read_versions(const Reader& map) {
    each(map, VersionMapField::kPairs, [&](const Reader& at) {
      const Reader version(bytes_in(at.message(), PairField::kVersion));
      program_.operator_versions[checked_name(bytes_in(at.message(), PairField::kOperator))] =
          static_cast<int32_t>(integer_in(version, VersionField::kNumber));
    });
  }

  void add_block(const Reader& message) {
    const int index = static_cast<int>(blocks_.size());
    if (const int64_t stated = integer_in(message, BlockField::kIndex, -1); stated != index) {
      fail(ErrorKind::kFormat, "it is damaged: block {} says that it is block {}", index, stated);
    }
    blocks_.push_back({message});
    each(message, BlockField::kVariables, [&](const Reader& at) { declare(at.message(), index); });
  }

  void declare(const Reader& message, int block) {
    const std::string_view name = first_name_in(message, VariableField::kName);
    Variable variable{.name = checked_name(name), .block = block};
    const int64_t kind = read_type(bytes_in(message, VariableField::kType), variable);
    if (kind < 0) fail(ErrorKind::kFormat, "the variable '{}' has no type", name);
    if (kind == VariableKind::kFeed || kind == VariableKind::kFetch) return;
    variable.is_persistable = integer_in(message, VariableField::kPersistable) != 0;
    variable.is_parameter = integer_in(message, VariableField::kParameter) != 0;
    variable.stop_gradient = integer_in(message, VariableField::kStopGradient) != 0;
    // Whichever blocks declare a persistable variable, there is one of its name.
    if (variable.is_persistable) variable.block = 0;
    const auto [entry, is_new] = blocks_[variable.block].scope.emplace(name, next_id());
    if (is_new) return program_.variables.push_back(std::move(variable));
    Variable& earlier = program_.variables[entry->second];
    if (variable.is_persistable && !earlier.is_persistable) earlier = std::move(variable);
  }

  VariableId next_id() const { return static_cast<VariableId>(program_.variables.size()); }

  VariableId resolve(std::string_view name, int block) {
    for (; block >= 0; block = program_.blocks[block].parent) {
      const auto& scope = blocks_[block].scope;
      if (const auto found = scope.find(name); found != scope.end()) return found->second;
    }
    // Tools that edit programs forget to declare results that nothing reads.
    blocks_[0].scope.emplace(name, next_id());
    program_.variables.push_back({.name = checked_name(name)});
    return next_id() - 1;
  }

  void read_block(int64_t index, int parent, int depth) {
    if (index < 0 || index >= std::ssize(blocks_)) {
      fail(ErrorKind::kFormat, "it is truncated or damaged: block {} is needed, and it has {}",
           index, blocks_.size());
    }
    if (std::exchange(blocks_[index].is_owned, true)) {
      fail(ErrorKind::kFormat, "block {} is inside itself, or belongs to two operations", index);
    }
    check_block_depth(depth);
    program_.blocks[index].parent = parent;
    each(blocks_[index].message, BlockField::kOperations,
         [&](const Reader& at) { read_operation(at.message(), static_cast<int>(index), depth); });
  }

  void read_operation(Reader message, int block, int depth) {
    Operation operation{.type = checked_name(bytes_in(message, OperationField::kType))};
    if (operation.type.empty()) fail(ErrorKind::kFormat, "an operation has no type");
    const bool is_feed = block == 0 && operation.type == "feed";
    const bool is_fetch = block == 0 && operation.type == "fetch";
    while (message.next()) {
      if (message.field() == OperationField::kInputs && !is_feed) {
        operation.inputs.push_back(read_slot(message.message(), block));
      } else if (message.field() == OperationField::kOutputs && !is_fetch) {
        operation.outputs.push_back(read_slot(message.message(), block));
      } else if (message.field() == OperationField::kAttributes) {
        read_attribute(message.message(), block, depth, operation);
      }
    }
    if (is_feed) return add_port(operation, operation.outputs, feeds_);
    if (is_fetch) return add_port(operation, operation.inputs, fetches_);
    program_.blocks[block].operations.push_back(std::move(operation));
  }

  Slot read_slot(const Reader& message, int block) {
    Slot slot{.name = checked_name(first_name_in(message, SlotField::kName))};
    each(message, SlotField::kVariables,
         [&](const Reader& at) { slot.variables.push_back(resolve(at.bytes(), block)); });
    return slot;
  }

  void read_attribute(const Reader& message, int block, int depth, Operation& operation) {
    const std::string_view name = first_name_in(message, AttributeField::kName);
    if (std::ranges::count(kDroppedAttributes, name) > 0) return;
    Attribute attribute{.name = checked_name(name)};
    const int64_t code = integer_in(message, AttributeField::kType, -1);
    if (code < 0 || code >= std::ssize(kEncodings)) {
      fail(ErrorKind::kFormat, "the attribute '{}' of {} has the unknown type {}", name,
           operation.type, code);
    }
    const Encoding& encoding = kEncodings[code];
    if (encoding.holds == Encoding::Holds::kVariables) {
      Slot slot{.name = attribute.name, .is_list = encoding.is_list};
      each(message, encoding.field,
           [&](const Reader& at) { slot.variables.push_back(resolve(at.bytes(), block)); });
      operation.inputs.push_back(std::move(slot));
      return operation.attribute_inputs.push_back(std::move(attribute.name));
    }
    attribute.type = encoding.type;
    attribute.is_list = encoding.is_list;
    each(message, encoding.field, [&](const Reader& at) { read_values(at, attribute); });
    if (!encoding.is_list && encoding.type == Attribute::Type::kString) {
      keep_one(attribute.strings, {});
    } else if (!encoding.is_list) {
      keep_one(attribute.numbers, Scalar(0));
    }
    if (encoding.holds == Encoding::Holds::kValues) {
      return operation.attributes.push_back(std::move(attribute));
    }
    for (const Scalar& index : attribute.numbers) {
      read_block(index.to_int(), block, depth + 1);
      operation.blocks.push_back(static_cast<int>(index.to_int()));
    }
  }

  static void add_port(const Operation& operation, const std::vector<Slot>& slots,
                       Columns& columns) {
    const Attribute* column = operation.find_attribute("col");
    if (slots.size() != 1 || slots[0].variables.size() != 1 || column == nullptr ||
        column->numbers.size() != 1 || column->numbers[0].dtype() != DType::kInt64) {
      fail(ErrorKind::kFormat, "a {} needs one variable and an integer 'col'", operation.type);
    }
    const VariableId variable = slots[0].variables[0];
    // A program that was loaded and saved again may have each twice.
    if (columns.emplace(column->numbers[0].to_int(), variable).first->second != variable) {
      fail(ErrorKind::kFormat, "two of its {} operations have column {}", operation.type,
           column->numbers[0]);
    }
  }

  std::vector<Port> in_order(const Columns& columns) const {
    std::vector<Port> ports;
    ports.reserve(columns.size());
    for (const auto& [column, id] : columns) ports.push_back({program_.variables[id].name, id});
    return ports;
  }

  Program program_;
  std::vector<PendingBlock> blocks_;
  Columns feeds_;
  Columns fetches_;
};

}  // namespace
}  // namespace desc

Program read_program_desc(std::string_view bytes) {
  return desc::ProgramReader().read(protobuf::Reader(bytes));
}

}  // namespace sculler::formats::paddle
