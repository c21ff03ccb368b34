// Branches and loops. Their blocks read and overwrite the variables around them. Under a capture
// they become `if` and `while` nodes, whose values are the variables that they change.
#include "ir/control_flow.h"

#include <algorithm>

#include "formats/held.h"
#include "formats/paddle/import/frame.h"
#include "formats/paddle/import/packed_array.h"
#include "ops/dormant.h"
#include "ops/rules.h"
#include "ops/tracer.h"
#include "sculler/access.h"
#include "sculler/autograd.h"
#include "sculler/ops/manipulation.h"
#include "sculler/ops/tracing.h"
#include "sculler/ops/view.h"

namespace sculler::formats::paddle {
namespace {

constexpr int kMaxUnrolledTurns = 64;

const Held& only_value(const Call& call, Call::Name slot) {
  const Cells& cells = cells_in(call.step().inputs, slot);
  require(cells.size() == 1, "{} must be one variable", slot);
  return call.frame().read(cells[0]);
}

int block_of(const Call& call, size_t index) {
  const std::vector<int>& blocks = call.step().operation->blocks;
  require(index < blocks.size(), "a block is missing");
  return blocks[index];
}

// Traces blocks without touching the variables around them.
class Regions {
 public:
  explicit Regions(const Call& call)
      : outer_(call.frame()), surroundings_(outer_.state, call.step().taken) {}

  Values trace(FunctionRef<Values(Frame&)> body) const {
    Runner::State state = surroundings_.inside();
    Frame frame(outer_.script, state, outer_.settings);
    return body(frame);
  }

