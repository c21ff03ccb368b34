// What a Paddle program file says, in either of its two dialects. It is the file's syntax tree:
// nothing transforms it, and it becomes a graph by being run under a capture (import/runner.h).
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sculler/tensor.h"

namespace sculler::formats::paddle {

enum class Dialect : uint8_t {
  kProgramDesc,  // .pdmodel and __model__: named slots, and variables that may be overwritten
  kPir,          // .json: positional operands, and values that only in-place operations change
};

// An index into Program::variables.
using VariableId = int;
inline constexpr VariableId kNoVariable = -1;  // an optional operand or result that PIR omits

struct Variable {
  enum class Kind : uint8_t {
    kTensor,
    kTensorList,   // PIR's vector of tensors, whose length is fixed
    kTensorArray,  // grows as the program runs
    kOther,        // step scopes, readers and the like, which hold nothing that a run needs
  };

  // A PIR value that is no input or weight is named "%" and its number.
  std::string name;
  Kind kind = Kind::kTensor;
  std::optional<DType> dtype;      // nothing where the file gives none, or one that Sculler lacks
  std::optional<Ints> shape;       // a hint, with -1 for an unknown size
  std::vector<Variable> elements;  // of a kTensorList
  int lod_level = 0;
  int block = 0;  // the one that declares it
  bool is_persistable = false;
  bool is_parameter = false;
  bool stop_gradient = true;
  // The file's own words for a type that the fields above cannot express. Writers copy it.
  std::string verbatim_type;
};

struct Attribute {
  // How the file stores it. Widths drift between Paddle's versions, so only writers care.
  enum class Type : uint8_t {
    kBool,
    kInt32,
    kInt64,
    kFloat32,
    kFloat64,
    kScalar,    // a number that carries its own type
    kString,    // also PIR's layouts and tensor names
    kIntArray,  // PIR; always a list
    kDType,     // PIR; the name is in `strings`. ProgramDesc stores a kInt32 code
    kPlace,     // PIR; `numbers` has the kind and the device
  };

  std::string name;
  Type type = Type::kInt32;
  bool is_list = false;
  std::vector<Scalar> numbers;
  std::vector<std::string> strings;
  // PIR: the file's own words for a value that the fields above do not fully express.
  std::string verbatim;
};

struct Slot {
  std::string name;  // empty in PIR, where each operand or result is a slot of one variable
  std::vector<VariableId> variables;
  bool is_list = false;  // of an attribute input: VARS, even if it names one variable
};

struct Operation {
  // In PIR, without its dialect if that is pd_op, and otherwise such as "builtin.combine". An
  // in-place operation keeps its trailing underscore.
  std::string type;
  // An attribute of ProgramDesc that names variables (VAR, VARS) is an input of its name, and in
  // `attribute_inputs` too.
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::vector<std::string> attribute_inputs;
  std::vector<Attribute> attributes;
  std::vector<int> blocks;  // PIR's regions, or ProgramDesc's `sub_block`

  const Attribute* find_attribute(std::string_view name) const;  // null if there is none
};

struct Block {
  int parent = -1;
  std::vector<VariableId> arguments;  // PIR
  std::vector<Operation> operations;
  std::vector<VariableId> results;  // PIR: the operands of the closing yield
};

struct Port {
  std::string name;
  VariableId variable = kNoVariable;
};

// Readers turn the operations feed, fetch, data, parameter and yield into the fields below, and
// writers turn them back. Readers guarantee that every id is in range, and that the blocks form a
// tree under block 0, at most kMaxBlockDepth deep, each owned by at most one operation.
struct Program {
  Dialect dialect = Dialect::kProgramDesc;
  int64_t version = 0;
  std::map<std::string, int, std::less<>> operator_versions;
  std::vector<Variable> variables;
  std::vector<Block> blocks;
  std::vector<Port> inputs;  // in the order in which they are fed
  std::vector<Port> outputs;

  // The persistable tensors, sorted by name as bytes, which is a combined weights file's order.
  std::vector<VariableId> weights() const;
};

inline constexpr int kMaxBlockDepth = 32;

// A program with its weights.
struct Model {
  Program program;
  std::vector<Tensor> weights;  // in the order of Program::weights
  std::string origin;           // the program's file, for messages
};

// The codes of ProgramDesc's element types. Nothing for one that Sculler lacks.
std::optional<DType> dtype_from_code(int64_t code);
int code_of(DType dtype);

// "ProgramDesc" or "PIR".
std::string to_string(Dialect dialect);

}  // namespace sculler::formats::paddle
