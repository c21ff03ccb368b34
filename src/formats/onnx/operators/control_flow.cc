// Branches and loops. Under a capture they become `if` and `while` nodes, unless constants decide
// them.
#include "ir/control_flow.h"

#include <algorithm>

#include "formats/onnx/import/frame.h"
#include "formats/onnx/import/loaded_model.h"
#include "ir/capture.h"
#include "ops/rules.h"
#include "ops/slots.h"
#include "sculler/autograd.h"
#include "sculler/grad_mode.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/manipulation.h"

namespace sculler::formats::onnx {
namespace {

// A graph has no tensor that holds a sequence, so a loop that uses one is unrolled if it can be.
constexpr int64_t kMaxUnrolledTurns = 64;
// A loop this short is unrolled too, since its turns then fuse and their numbers are constants.
constexpr int64_t kShortLoop = 8;
// Each body is traced several times, so the work grows by that factor with each level.
constexpr int kMaxCapturedDepth = 3;

Values values_of(const Call& call, int first, int end) {
  Values values;
  for (int i = first; i < end; ++i) values.push_back(call.value(i));
  return values;
}

void set_values(Call& call, Values values) {
  require(call.output_count() <= std::ssize(values), "it has {} outputs, and its graph gives {}",
          call.output_count(), values.size());
  for (int i = 0; i < call.output_count(); ++i) call.set_value(std::move(values[i]), i);
}

Held constant(Scalar number) { return Held::of(Tensor::from_scalar(number, number.dtype()), true); }

Tensor tensor_in(const Held& held) {
  require(held.tensors.size() == 1 && !held.is_sequence, "only tensors can be scanned or stacked");
  return usable(held, held.tensors[0]);
}

// A value of the same element type.
Held like(const Held& source, Tensor tensor) {
  Held held = Held::of(std::move(tensor));
  held.element = source.element;
  return held;
}

// Traces a step's graphs without touching the values around them.
class Regions {
 public:
  explicit Regions(const Frame& outer, const Step& step)
      : outer_(outer), surroundings_(outer.state, step.taken) {}

  Values trace(FunctionRef<Values(Frame&)> body) const {
    Runnable::State state = surroundings_.inside();
    Frame frame(outer_.script, state, {.is_training = outer_.settings.is_training});
    frame.loop_depth = outer_.loop_depth;
    try {
      return body(frame);
    } catch (const Error& error) {
      // A run may never come here, as where a condition tests the shape that the graph needs.
      if (error.kind() == ErrorKind::kMemory) throw;
      throw Error(ErrorKind::kCapture, error.what());
    }
  }

 private:
  const Frame& outer_;
  Surroundings surroundings_;
};

void if_else(Call& call) {
  const auto& [step, frame, computes_constants] = call.invocation();
  const auto run = [&call](Frame& inner, bool branch) {
    return inner.run_block(graph_of(call, branch ? "then_branch" : "else_branch"));
  };
  if (const std::optional<int64_t> known = known_number(call.value()))
    return set_values(call, run(frame, *known != 0));
  const Regions regions(frame, step);
  Values if_true, if_false;
  const auto trace = [&](bool branch) {
    Values& own = branch ? if_true : if_false;
    own = regions.trace([&](Frame& inner) { return run(inner, branch); });
    if (!branch) require_same_structure(if_true, if_false);
    return flattened(own);
  };
  const TensorList results =
      ir::cond(call.input(), [&] { return trace(true); }, [&] { return trace(false); });
  set_values(call, unflattened(results, if_true));
}

// What Loop and Scan have in common.
class Repetition {
 public:
  // From the turn's number and the carried values: whether another turn follows, the next values,
  // and a row of each scan output.
  using Turn = FunctionRef<Values(Frame&, const Held&, Values)>;

  // The limit need not be set.
  Repetition(const Call& call, Held limit, Values carried, size_t row_count, Turn turn)
      : step_(call.invocation().step),
        frame_(call.invocation().frame),
        body_(graph_of(call, "body")),
        limit_(std::move(limit)),
        carried_(std::move(carried)),
        rows_(row_count),
        turn_(turn) {}

