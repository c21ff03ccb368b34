// Tensor arrays and PIR's lists, and the operators that only pass a variable on. Under a capture an
// array is still a list of tensors, so its length and the positions in it must be constants. An
// export packs an array for which they are not.
#include "formats/paddle/import/lists.h"

#include <algorithm>

#include "formats/held.h"
#include "formats/paddle/import/frame.h"
#include "formats/paddle/import/packed_array.h"
#include "ops/dormant.h"
#include "ops/rules.h"
#include "ops/slice_range.h"
#include "sculler/ops/manipulation.h"

namespace sculler::formats::paddle {
namespace {

Cell only_cell(const std::vector<Binding>& slots, Call::Name name) {
  const Cells& cells = cells_in(slots, name);
  require(cells.size() == 1 && cells[0] != kNoVariable, "{} must be one variable", name);
  return cells[0];
}

const Held& held_in(const Call& call, Call::Name slot) {
  return call.frame().read(only_cell(call.step().inputs, slot));
}

void give(Call& call, Call::Name slot, Held value) {
  value.is_set = true;
  for (const Cell cell : cells_in(call.step().outputs, slot)) call.frame().write(cell, value);
}

int64_t position_in(const Held& list, int64_t index) {
  const int64_t length = list.tensors.size();
  if (index < -length || index >= length)
    fail(ErrorKind::kOutOfRange, "index {} is out of range for {} tensors", index, length);
  return index < 0 ? index + length : index;
}

Held element_of(const Held& list, int64_t index) {
  return Held::of(list.tensors[position_in(list, index)], list.is_constant);
}

Held part_of(const Held& list, int64_t start, int64_t stop) {
  const SliceRange range(list.tensors.size(), start, stop, 1);
  const Tensor* first = list.tensors.begin() + range.first.value();
  return {{first, first + range.count.value()}, {}, true, list.is_constant};
}

// Whether the step must work on the array as a PackedArray, given the slot of a position in it.
bool needs_packing(const Call& call, const Held& array, Call::Name position) {
  return PackedArray::is_in(array) ||
         (is_exporting() && call.has_input(position) && !is_at_hand(held_in(call, position)));
}

// Counted from the start.
Dim position_in(const Call& call, Call::Names names, const PackedArray& array) {
  const Dims given = call.positions(names, {array.length()});
  require(given.size() == 1, "a position must be one number, not {}", given.size());
  return known_at_most(given[0], -1) ? given[0] + array.length() : given[0];
}

void write_into_array(Call& call) {
  // Positions that are skipped get empty tensors, which are not worth any number of.
  constexpr int64_t kMaxGap = 1 << 16;
  Frame& frame = call.frame();
  const Tensor x = call.input("X");
  const Cell target = only_cell(call.step().outputs, "Out");
  const Cell source = call.is_pir() ? only_cell(call.step().inputs, "Array") : target;
  if (needs_packing(call, frame.read(source), "I")) {
    PackedArray array(frame.read(source), Held::of(x));
    array.write(call.size({"I"}), x);
    return frame.write(target, array.held());
  }
  const int64_t index = call.integer("I");
  const int64_t length = frame.read(source).tensors.size();
  require(index >= 0 && index <= length + kMaxGap, "cannot write at {} into an array of {} tensors",
          index, length);
  // Taking it out makes a loop that appends linear in time.
  Held array = usable(source == target ? std::move(frame.state[source]) : Held(frame.read(source)));
  if (index >= length) array.tensors.resize(index + 1, index > length ? zeros({0}, x.dtype()) : x);
  array.tensors[index] = x;
  array.is_set = true;
  array.is_constant = frame.computes_constants;
  frame.write(target, std::move(array));
}

void pop_from_array(Call& call) {
  Held array = held_in(call, "X");
  if (PackedArray::is_in(array)) {
    PackedArray packed(array);
    const int64_t given = call.integer("index", -1);
    const Dim position = given < 0 ? packed.length() + given : given;
    call.set("Out", packed.at(position));
    packed.erase(position);
    return give(call, "Array", packed.held());
  }
  const int64_t index = position_in(array, call.integer("index", -1));
  give(call, "Out", element_of(array, index));
  array.tensors.erase(index);
  give(call, "Array", std::move(array));
}

void array_to_tensor(Call& call) {
  const int64_t axis = call.integer("axis", 0);
  const bool stacks = call.flag("use_stack", false);
  if (const Held& held = held_in(call, "X"); PackedArray::is_in(held)) {
    const PackedArray array(held);
    call.set("Out", stacks ? array.stacked(axis) : array.concatenated(axis));
    return call.set("OutIndex", cast(array.sizes_along(axis), DType::kInt32));
  }
  const TensorList tensors = call.inputs("X");
  require(!tensors.empty(), "the array is empty");
  call.set("Out", stacks ? stack(tensors, axis) : concat(tensors, axis));
  if (!call.wants("OutIndex")) return;
  Dims lengths;
  for (const Tensor& x : tensors) {
    const bool has_axis = axis >= -x.rank() && axis < x.rank();
    lengths.push_back(has_axis ? x.dim(axis) : 1);
  }
  call.set("OutIndex", tensor_of_sizes(lengths, DType::kInt32));
}

void combine(Call& call) {
  const std::vector<Held> values = call.frame().read_all(cells_in(call.step().inputs, "X"));
  Held list = {.is_constant = std::ranges::all_of(values, &Held::is_constant)};
  for (const Held& value : values) {
    if (PackedArray::is_in(value))
      fail(ErrorKind::kCapture, "the length of a tensor array in the list is not fixed");
    for (const Tensor& x : value.tensors)
      list.tensors.push_back(list.is_constant ? x : usable(value, x));
  }
  give(call, "Out", std::move(list));
}

void split_list(Call& call) {
  const Held& list = held_in(call, "X");
  std::vector<Held> elements(list.tensors.size());
  for (int i = 0; i < list.tensors.size(); ++i) elements[i] = element_of(list, i);
  call.frame().write_all(cells_in(call.step().outputs, "Out"), std::move(elements));
}

void pass_on(Call& call) { give(call, "Out", held_in(call, "X")); }

void element_at(Call& call, Call::Names index) {
  const Held& held = held_in(call, "X");
  if (!needs_packing(call, held, *index.begin()))
    return give(call, "Out", element_of(held, call.size(index).value()));
  const PackedArray array(held);
  call.set("Out", array.at(position_in(call, index, array)));
}

void slice_array(Call& call, Call::Name input) {
  const Held& array = held_in(call, input);
  const bool gives_array = call.frame().is_array(only_cell(call.step().outputs, "Out"));
  if (PackedArray::is_in(array)) {
    PackedArray packed(array);
    const Dim first = position_in(call, {"StartsTensor", "StartsTensorList", "starts"}, packed);
    if (!gives_array) return call.set("Out", packed.at(first));
    packed.keep(max(first, 0),
                max(position_in(call, {"EndsTensor", "EndsTensorList", "ends"}, packed), 0));
    return give(call, "Out", packed.held());
  }
  const Dim start = call.size({"StartsTensor", "StartsTensorList", "starts"});
  const Dim stop = call.size({"EndsTensor", "EndsTensorList", "ends"});
  give(
      call, "Out",
      gives_array ? part_of(array, start.value(), stop.value()) : element_of(array, start.value()));
}

void register_lists(OperatorTable& table) {
  table.add({.pir = "create_array() -> Out", .run = [](Call& call) { call.set_all("Out", {}); }});
  table.add({.desc = "write_to_array",
             .pir = "array_write(Array, X, I) -> Out",
             .run = write_into_array});
  table.add({.desc = "read_from_array",
             .pir = "array_read(X, I) -> Out; slice_array_dense(X, I) -> Out",
             .run = [](Call& call) { element_at(call, {"I"}); }});
  table.add({.desc = "lod_array_length", .pir = "array_length(X) -> Out", .run = [](Call& call) {
               const Held& array = held_in(call, "X");
               const Tensor length =
                   tensor_of_sizes({PackedArray::is_in(array) ? PackedArray(array).length()
                                                              : Dim(array.tensors.size())},
                                   DType::kInt64);
               const Variable* declared = call.declared_output("Out");
               const bool is_scalar = declared && declared->shape && declared->shape->empty();
               call.set("Out", is_scalar ? reshape(length, {}) : length);
             }});
  table.add({.pir = "array_pop(X) -> Array, Out", .run = pop_from_array});
  table.add({.pir = "slice_array(X, starts, ends) -> Out",
             .run = [](Call& call) { slice_array(call, "X"); }});
  table.add({.desc = "tensor_array_to_tensor",
             .pir = "array_to_tensor|tensor_array_to_tensor(X) -> Out, OutIndex",
             .run = array_to_tensor});

  table.add({.pir = "builtin.combine(X) -> Out", .run = combine});
  table.add({.pir = "builtin.split(X) -> Out", .run = split_list});
  table.add(
      {.pir = "builtin.slice(X) -> Out", .run = [](Call& call) { element_at(call, {"index"}); }});

  table.add({.desc = "share_data|rnn_memory_helper",
             .pir = "share_data|assign_array|shadow_feed(X) -> Out; assign_out(X, Target) -> Out",
             .run = pass_on});
  table.add(
      {.desc = "increment", .pir = "increment(X) -> Out with step = value", .run = [](Call& call) {
         const Tensor x = call.input("X");
         const double step = call.real("step", 1.0);
         const bool is_whole = kIntegral.contains(x.dtype());
         call.set("Out", is_whole ? x + call.integer("step", 1) : x + step);
       }});
}

const OperatorFamily family(register_lists);

}  // namespace

bool run_on_array(Call& call) {
  const bool is_slice = call.type() == "slice";
  if (!is_slice && call.type() != "assign") return false;
  const Call::Name input = is_slice ? "Input" : "X";
  const Cells& cells = cells_in(call.step().inputs, input);
  if (cells.size() != 1 || !call.frame().is_array(cells[0])) return false;
  is_slice ? slice_array(call, input) : pass_on(call);
  return true;
}

}  // namespace sculler::formats::paddle
