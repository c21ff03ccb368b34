// The table of ONNX's operators. Each is written once, for all its versions, as calls of Sculler's
// ops. So the same function runs it eagerly, differentiates it, infers its types and, under a
// capture, lowers it. It must work on symbolic sizes and must not write into its inputs.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "formats/onnx/import/call.h"

namespace sculler::formats::onnx {

// What an operator does with an input whose dtype only carries its element type.
enum class Carried : uint8_t {
  kRefuses,  // the runner raises kNotImplemented
  kMoves,    // it only moves elements: the first output has the first such input's type
  kHandles,  // it asks Call::element, and says which type each output has
};

struct OperatorDef {
  // Separated by '|'. Outside the default domain: "com.microsoft:Gelu".
  std::string_view types;
  std::function<void(Call&)> run;
  Carried carried = Carried::kRefuses;
  // The positions of float inputs that are settings, like Resize's scales. An initializer that
  // stands in one is a constant, never a weight to train.
  std::vector<int> settings = {};
  // It draws random numbers, so it is not computed ahead of time even on constants.
  bool is_random = false;
};

class OperatorTable {
 public:
  // Raises if a type is taken. The strings are copied.
  void add(const OperatorDef& definition);
};

// A family's file, in operators/, ends with `const OperatorFamily family(register_the_family);`.
struct OperatorFamily {
  explicit OperatorFamily(void (*register_operators)(OperatorTable&)) noexcept;
};

const OperatorDef* find_operator(std::string_view domain, std::string_view type);  // or null
// Sorted, and spelt as in OperatorDef::types.
std::vector<std::string> supported_operators();

}  // namespace sculler::formats::onnx