  // The last values, then the stacked rows.
  Values run(Held condition) {
    const bool is_captured = current_tracer() != nullptr;
    if (is_captured && ++frame_.loop_depth > kMaxCapturedDepth)
      fail(ErrorKind::kCapture, "loops nest more than {} deep", kMaxCapturedDepth);
    const std::optional<int64_t> limit = limit_.is_set ? known_number(limit_) : INT64_MAX;
    const bool unrolls = limit && (*limit <= kShortLoop || uses_sequences());
    for (;; ++done_) {
      const std::optional<int64_t> goes_on = known_number(condition);
      if (goes_on == 0 || (limit && done_ >= *limit)) return finished(stacked_rows());
      if (is_captured && (!goes_on || !unrolls || done_ == kMaxUnrolledTurns)) break;
      Values next = turn_(frame_, constant(done_), std::move(carried_));
      condition = std::move(next.front());
      carried_.assign(next.begin() + 1, next.end() - std::ssize(rows_));
      for (size_t i = 0; i < rows_.size(); ++i)
        rows_[i].push_back(std::move(next[1 + carried_.size() + i]));
      if (!is_captured) check_interrupt();
    }
    Values rest = trace_rest(condition);
    const Values first = done_ > 0 ? stacked_rows() : Values();
    for (size_t i = 0; i < first.size(); ++i)
      rest[i].tensors[0] = concat({first[i].tensors[0], rest[i].tensors[0]});
    return finished(rest);
  }

 private:
  bool uses_sequences() const {
    const auto is_no_tensor = [](const Held& x) { return x.is_sequence || x.tensors.empty(); };
    return std::ranges::any_of(carried_, is_no_tensor) ||
           std::ranges::any_of(step_.taken,
                               [&](Cell cell) { return frame_.state[cell].is_sequence; });
  }

  Values finished(const Values& scanned) {
    carried_.insert(carried_.end(), scanned.begin(), scanned.end());
    return std::move(carried_);
  }

  Values stacked_rows() const {
    if (done_ == 0 && !rows_.empty()) return no_rows();
    Values all;
    for (const Values& rows : rows_) {
      TensorList tensors;
      for (const Held& row : rows) tensors.push_back(tensor_in(row));
      all.push_back(like(rows[0], stack(tensors)));
    }
    return all;
  }

  // What a turn gives, traced into a graph that is dropped. Only its types and constants are of
  // use.
  Values rehearse() const {
    const NoGrad no_grad;
    ir::Block block;
    std::unique_ptr<ir::Scope> scope;
    if (ir::Scope* outer = ir::Scope::current()) {
      scope = std::make_unique<ir::Scope>(block, outer, outer->state());
    } else {
      scope = std::make_unique<ir::Capture>();
    }
    const Regions regions(frame_, step_);
    const Tracing tracing(scope.get());
    const Tensor number = scope->add_import(Tensor::storageless({}, DType::kInt64), {}).proxy;
    Values next = regions.trace([&](Frame& frame) {
      Values current = carried_;
      for (Held& value : current) value = usable(value);
      return turn_(frame, Held::of(number), std::move(current));
    });
    for (size_t i = 1 + carried_.size(); i < next.size(); ++i) {
      const auto is_settled = [&](Dim size) { return scope->follows_from_arguments(size); };
      if (!std::ranges::all_of(tensor_in(next[i]).shape(), is_settled))
        fail(ErrorKind::kCapture, "the shape of a scan output depends on data");
    }
    return next;
  }

  static Held rows_like(const Held& row, Dim count) {
    Dims shape = row.tensors[0].shape();
    shape.insert(0, count);
    return like(row, zeros(shape, row.tensors[0].dtype()));
  }

