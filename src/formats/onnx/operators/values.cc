// Constants, and the operators that move whole values: sequences and optionals.
#include "formats/onnx/import/frame.h"
#include "formats/onnx/import/runner.h"
#include "ops/rules.h"
#include "ops/tracer.h"
#include "sculler/ops/manipulation.h"

namespace sculler::formats::onnx {
namespace {

template <class List>
Tensor tensor_of(const List& numbers, DType dtype, bool is_list) {
  const Tensor values = Tensor::empty(is_list ? Dims{numbers.size()} : Dims(), dtype);
  for (int i = 0; i < numbers.size(); ++i)
    Scalar(numbers[i]).store(values.bytes() + i * item_size(dtype), dtype);
  return values;
}

void constant(Call& call) {
  const std::vector<Setting>& attributes = call.invocation().step.attributes;
  require(attributes.size() == 1, "it must have one attribute, not {}", attributes.size());
  const std::string_view name = attributes[0].name;
  if (name == "value") {
    const std::vector<TensorData>& tensors = attributes[0].value->tensors;
    require(tensors.size() == 1, "the attribute value must be one tensor");
    return call.set_value(constant_of(tensors[0]));
  }
  const bool is_list = name.ends_with('s');
  Tensor values;
  if (name == "value_int" || name == "value_ints") {
    values =
        tensor_of(is_list ? call.integers(name) : Ints{call.integer(name)}, DType::kInt64, is_list);
  } else if (name == "value_float" || name == "value_floats") {
    values =
        tensor_of(is_list ? call.reals(name) : Floats{call.real(name)}, DType::kFloat32, is_list);
  } else {
    fail(ErrorKind::kNotImplemented, "the attribute {} is not implemented", name);
  }
  call.set_value(Held::of(values, true));
}

void set_number(Call& call, Scalar number) {
  call.set_value(Held::of(Tensor::from_scalar(number, number.dtype()), true));
}

const Held& sequence_in(const Call& call) {
  require(call.value().is_sequence, "input 0 must be a sequence");
  return call.value();
}

void set_sequence(Call& call, TensorList tensors, uint8_t element) {
  for (Tensor& tensor : tensors) tensor = storable(tensor);
  call.set_value({.tensors = std::move(tensors), .is_sequence = true, .element = element});
}

// Counted from the start of a sequence of `length`. It must be at most `last`.
int64_t position_in(const Call& call, int index, int64_t length, int64_t last) {
  const int64_t position = call.has_input(index) ? whole(call.scalar_in(index)) : last;
  if (position < -length || position > last || last < 0) {
    fail(ErrorKind::kOutOfRange, "the position {} is outside a sequence of {} tensors", position,
         length);
  }
  return position < 0 ? position + length : position;
}

void require_same_element(Element first, Element other) {
  if (first == other) return;
  fail(ErrorKind::kDType, "a sequence of {} cannot hold {}", first, other);
}

void sequence_construct(Call& call) {
  for (int i = 1; i < call.input_count(); ++i)
    require_same_element(call.element(), call.element(i));
  set_sequence(call, call.inputs(), call.value().element);
}

void sequence_empty(Call& call) {
  set_sequence(call, {}, carried_code(call.element_named("dtype", Element::kFloat32)));
}

void sequence_insert(Call& call) {
  Held sequence = usable(sequence_in(call));
  const int length = sequence.tensors.size();
  if (length > 0) require_same_element(element_in(sequence), call.element(1));
  sequence.tensors.insert(position_in(call, 2, length, length), call.input(1));
  sequence.is_constant = false;
  sequence.element = call.value(1).element;
  call.set_value(std::move(sequence));
}

void sequence_erase(Call& call) {
  Held sequence = sequence_in(call);
  const int length = sequence.tensors.size();
  sequence.tensors.erase(position_in(call, 1, length, length - 1));
  call.set_value(std::move(sequence));
}

void sequence_at(Call& call) {
  const Held& sequence = sequence_in(call);
  const int length = sequence.tensors.size();
  require(call.has_input(1), "the position is missing");
  Held one =
      Held::of(sequence.tensors[position_in(call, 1, length, length - 1)], sequence.is_constant);
  one.element = sequence.element;
  call.set_value(std::move(one));
}

// How many parts a sequence gets must be known, though their sizes need not be.
Dims parts_of(Dim length, int64_t size) {
  require(size > 0, "the parts' size must be positive, not {}", size);
  if (!length.is_int())
    fail(ErrorKind::kCapture, "the length of a sequence depends on the size {}", length);
  constexpr int64_t kMaxParts = 1 << 24;
  const int64_t count = length.value() / size;
  require(count <= kMaxParts, "a sequence may have {} tensors, not {}", kMaxParts, count);
  Dims parts(count, size);
  if (length.value() % size != 0) parts.push_back(length.value() % size);
  return parts;
}

void split_to_sequence(Call& call) {
  const Tensor x = call.input();
  require(x.rank() > 0, "a 0-D tensor cannot be split");
  const int64_t axis = normalize_axis(call.integer("axis", 0), x.rank());
  const bool has_sizes = call.has_input(1);
  const Dims parts = has_sizes && call.input(1).rank() > 0
                         ? call.sizes_in(1)
                         : parts_of(x.dim(axis), has_sizes ? whole(call.scalar_in(1)) : 1);
  for (const Dim part : parts) require(ensure_at_most(0, part), "a part has the size {}", part);
  TensorList tensors;
  if (!has_sizes && !call.flag("keepdims", true)) {
    tensors = unbind(x, axis);
  } else if (!parts.empty() || x.dim(axis) != 0) {
    tensors = split(x, parts, axis);
  }
  set_sequence(call, std::move(tensors), call.value().element);
}

void concat_from_sequence(Call& call) {
  const TensorList tensors = usable(sequence_in(call)).tensors;
  require(!tensors.empty(), "the sequence is empty");
  const int64_t axis = call.integer("axis");
  call.set(call.flag("new_axis", false) ? stack(tensors, axis) : concat(tensors, axis));
}

bool has_element(const Call& call) {
  return call.has_input(0) && (call.value().is_sequence || !call.value().tensors.empty());
}

void optional_get_element(Call& call) {
  require(has_element(call), "the optional is empty");
  call.set_value(call.value());
}

void register_values(OperatorTable& table) {
  const auto add = [&](std::string_view type, void (*run)(Call&)) {
    table.add({type, run, Carried::kHandles});
  };
  add("Constant", constant);
  add("Identity", [](Call& call) { call.set_value(call.value()); });
  add("SequenceConstruct", sequence_construct);
  add("SequenceEmpty", sequence_empty);
  add("SequenceInsert", sequence_insert);
  add("SequenceErase", sequence_erase);
  add("SequenceAt", sequence_at);
  add("SequenceLength", [](Call& call) { set_number(call, sequence_in(call).tensors.size()); });
  add("SplitToSequence", split_to_sequence);
  table.add({"ConcatFromSequence", concat_from_sequence, Carried::kMoves});
  add("Optional", [](Call& call) { call.set_value(call.has_input(0) ? call.value() : Held()); });
  add("OptionalHasElement", [](Call& call) { set_number(call, has_element(call)); });
  add("OptionalGetElement", optional_get_element);
}

const OperatorFamily family(register_values);

}  // namespace
}  // namespace sculler::formats::onnx
