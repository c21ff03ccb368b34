// Operators that make tensors from sizes, or draw random numbers.
#include <algorithm>
#include <bit>

#include "formats/onnx/model.h"
#include "formats/onnx/operators/carried.h"
#include "formats/onnx/operators/operands.h"
#include "ops/tracer.h"
#include "sculler/ops/random.h"
#include "sculler/ops/softmax.h"

namespace sculler::formats::onnx {
namespace {

using namespace operands;

void fill(Call& call) {
  const Dims shape = call.sizes_in(0);
  const Attribute* attribute = call.attribute("value");
  if (attribute == nullptr) return call.set(filled(shape, 0, DType::kFloat32));
  require(attribute->tensors.size() == 1, "the attribute value must be a tensor");
  const TensorData& data = attribute->tensors[0];
  const Tensor value = [&] {
    const Tracing paused(nullptr);
    return to_tensor(data);
  }();
  require(value.numel() == 1, "value must have one element, but its shape is {}", value.shape());
  call.set(filled(shape, Scalar::load(value.bytes(), value.dtype()), value.dtype()), 0,
           data.element);
}

Tensor range(Of call, In start) {
  require_one_type(call, 0, 3);
  return range_of(call.number_in(0), call.number_in(1), call.number_in(2), start.dtype(),
                  start.dtype());
}

void set_as(Call& call, In value, Element fallback) {
  const Element to = call.element_named("dtype", fallback);
  call.set(converted(value, element_of(value.dtype()), to), 0, to);
}

void eye_like(Call& call) {
  const Tensor x = call.input();
  require_rank("the input", x, 2);
  const Tensor diagonals = iota(x.dim(1)) - unsqueeze(iota(x.dim(0)), {1});
  set_as(call, equal(diagonals, call.integer("k", 0)), call.element());
}

// A seed gives the same draw at each run.
Tensor key_for(Of call) {
  if (!call.has("seed")) return random_key();
  const Attribute& seed = *call.attribute("seed");
  const int64_t bits = seed.ints.empty()
                           ? std::bit_cast<uint32_t>(static_cast<float>(call.real("seed")))
                           : seed.ints[0];
  return tensor_of_sizes({bits, 0}, DType::kInt64);
}

void draw(Call& call) {
  const bool is_like = call.type().ends_with("Like");
  const Dims shape = is_like ? call.input().shape() : to_dims(call.integers("shape"));
  for (const Dim size : shape)
    require(ensure_at_most(0, size), "the shape {} must not hold a negative size", shape);
  const Element to = call.element_named("dtype", is_like ? call.element() : Element::kFloat32);
  const std::optional<DType> dtype = carrier_of(to);
  if (!dtype || is_carried(to)) fail(ErrorKind::kDType, "dtype must be a float type, not {}", to);
  const Tensor key = key_for(call);
  call.set(call.type().starts_with("RandomNormal")
               ? random_normal(key, shape, call.real("mean", 0), call.real("scale", 1), dtype)
               : random_uniform(key, shape, call.real("low", 0), call.real("high", 1), dtype));
}

void draw_classes(Call& call) {
  const Tensor logits = call.input();
  require_rank("the input", logits, 2);
  set_as(call,
         multinomial(softmax(widened(logits)), key_for(call), call.integer("sample_size", 1), true),
         Element::kInt32);
}

// A node that does not say whether it trains follows the layer.
void drop(Call& call) {
  const Tensor x = call.input();
  const Operand ratio = call.has_input(1) ? call.number_in(1) : Operand(call.real("ratio", 0.5));
  const Operand trains = call.has_input(2) ? call.number_in(2) : Operand(call.is_training());
  const std::optional<Scalar> chance = known(ratio), is_active = known(trains);
  const DType mask_type = call.version() < 10 ? x.dtype() : DType::kBool;
  if ((is_active && is_active->real() == 0) || (chance && chance->real() == 0)) {
    call.set(x, 0, call.element());
    if (call.wants(1)) call.set(ones(x.shape(), mask_type), 1);
    return;
  }
  require(!chance || (chance->real() >= 0 && chance->real() < 1),
          "ratio must be at least 0 and less than 1, not {}", chance.value_or(0));
  // Training with one mask for every step would drop the same units for good.
  const Tensor key = call.is_training() ? random_key() : key_for(call);
  const Tensor p = where(filled({}, trains, DType::kBool), filled({}, ratio, DType::kFloat32), 0.0);
  const Tensor kept = random_uniform(key, x.shape(), 0, 1, DType::kFloat32) >= p;
  const Tensor y = where(kept, widened(x) / (1.0 - p), 0.0);
  call.set(converted(y, element_of(y.dtype()), call.element()), 0, call.element());
  if (call.wants(1)) call.set(as_dtype(kept, mask_type), 1);
}

void register_creation(OperatorTable& table) {
  table.add({"ConstantOfShape", fill});
  add_function(table, "Range", range, Carried::kRefuses, {0, 1, 2});
  table.add({"EyeLike", eye_like, Carried::kHandles});

  const auto add_random = [&](std::string_view types, void (*run)(Call&)) {
    table.add({types, run, Carried::kHandles, {1}, /*is_random=*/true});
  };
  add_random("RandomNormal|RandomNormalLike|RandomUniform|RandomUniformLike", draw);
  add_random("Bernoulli", [](Call& call) {
    set_as(call, bernoulli(widened(call.input()), key_for(call)), call.element());
  });
  add_random("Multinomial", draw_classes);
  add_random("Dropout", drop);
}

const OperatorFamily family(register_creation);

}  // namespace
}  // namespace sculler::formats::onnx