  // The scan outputs of a loop that makes no turn.
  Values no_rows() const {
    Values all;
    try {
      const Values next = rehearse();
      for (size_t i = 1 + carried_.size(); i < next.size(); ++i)
        all.push_back(rows_like(next[i], 0));
      return all;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kCapture || current_tracer() != nullptr) throw;
    }
    const std::vector<ValueInfo>& outputs = body_.graph->outputs;
    for (size_t i = outputs.size() - rows_.size(); i < outputs.size(); ++i) {
      const ValueType& type = outputs[i].type;
      require(carrier_of(type.element).has_value(),
              "it makes no turn, and its body declares no type for {}", outputs[i].name);
      Dims shape = {0};
      for (const Size& size : type.shape.value_or(std::vector<Size>()))
        shape.push_back(is_fixed(size) ? *size.value : 0);
      all.push_back(Held::of(zeros(shape, *carrier_of(type.element))));
      all.back().element = carried_code(type.element);
    }
    return all;
  }

  // The turns that are left, as a `while` node. It gives their stacked rows. Those are written in
  // place where the number of turns is known ahead, and appended otherwise.
  Values trace_rest(const Held& condition) {
    const auto as_0d = [](const Held& held) { return reshape(only_tensor(held), {}); };
    const Tensor left = limit_.is_set ? as_0d(limit_) - done_ : Tensor();
    const auto allows = [&](const Held& goes_on, const Tensor& turns) {
      const Tensor truth = as_dtype(as_0d(goes_on), DType::kBool);
      return left.defined() ? logical_and(truth, turns < left) : truth;
    };
    const size_t count = carried_.size();
    Values initial = carried_;
    bool is_counted = false;
    if (!rows_.empty()) {
      const Values next = rehearse();
      is_counted = left.defined() && known_number(condition) && known_number(next[0]) == 1;
      const Dim turns = is_counted ? current_tracer()->sizes_in(maximum(left, 0))[0] : 0;
      for (size_t i = 1 + count; i < next.size(); ++i) initial.push_back(rows_like(next[i], turns));
    }
    initial.push_back(Held::of(zeros({}, DType::kInt64)));

    const Regions regions(frame_, step_);
    const auto body = [&](const TensorList& tensors) {
      const Values current = unflattened(tensors, initial);
      const Tensor& turns = tensors.back();
      Values next = regions.trace([&](Frame& frame) {
        return turn_(frame, Held::of(turns + done_), {current.begin(), current.begin() + count});
      });
      const Tensor goes_on = allows(next.front(), turns + 1);
      next.erase(next.begin());
      for (size_t i = count; i < next.size(); ++i) {
        const Tensor &before = current[i].tensors[0], row = stack({tensor_in(next[i])});
        if (!std::equal(row.shape().begin() + 1, row.shape().end(), before.shape().begin() + 1,
                        before.shape().end()))
          fail(ErrorKind::kCapture, "the shape of a scan output depends on the turn");
        next[i] = like(next[i], is_counted ? scatter(before, {reshape(turns, {1})}, row)
                                           : concat({before, row}));
      }
      next.push_back(Held::of(turns + 1));
      require_same_structure(initial, next);
      return ir::LoopStep{goes_on, flattened(next)};
    };
    const Tensor starts = allows(condition, initial.back().tensors[0]);
    const Values last = unflattened(ir::while_loop(starts, flattened(initial), body), initial);
    carried_.assign(last.begin(), last.begin() + count);
    return {last.begin() + count, last.end() - 1};
  }

