// A program prepared for running: each operation has its operator and named slots, and each
// variable's lifetime is known. Operations that no output depends on are left out.
#pragma once

#include <vector>

#include "formats/paddle/import/registry.h"

namespace sculler::formats::paddle {

// The place of a value in a run's state. It is the variable's id, but the result of an operation
// that works in place shares its operand's.
using Cell = VariableId;
using Cells = std::vector<Cell>;

struct Binding {
  std::string_view name;
  Cells cells;
  const Variable* declared = nullptr;  // the first
  bool is_wanted = false;              // for an output: whether anything reads it
};

// The cells of a slot; none if it is absent.
const Cells& cells_in(const std::vector<Binding>& slots, std::string_view name);

struct Step {
  const Operation* operation = nullptr;
  const Operator* row = nullptr;
  std::string type;  // without the underscore of an in-place form
  std::vector<Binding> inputs;
  std::vector<Binding> outputs;
  Cells dying;  // nothing reads them after this step

  // For control flow, of the cells outside its blocks.
  Cells taken;  // those that the blocks may read
  Cells
      changed;  // those that they may write, and that are read afterwards or at a loop's next turn
  Cells lasting;  // those of `changed` that are read afterwards

  bool is_loop() const { return type == "while" || type == "recurrent"; }
};

struct BlockScript {
  Cells arguments;
  std::vector<Step> steps;
  Cells results;
};

struct Script {
  explicit Script(const Program& program);

  const Program& program;
  std::vector<BlockScript> blocks;
  std::vector<VariableId> weights;
  std::vector<int> stateful_weights;  // the indices of those that a run reads and then changes
  Cells outputs;
};

}  // namespace sculler::formats::paddle
