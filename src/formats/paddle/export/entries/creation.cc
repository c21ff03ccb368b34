// Entries for tensors made from sizes, numbers and chance. Paddle draws from its own generator.
#include <cmath>

#include "formats/paddle/export/entry.h"
#include "ops/rules.h"
#include "sculler/ops/random.h"

namespace sculler::formats::paddle {
namespace {

using In = const Tensor&;
using Type = Attribute::Type;

Tensor write_full(Writer& w, const Dims& shape, const Scalar& value, DType dtype) {
  if (value.is_symbolic()) return broadcast(w.number(value, dtype, false), shape);
  if (kComplex.contains(dtype)) {
    const DType part = real_dtype(dtype);
    return complex(full(shape, value.real(), part), full(shape, value.imag(), part));
  }
  if (!kMovable.contains(dtype))
    return full(shape, value, kHalf.contains(dtype) ? DType::kFloat32 : DType::kInt64);
  // Both dialects pass the value through a double.
  if (dtype == DType::kInt64 && std::abs(value.real()) >= 0x1p53) {
    constexpr int64_t kWord = int64_t{1} << 32;
    return full(shape, value.to_int() / kWord, dtype) * kWord + value.to_int() % kWord;
  }
  const Tensor stored = Tensor::from_scalar(value, dtype);
  const double number = Scalar::load(stored.bytes(), dtype).real();
  if (!w.is_pir()) {
    Draft op = w.op("fill_constant");
    op.sizes("shape", shape, "ShapeTensor", Type::kInt64).real("value", number);
    op.text("str_value", kFloating.contains(dtype) ? number_text(number)
                                                   : number_text(static_cast<int64_t>(number)));
    return op.dtype("dtype", dtype).flag("force_cpu", false).result();
  }
  if (!all_ints(shape)) {
    Draft op = w.op("full_with_tensor");
    return op.scalar({}, value, dtype).sizes({}, shape).dtype("dtype", dtype).result();
  }
  Draft op = w.op("full");
  op.integers("shape", to_ints(shape), Type::kIntArray).real("value", number, Type::kFloat64);
  return op.dtype("dtype", dtype).place().result();
}

Tensor write_iota(Writer& w, Dim count) {
  const auto bound = [](Dim value) { return full({1}, value, DType::kInt64); };
  Draft op = w.op();
  op.input("Start", bound(0)).input("End", bound(count)).input("Step", bound(1));
  return op.dtype("|dtype", DType::kInt64).place().result();
}

// A draw of the op's shape, in a dtype that Paddle has a kernel for.
Draft begin_draw(Writer& w) {
  Draft op = w.op();
  op.sizes("shape", w.spec().shape, "ShapeTensor", Type::kInt64).place();
  return op;
}

Tensor finish_draw(Writer& w, Draft& op, DType dtype) {
  return op.dtype("dtype", dtype).result("Out", {w.spec().shape, dtype});
}

DType float_for(DType dtype) { return dtype == DType::kFloat64 ? dtype : DType::kFloat32; }

Tensor write_uniform(Writer& w, In /*key*/, const Dims& /*shape*/, double low, double high) {
  Draft op = begin_draw(w);
  op.scalar("min", low, DType::kFloat32).scalar("max", high, DType::kFloat32).integer("seed", 0);
  return finish_draw(w, op, float_for(w.spec().dtype));
}

Tensor write_normal(Writer& w, In key, const Dims& shape, double mean, double deviation) {
  const DType dtype = w.spec().dtype;
  if (kComplex.contains(dtype)) {
    const auto part = [&] {
      return random_normal(key, shape, 0, deviation * std::sqrt(0.5), real_dtype(dtype));
    };
    return complex(part(), part());
  }
  Draft op = begin_draw(w);
  return finish_draw(w, op.real("mean", mean).real("std", deviation).integer("seed", 0),
                     float_for(dtype));
}

Tensor write_integers(Writer& w, In /*key*/, const Dims& /*shape*/, int64_t low, int64_t high) {
  Draft op = begin_draw(w);
  op.integer("low", low).integer("high", high).integer("seed|", 0);
  return finish_draw(w, op, DType::kInt64);
}

Tensor write_multinomial(Writer& w, In x, In /*key*/, Dim samples, bool replacement) {
  Draft op = w.op();
  op.input("X", x).scalar("num_samples", samples, DType::kInt32);
  return op.flag("replacement", replacement).result();
}

Tensor write_check(Writer& w, In condition) {
  Draft op = w.op();
  op.input("Cond", condition).inputs("Data", {condition});
  op.integer("summarize", 1, Type::kInt64).finish();
  return condition;
}

void register_creation(EntryTable& table) {
  table.add({.ops = "full", .write = write_full});
  table.add({.ops = "iota = range|arange", .write = write_iota});
  table.add({.ops = "check_that = assert", .dtypes = DType::kBool, .write = write_check});

  table.add({.ops = "random_key, random_state",
             .write = [](Writer& w) { return zeros(w.spec().shape, DType::kInt64); }});
  table.add({.ops = "random_uniform = uniform_random|uniform", .write = write_uniform});
  table.add({.ops = "random_normal = gaussian_random|gaussian", .write = write_normal});
  table.add({.ops = "random_integers = randint", .write = write_integers});
  table.add({.ops = "multinomial", .write = write_multinomial});
}

const EntryFamily family(register_creation);

}  // namespace
}  // namespace sculler::formats::paddle