  const Step& step_;
  Frame frame_;
  const BlockScript& body_;
  const Held limit_;
  Values carried_;
  std::vector<Values> rows_;
  const Turn turn_;
  int64_t done_ = 0;
};

// A body may declare its first two inputs as lists of one.
Held as_declared(Held number, const ValueInfo& input) {
  if (!input.type.shape || input.type.shape->size() != 1) return number;
  const Tracing tracing(number.is_constant ? nullptr : current_tracer());
  number.tensors[0] = reshape(number.tensors[0], {1});
  return number;
}

void loop(Call& call) {
  const BlockScript& body = graph_of(call, "body");
  const std::vector<const ValueInfo*> inputs = fed_inputs(*body.graph);
  Values carried = values_of(call, 2, call.input_count());
  const size_t count = carried.size();
  require(inputs.size() == count + 2 && body.results.size() > count,
          "it carries {} values, which does not fit a body of {} inputs and {} outputs", count,
          inputs.size(), body.results.size());
  const bool is_for_loop = call.has_input(0) && !call.has_input(1);
  const auto turn = [&](Frame& frame, const Held& number, Values values) {
    values.insert(values.begin(),
                  {as_declared(number, *inputs[0]), as_declared(constant(true), *inputs[1])});
    Values next = frame.run_block(body, std::move(values));
    if (is_for_loop) next[0] = constant(true);
    return next;
  };
  Repetition repetition(call, call.has_input(0) ? call.value(0) : Held(), std::move(carried),
                        body.results.size() - count - 1, turn);
  set_values(call, repetition.run(call.has_input(1) ? call.value(1) : constant(true)));
}

// A number for each of `count` scanned tensors.
Ints each_of(const Call& call, Call::Name name, size_t count) {
  Ints values = call.integers(name, Ints(count, 0));
  require(std::cmp_equal(values.size(), count), "{} must have {} entries, not {}", name, count,
          values.size());
  return values;
}

Tensor reversed(const Tensor& x) { return slice(x, 0, std::nullopt, std::nullopt, -1); }

Tensor with_axis_moved(const Tensor& x, int64_t from, int64_t to) {
  require(x.rank() > 0, "a scanned input has no axis");
  Ints order;
  for (int axis = 0; axis < x.rank(); ++axis) order.push_back(axis);
  from = normalize_axis(from, x.rank());
  to = normalize_axis(to, x.rank());
  order.erase(from);
  order.insert(to, from);
  return from == to ? x : transpose(x, order);
}

// Along the first axis of the inputs: the last states, then the stacked rows.
Values scan_forward(const Call& call, Values states, const Values& inputs) {
  const BlockScript& body = graph_of(call, "body");
  require(body.results.size() >= states.size(), "it has {} states, and its body gives {} values",
          states.size(), body.results.size());
  const Dim length = inputs[0].tensors[0].dim(0);
  for (const Held& input : inputs) {
    require(unify(input.tensors[0].dim(0), length), "the scanned inputs have {} and {} rows",
            length, input.tensors[0].dim(0));
  }
  const auto turn = [&](Frame& frame, const Held& number, Values values) {
    const std::optional<int64_t> known = known_number(number);
    for (const Held& input : inputs) {
      const Tensor& x = input.tensors[0];
      values.push_back(like(input, known ? select(x, 0, *known) : gather(x, {tensor_in(number)})));
    }
    Values next = frame.run_block(body, std::move(values));
    next.insert(next.begin(), constant(true));
    return next;
  };
  Held limit =
      length.is_int() ? constant(length) : Held::of(tensor_of_sizes({length}, DType::kInt64));
  const size_t row_count = body.results.size() - states.size();
  return Repetition(call, std::move(limit), std::move(states), row_count, turn).run(constant(true));
}

// The index of the first scanned input, which follow the states.
int first_scanned(const Call& call, int first_state) {
  const int64_t count = call.integer("num_scan_inputs");
  require(count > 0 && count <= call.input_count() - first_state,
          "num_scan_inputs is {}, of {} inputs", count, call.input_count() - first_state);
  return call.input_count() - static_cast<int>(count);
}

// Opset 8 scans each sample of a batch for its own length, and pads the outputs.
void scan_batch(Call& call) {
  const int first = first_scanned(call, 1);
  const Ints directions = each_of(call, "directions", call.input_count() - first);
  const TensorList tensors = call.inputs(1);
  require(tensors.back().rank() >= 2, "a scanned input needs axes for the batch and the sequence");
  const Dim batch = tensors.back().dim(0), longest = tensors.back().dim(1);
  if (!batch.is_int() || (current_tracer() != nullptr && batch.value() > kMaxUnrolledTurns))
    fail(ErrorKind::kCapture, "a batch of {} samples cannot be unrolled", batch);
  const Dims lengths = call.has_input(0) ? call.sizes_in(0) : Dims();
  require(batch != 0 && (!call.has_input(0) || batch == lengths.size()),
          "the batch has {} samples and {} lengths", batch, lengths.size());
  std::vector<TensorList> samples;
  Values results;
  for (int64_t sample = 0; sample < batch.value(); ++sample) {
    const Dim length = lengths.empty() ? longest : lengths[sample];
    require(ensure_at_most(0, length) && ensure_at_most(length, longest),
            "the length {} is not within 0 and {}", length, longest);
    Values states, inputs;
    for (int i = 1; i < call.input_count(); ++i) {
      const Tensor& all = tensors[i - 1];
      require(all.rank() > 0 && unify(all.dim(0), batch), "{} is no batch of {}", all, batch);
      Tensor x = select(all, 0, sample);
      if (i >= first) x = narrow(x, 0, 0, length);
      if (i >= first && directions[i - first] != 0) x = reversed(x);
      (i < first ? states : inputs).push_back(like(call.value(i), x));
    }
    results = scan_forward(call, std::move(states), inputs);
    samples.resize(results.size());
    for (int i = 0; i < std::ssize(results); ++i) {
      const Tensor x = tensor_in(results[i]);
      samples[i].push_back(i < first - 1 ? x : unslice(x, longest, 0, Dim(0), length));
    }
  }
  for (size_t i = 0; i < results.size(); ++i) results[i] = like(results[i], stack(samples[i]));
  set_values(call, std::move(results));
}

void scan(Call& call) {
  if (call.version() < 9) return scan_batch(call);
  const int first = first_scanned(call, 0), count = call.input_count() - first;
  const Ints axes = each_of(call, "scan_input_axes", count);
  const Ints directions = each_of(call, "scan_input_directions", count);
  Values inputs;
  for (int i = 0; i < count; ++i) {
    const Tensor x = with_axis_moved(call.input(first + i), axes[i], 0);
    inputs.push_back(like(call.value(first + i), directions[i] != 0 ? reversed(x) : x));
  }
  Values results = scan_forward(call, values_of(call, 0, first), inputs);
  const Ints output_axes = each_of(call, "scan_output_axes", results.size() - first);
  const Ints output_directions = each_of(call, "scan_output_directions", output_axes.size());
  for (int i = 0; i < output_axes.size(); ++i) {
    Tensor& x = results[first + i].tensors[0];
    x = with_axis_moved(output_directions[i] != 0 ? reversed(x) : x, 0, output_axes[i]);
  }
  set_values(call, std::move(results));
}

void sequence_map(Call& call) {
  const BlockScript& body = graph_of(call, "body");
  require(call.value().is_sequence, "input 0 must be a sequence");
  const int length = call.value().tensors.size();
  Values results(body.results.size(), {.is_set = true, .is_sequence = true});
  for (int position = 0; position < length; ++position) {
    Values arguments;
    for (int i = 0; i < call.input_count(); ++i) {
      const Held& input = call.value(i);
      require(!input.is_sequence || input.tensors.size() == length,
              "the sequences have {} and {} tensors", length, input.tensors.size());
      arguments.push_back(input.is_sequence ? like(input, input.tensors[position]) : input);
      arguments.back().is_constant = input.is_constant;
    }
    const Values given = call.invocation().frame.run_block(body, std::move(arguments));
    for (size_t i = 0; i < given.size(); ++i) {
      results[i].tensors.push_back(tensor_in(given[i]));
      results[i].element = given[i].element;
    }
  }
  set_values(call, std::move(results));
}

void register_control_flow(OperatorTable& table) {
  table.add({"If", if_else, Carried::kHandles});
  table.add({"Loop", loop, Carried::kHandles});
  table.add({"Scan", scan, Carried::kHandles});
  table.add({"SequenceMap", sequence_map, Carried::kHandles});
}

const OperatorFamily family(register_control_flow);

}  // namespace
}  // namespace sculler::formats::onnx