 private:
  const Frame& outer_;
  Surroundings surroundings_;
};

// Appends what the cells hold, set or not.
Values with_cells(Values values, const Frame& frame, const Cells& cells) {
  for (const Cell cell : cells) values.push_back(frame.state[cell]);
  return values;
}

Cells joined(Cells first, const Cells& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// What a branch gives for a variable that only the other one sets, and that is then not read.
Held stand_in_for(Held value) {
  const auto blank = [](const Tensor& like) {
    Dims shape = like.shape();
    for (Dim& size : shape) size = current_tracer()->follows_from_arguments(size) ? size : 0;
    return zeros(shape, like.dtype());
  };
  std::ranges::transform(value.tensors, value.tensors.begin(), blank);
  std::ranges::transform(value.lod, value.lod.begin(), blank);
  value.is_constant = false;
  return value;
}

// Whether they are tensor arrays that no one list of tensors can stand for.
bool differ_in_length(const Held& a, const Held& b) {
  return a.tensors.size() != b.tensors.size() || PackedArray::is_in(a) != PackedArray::is_in(b);
}

bool differ_in_kind(const Held& a, const Held& b) {
  return a.tensors.size() == 1 && b.tensors.size() == 1 &&
         (a.tensors[0].rank() != b.tensors[0].rank() ||
          a.tensors[0].dtype() != b.tensors[0].dtype());
}

// Such as boxes that an operator has grouped by image, and others that a program makes up.
bool lacks_offsets(const Held& own, const Held& other) {
  return own.lod.empty() && other.lod.size() == 1 && own.tensors.size() == 1 &&
         own.tensors[0].rank() > 0;
}

Held as_one_sequence(const Held& value) {
  Held own = usable(value);
  own.lod = {tensor_of_sizes({0, own.tensors[0].dim(0)}, DType::kInt64)};
  return own;
}

// For an export, which cannot fall back: gives a branch's value the form of the other branch's.
Held conformed(Held own, const Held& other) {
  if (!is_exporting()) return own;
  if (differ_in_length(own, other)) return PackedArray(own, other).held();
  if (differ_in_kind(own, other) && numel(own.tensors[0].shape()) == 1) {
    // One number starts a sum, or as a constant stands in for a variable that has no value yet.
    const Tensor &number = own.tensors[0], &like = other.tensors[0];
    const bool is_placeholder = own.is_constant && !other.is_constant;
    if (is_placeholder || (number.rank() < like.rank() && number.dtype() == like.dtype()))
      own = Held::of(cast(reshape(only_tensor(own), Dims(like.rank(), 1)), like.dtype()));
  }
  return lacks_offsets(own, other) ? as_one_sequence(own) : own;
}

Values trace_branches(const Call& call, const Tensor& condition,
                      FunctionRef<Values(Frame&, bool)> run) {
  const Regions regions(call);
  Values if_true, if_false;
  const Cells& changed = call.step().changed;
  const auto is_missing = [&](const Values& values, size_t i) {
    const size_t first = values.size() - changed.size();
    return !values[i].is_set && (i < first || !call.frame().is_array(changed[i - first]));
  };
  const TensorList results = ir::cond_in_two_steps(
      condition,
      [&](bool branch) {
        (branch ? if_true : if_false) = regions.trace(
            [&](Frame& frame) { return with_cells(run(frame, branch), frame, changed); });
      },
      [&](bool branch) {
        Values& own = branch ? if_true : if_false;
        const Values& other = branch ? if_false : if_true;
        require(own.size() == other.size(), "the branches give {} and {} values", if_true.size(),
                if_false.size());
        for (size_t i = 0; i < own.size(); ++i) {
          if (is_missing(own, i)) own[i] = stand_in_for(other[i]);
          if (!is_missing(other, i)) own[i] = conformed(own[i], other[i]);
        }
        if (!branch) require_same_structure(own, other);
        return flattened(own);
      });
  return unflattened(results, if_true);
}

// `run` gives the values of the operation's own results.
void branch_on(Call& call, const Held& condition, FunctionRef<Values(Frame&, bool)> run) {
  Frame& frame = call.frame();
  const Cells& results = cells_in(call.step().outputs, "Out");
  if (const std::optional<int64_t> known = known_number(condition))
    return frame.write_all(results, run(frame, *known != 0));
  frame.write_all(joined(results, call.step().changed),
                  trace_branches(call, only_tensor(condition), run));
}

void if_else(Call& call) {
  branch_on(call, only_value(call, "Cond"), [&](Frame& frame, bool branch) {
    return frame.run_block(block_of(call, branch ? 0 : 1));
  });
}

// Without is_scalar_condition, the block runs unless an input is empty.
Held has_elements(const Call& call) {
  Dim least = 1;
  for (const Call::Name slot : {"Cond", "Input"}) {
    for (const Tensor& x : call.inputs(slot)) least = min(least, numel(x.shape()));
  }
  if (!least.is_int()) return Held::of(tensor_of_sizes({least}, DType::kInt64));
  return Held::of(Tensor::from_scalar(least, DType::kInt64), true);
}

void conditional_block(Call& call) {
  const Held condition =
      call.flag("is_scalar_condition", false) ? only_value(call, "Cond") : has_elements(call);
  branch_on(call, condition, [&](Frame& frame, bool branch) {
    return branch ? frame.run_block(block_of(call, 0)) : Values();
  });
}

Held selected(const Frame& frame, std::span<const Cell> choices, const Tensor& mask, int first) {
  if (choices.size() == 1) return frame.read(choices[0]);
  Held if_true = frame.read(choices[0]), if_false;
  const TensorList results = ir::cond_in_two_steps(
      equal(mask, first),
      [&](bool branch) {
        if (!branch) if_false = selected(frame, choices.subspan(1), mask, first + 1);
      },
      [&](bool branch) {
        Held& own = branch ? if_true : if_false;
        own = conformed(own, branch ? if_false : if_true);
        if (!branch) require_same_structure({if_true}, {if_false});
        return flattened({own});
      });
  return unflattened(results, {if_true})[0];
}

void select_input(Call& call) {
  Frame& frame = call.frame();
  const Cells& choices = cells_in(call.step().inputs, "X");
  const Held& mask = only_value(call, "Mask");
  const std::optional<int64_t> known = known_number(mask);
  require(known.value_or(0) >= 0 && known.value_or(0) < std::ssize(choices),
          "the mask {} picks none of the {} inputs", known.value_or(0), choices.size());
  if (!known && std::ssize(choices) > kMaxBlockDepth)
    fail(ErrorKind::kCapture, "there are more than {} inputs to choose from", kMaxBlockDepth);
  frame.write_all(
      cells_in(call.step().outputs, "Out"),
      {known ? frame.read(choices[*known]) : selected(frame, choices, only_tensor(mask), 0)});
}

// Every output may have the value, since only the chosen one is read.
void select_output(Call& call) {
  const Held value = only_value(call, "X");
  for (const Cell cell : cells_in(call.step().outputs, "Out")) call.frame().write(cell, value);
}

// The next condition, then the next values.
Values turn_of_loop(const Call& call, Frame& frame, Values values) {
  Values next = frame.run_block(block_of(call, 0), std::move(values));
  if (!call.is_pir()) return {frame.read(cells_in(call.step().inputs, "Condition")[0])};
  require(!next.empty(), "the loop's body gives no condition");
  return next;
}

// Nothing if it may give up and, in an export, a turn changes the rank or dtype of a value.
std::optional<Values> trace_loop(const Call& call, const Held& condition, const Values& values,
                                 const Cells& carried, bool may_give_up) {
  const Regions regions(call);
  Values initial = with_cells(values, call.frame(), carried), next;
  const auto body = [&](const TensorList& tensors) {
    next = regions.trace([&](Frame& frame) {
      Values current = unflattened(tensors, initial);
      frame.write_all(carried, {current.begin() + std::ssize(values), current.end()});
      current.resize(values.size());
      return with_cells(turn_of_loop(call, frame, std::move(current)), frame, carried);
    });
    const Tensor goes_on = only_tensor(next.front());
    next.erase(next.begin());
    for (size_t i = 0; is_exporting() && i < std::min(next.size(), initial.size()); ++i) {
      if (lacks_offsets(next[i], initial[i])) next[i] = as_one_sequence(next[i]);
    }
    require_same_structure(initial, next);
    return ir::LoopStep{goes_on, flattened(next)};
  };
  while (true) {
    try {
      next.clear();
      return unflattened(ir::while_loop(only_tensor(condition), flattened(initial), body), initial);
    } catch (const Error&) {
      if (!is_exporting() || next.size() != initial.size()) throw;
      bool adapts = false;
      for (size_t i = 0; i < next.size(); ++i) {
        if (may_give_up && differ_in_kind(initial[i], next[i])) return std::nullopt;
        const bool packs = !PackedArray::is_in(initial[i]) && differ_in_length(initial[i], next[i]);
        if (!packs && !lacks_offsets(initial[i], next[i])) continue;
        initial[i] = packs ? PackedArray(initial[i], next[i]).held() : as_one_sequence(initial[i]);
        adapts = true;
      }
      if (!adapts) throw;
    }
  }
}

// The variables that pass from one turn to the next.
Cells carried_cells(const Call& call) {
  const Frame& frame = call.frame();
  const Step& step = call.step();
  Cells carried;
  for (const Cell cell : step.changed) {
    if (frame.state[cell].is_set || frame.is_array(cell)) {
      carried.push_back(cell);
    } else if (std::ranges::binary_search(step.lasting, cell)) {
      fail(ErrorKind::kCapture, "{} has no value before the loop that sets it",
           frame.script.program.variables[cell].name);
    }
  }
  return carried;
}

// Whether a value is only a placeholder before the first turn, which gives it another rank or
// dtype.
bool starts_with_placeholder(const Call& call, const Values& values) {
  const Program& program = call.frame().script.program;
  const std::vector<VariableId>& next = program.blocks[block_of(call, 0)].results;
  for (size_t i = 0; i < values.size() && i + 1 < next.size(); ++i) {
    if (values[i].tensors.size() != 1 || next[i + 1] == kNoVariable) continue;
    const Tensor& first = values[i].tensors[0];
    const Variable& later = program.variables[next[i + 1]];
    if ((later.shape && later.shape->size() != first.rank()) ||
        later.dtype.value_or(first.dtype()) != first.dtype())
      return true;
  }
  return false;
}

// The loop as a branch that holds its first turn, and then a loop of the others.
Values trace_first_turn_apart(const Call& call, const Held& condition, const Values& values) {
  return trace_branches(call, only_tensor(condition), [&](Frame& frame, bool turns) {
    if (!turns) return values;
    const Call inner(call.step(), frame);
    const Values next = turn_of_loop(inner, frame, values);
    const Cells carried = carried_cells(inner);
    Values last =
        trace_loop(inner, next.front(), {next.begin() + 1, next.end()}, carried, false).value();
    frame.write_all(carried, {last.begin() + std::ssize(values), last.end()});
    last.resize(values.size());
    return last;
  });
}

void loop(Call& call) {
  // A graph has no tensor that holds an array, so a loop that changes one is unrolled if it can be.
  Frame& frame = call.frame();
  const Cells& results = cells_in(call.step().outputs, "Out");
  Held condition = only_value(call, "Condition");
  Values values = call.is_pir() ? frame.read_all(cells_in(call.step().inputs, "X")) : Values();
  const auto is_array = [&](Cell cell) { return frame.is_array(cell); };
  const bool unrolls =
      std::ranges::any_of(call.step().changed, is_array) || std::ranges::any_of(results, is_array);
  for (int64_t turn = 0;; ++turn) {
    const std::optional<int64_t> known = known_number(condition);
    if (known == 0) return frame.write_all(results, std::move(values));
    if (current_tracer() != nullptr) {
      const bool runs_apart =
          unrolls ? turn < kMaxUnrolledTurns : turn == 0 && starts_with_placeholder(call, values);
      if (!known || !runs_apart) break;
    }
    values = turn_of_loop(call, frame, std::move(values));
    condition = std::move(values.front());
    values.erase(values.begin());
    if (current_tracer() == nullptr) check_interrupt();
  }
  const Cells carried = carried_cells(call);
  if (std::optional<Values> last = trace_loop(call, condition, values, carried, true))
    return frame.write_all(joined(results, carried), *std::move(last));
  frame.write_all(joined(results, call.step().changed),
                  trace_first_turn_apart(call, condition, values));
}

int64_t step_count(const TensorList& sequences) {
  std::optional<int64_t> steps;
  for (const Tensor& x : sequences) {
    require(x.rank() > 0, "an input has no axis of steps");
    if (!x.dim(0).is_int()) fail(ErrorKind::kCapture, "the number of steps is free");
    const int64_t own = x.size(0);
    require(steps.value_or(own) == own, "the inputs have {} and {} steps", steps.value_or(0), own);
    steps = own;
  }
  const int64_t count = steps.value_or(0);
  require(count > 0, "the inputs have no steps");
  if (current_tracer() != nullptr && count > kMaxUnrolledTurns)
    fail(ErrorKind::kCapture, "there are more than {} steps to unroll", kMaxUnrolledTurns);
  return count;
}

// StaticRNN: the block takes a row of each input and the states, and gives a row of each output
// and the next states.
void recurrent(Call& call) {
  Frame& frame = call.frame();
  const TensorList sequences = call.inputs("inputs");
  const Cells& results = cells_in(call.step().outputs, "outputs");
  const int64_t steps = step_count(sequences);
  Values states = frame.read_all(cells_in(call.step().inputs, "initial_states"));
  std::vector<TensorList> rows(results.size());
  for (int64_t turn = 0; turn < steps; ++turn) {
    const int64_t time = call.flag("reverse", false) ? steps - 1 - turn : turn;
    Values arguments;
    for (const Tensor& x : sequences) arguments.push_back(Held::of(select(x, 0, time)));
    arguments.insert(arguments.end(), states.begin(), states.end());
    const Values given = frame.run_block(block_of(call, 0), std::move(arguments));
    for (size_t i = 0; i < rows.size(); ++i) {
      require(given[i].tensors.size() == 1, "a step's output must be one tensor");
      rows[i].push_back(usable(given[i], given[i].tensors[0]));
    }
    states.assign(given.begin() + std::ssize(rows), given.end());
    if (current_tracer() == nullptr) check_interrupt();
  }
  for (size_t i = 0; i < rows.size(); ++i) {
    if (call.flag("reverse", false)) std::reverse(rows[i].begin(), rows[i].end());
    frame.write(results[i], Held::of(stack(rows[i])));
  }
}

void assertion(Call& call) {
  check_that(all(cast(call.input("Cond"), DType::kBool)), "an assertion in the model failed");
}

void register_control_flow(OperatorTable& table) {
  table.add({.pir = "if(Cond) -> Out", .run = if_else});
  table.add({.desc = "while", .pir = "while(Condition, X) -> Out", .run = loop});
  table.add({.desc = "conditional_block|conditional_block_infer", .run = conditional_block});
  table.add({.desc = "recurrent", .run = recurrent});
  table.add({.desc = "select_input", .run = select_input});
  table.add({.desc = "select_output", .run = select_output});
  table.add({.desc = "assert", .pir = "assert(Cond, Data)", .run = assertion});
}

const OperatorFamily family(register_control_flow);

}  // namespace
}  // namespace sculler::formats::paddle
