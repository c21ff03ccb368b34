#include "formats/paddle/export/writer.h"

#include <algorithm>
#include <cmath>

#include "core/symbolic.h"
#include "formats/paddle/export/entry.h"
#include "ops/dispatch.h"
#include "ops/rules.h"
#include "sculler/access.h"
#include "sculler/ops/manipulation.h"

namespace sculler::formats::paddle {
namespace {

using Type = Attribute::Type;

constexpr int64_t kPaddle262 = 2006002;

struct Written : Traced {
  VariableId variable = kNoVariable;
};

// Calls `restore` when the scope ends, by an exception too.
template <class Function>
struct AtExit {
  Function restore;
  ~AtExit() { restore(); }
};
template <class Function>
AtExit(Function) -> AtExit<Function>;

std::vector<Scalar> elements_of(const Tensor& data) {
  const Tracing paused(nullptr);
  const Tensor dense = readable(data);
  std::vector<Scalar> elements;
  elements.reserve(dense.numel());
  for (int64_t i = 0; i < dense.numel(); ++i)
    elements.push_back(Scalar::load(dense.bytes() + i * item_size(dense.dtype()), dense.dtype()));
  return elements;
}

Variable variable_like(const Spec& spec) {
  Ints shape;
  for (const Dim size : spec.shape) shape.push_back(size.is_int() ? size.value() : -1);
  return {.dtype = spec.dtype, .shape = shape, .stop_gradient = !kInexact.contains(spec.dtype)};
}

// The dtype that the op computes in. A bare number may be wider.
std::optional<DType> main_dtype(const Op& op, Args args) {
  std::optional<DType> of_number;
  for (const int index : op.promoted_arguments) {
    for (const Tensor& x : args[index].tensors()) {
      if (!x.defined()) continue;
      if (!x.impl().is_weak) return x.dtype();
      of_number = of_number.value_or(x.dtype());
    }
  }
  return of_number;
}

DType widened(DType dtype, DTypeSet allowed) {
  if (allowed.contains(dtype) || kComplex.contains(dtype)) return dtype;
  if (kHalf.contains(dtype)) return DType::kFloat32;
  return kIntegral.contains(dtype) && allowed.contains(DType::kInt64) ? DType::kInt64
                                                                      : DType::kFloat64;
}

}  // namespace

Writer::Writer(Dialect dialect) {
  program_.dialect = dialect;
  program_.blocks.emplace_back();
  // Paddle upgrades a PIR file of an earlier version, so the first serves every release.
  program_.version = is_pir() ? 1 : kPaddle262;
  if (!is_pir()) program_.operator_versions = {{"leaky_relu", 1}};
}

Specs Writer::specs() const {
  Specs specs;
  for (const Tensor& result : *calls_.back().results) specs.push_back(Spec::of(result));
  return specs;
}

VariableId Writer::declare(const Spec& spec) {
  program_.variables.push_back(variable_like(spec));
  program_.variables.back().block = block_;
  return static_cast<VariableId>(program_.variables.size()) - 1;
}

VariableId Writer::declare_list(const Specs& specs) {
  Variable list = {.kind = Variable::Kind::kTensorList, .block = block_};
  for (const Spec& spec : specs) {
    list.elements.push_back(variable_like(spec));
    list.stop_gradient &= list.elements.back().stop_gradient;
  }
  program_.variables.push_back(std::move(list));
  return static_cast<VariableId>(program_.variables.size()) - 1;
}

Tensor Writer::tensor_for(VariableId id, const Spec& spec) {
  auto written = Ref<Written>::make();
  written->variable = id;
  Tensor x = Tensor::storageless(spec.shape, spec.dtype);
  x.impl().traced = std::move(written);
  return x;
}

VariableId Writer::variable_of(const Tensor& x) {
  return static_cast<const Written&>(*traced(x).impl().traced).variable;
}

std::optional<Scalar> Writer::known_number(const Tensor& x) {
  return x.impl().traced ? static_cast<const Traced&>(*x.impl().traced).number : std::nullopt;
}

void Writer::append(Operation operation) {
  program_.blocks[block_].operations.push_back(std::move(operation));
}

int Writer::write_block(FunctionRef<void(int)> write) {
  const AtExit leave{[this, outer = block_, known = known_] {
    block_ = outer;
    known_ = known;
  }};
  program_.blocks.push_back({.parent = block_});
  const int block = block_ = static_cast<int>(program_.blocks.size()) - 1;
  write(block);
  return block;
}

void Writer::learn_sizes(const Tensor& x) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!x.dim(axis).is_int()) known_.sizes.try_emplace(x.dim(axis).bits(), SizeSource{x, axis});
  }
}

void Writer::define_size(Dim size, const Tensor& value) {
  known_.sizes.insert_or_assign(size.bits(), SizeSource{as_dtype(value, DType::kInt64), {}});
}

bool Writer::is_known(Dim size) const {
  return std::ranges::all_of(symbols_in(size),
                             [&](Dim symbol) { return known_.sizes.contains(symbol.bits()); });
}

Tensor Writer::shape_of(const Tensor& x) {
  const VariableId id = variable_of(x);
  if (!known_.shapes.contains(id)) {
    const Spec spec = {{x.rank()}, is_pir() ? DType::kInt64 : DType::kInt32};
    const Tensor shape = op("shape|shape64").input("Input", x).result("Out", spec);
    known_.shapes[id] = as_dtype(shape, DType::kInt64);
  }
  return known_.shapes.at(id);
}

Tensor Writer::compute_size(Dim value) {
  const std::optional<symbolic::Formula> formula = symbolic::outermost_formula(value);
  require(formula.has_value(), "the size {} follows from no input", value);
  const Tensor left = size(formula->left), right = size(formula->right);
  using Kind = symbolic::Formula::Kind;
  if (formula->kind == Kind::kSum) return left + right;
  if (formula->kind == Kind::kProduct) return left * right;
  if (formula->kind == Kind::kMinimum) return minimum(left, right);
  if (formula->kind == Kind::kMaximum) return maximum(left, right);
  // However Paddle rounds, it is right for these.
  if (known_at_most(0, formula->left) && known_at_most(0, formula->right)) {
    Draft quotient = op("elementwise_floordiv|floor_divide");
    quotient.input("X", left).input("Y", right).integer("axis|", -1);
    return quotient.result("Out", Spec::of(left));
  }
  return floor_divide(left, right);
}

Tensor Writer::size(Dim value) {
  if (value.is_int()) return number(value, DType::kInt64, false);
  const auto found = known_.sizes.find(value.bits());
  if (found != known_.sizes.end() && !found->second.axis) return found->second.tensor;
  const SizeSource source = found != known_.sizes.end() ? found->second : SizeSource();
  Tensor result =
      source.axis ? select(shape_of(source.tensor), 0, *source.axis) : compute_size(value);
  define_size(value, result);
  return result;
}

Tensor Writer::sizes(const Dims& values) {
  if (is_pir() && all_ints(values)) {
    Draft list = op("full_int_array");
    list.integers("value", to_ints(values), Type::kInt64).dtype("dtype", DType::kInt64).place();
    return list.result({}, {{values.size()}, DType::kInt64});
  }
  TensorList parts;
  for (const Dim value : values) parts.push_back(size(value));
  return stack(parts);
}

Tensor Writer::number(const Scalar& value, DType dtype, bool is_weak) {
  const Tensor source =
      value.is_symbolic() ? as_dtype(size(value.to_dim()), dtype) : full({}, value, dtype);
  Tensor x = tensor_for(variable_of(source), {{}, dtype});
  x.impl().is_weak = is_weak;
  static_cast<Traced&>(*x.impl().traced).number = value;
  return x;
}

bool fits_in_program(const Tensor& data) {
  if (data.numel() <= 1) return true;
  if (!(DType::kFloat32 | kIntegral).contains(data.dtype())) return false;
  return std::ranges::all_of(elements_of(data), [&](const Scalar& element) {
    return data.dtype() == DType::kFloat32 ? std::isfinite(element.real())
                                           : std::abs(element.real()) < 0x1p53;
  });
}

Tensor Writer::constant(const Tensor& data) {
  const std::vector<Scalar> elements = elements_of(data);
  if (elements.empty()) return zeros_like(data);
  if (elements.size() == 1) {
    return data.rank() == 0 ? number(elements[0], data.dtype(), false)
                            : full(data.shape(), elements[0], data.dtype());
  }
  const bool is_real = kFloating.contains(data.dtype());
  const DType stored = is_real                         ? DType::kFloat32
                       : data.dtype() == DType::kInt64 ? DType::kInt64
                                                       : DType::kInt32;
  const Spec spec = {data.shape(), stored};
  Draft values = op("assign_value|assign_value_");
  if (is_pir()) values.input({}, zeros(spec.shape, stored));
  values.integers("shape", to_ints(spec.shape)).dtype("dtype", stored).place();
  Attribute list = {.name = "values", .type = Type::kFloat64, .is_list = true};
  if (!is_pir()) {
    list.name = (is_real ? "fp32" : to_string(stored)) + "_values";
    list.type = is_real ? Type::kFloat32 : (stored == DType::kInt64 ? Type::kInt64 : Type::kInt32);
  }
  for (const Scalar& element : elements)
    list.numbers.push_back(is_pir() || is_real ? Scalar(element.real()) : Scalar(element.to_int()));
  values.operation().attributes.push_back(std::move(list));
  return as_dtype(values.result("Out", spec), data.dtype());
}

Tensor Writer::resolve(const Tensor& x) {
  if (x.impl().traced) return x;
  require(x.has_storage(), "Paddle's operator lacks a result, {}, that is needed", x);
  return constant(x);
}

TensorList Writer::run_entry(const Entry& entry, const Op& op, Args args,
                             const TensorList& results) {
  const std::optional<DType> dtype = main_dtype(op, args);
  const bool is_widened = dtype && widened(*dtype, entry.dtypes) != *dtype;
  // Entries see operands of one dtype, and none that is weak.
  ValueList plain(args.begin(), args.end());
  for (const int index : op.promoted_arguments) {
    for (Tensor& x : plain[index].tensors()) {
      if (!x.defined()) continue;
      const bool is_number = x.impl().is_weak;
      const DType own = is_number && op.promotion != Promotion::kNone ? *dtype : x.dtype();
      const Tensor given = std::exchange(x, Tensor::storageless(x.shape(), x.dtype()));
      bind(x, given);
      x = as_dtype(x, own == *dtype || kHalf.contains(own) ? widened(own, entry.dtypes) : own);
    }
  }
  if (is_widened) return call(op, plain);
  calls_.push_back({entry.ops, &results});
  const AtExit close{[this] { calls_.pop_back(); }};
  return entry.write(*this, plain);
}

void Writer::write(const Op& op, Args args, const TensorList& results,
                   FunctionRef<bool(int)> is_wanted) {
  TensorList values;
  const auto has = [&](int i) {
    return i < values.size() && values[i].defined() && values[i].impl().traced;
  };
  const auto is_complete = [&] {
    for (int i = 0; i < results.size(); ++i) {
      if (results[i].defined() && is_wanted(i) && !has(i)) return false;
    }
    return true;
  };
  // Paddle's kernels differ in what they make of empty tensors.
  const auto is_empty = [&](const Tensor& x) {
    return !x.defined() || (x.shape().contains(0) &&
                            std::ranges::all_of(x.shape(), [&](Dim n) { return is_known(n); }));
  };
  const bool makes_empty_tensors = op.name() == "full" || op.name() == "complex";
  if (!makes_empty_tensors && std::ranges::all_of(results, is_empty)) {
    for (const Tensor& x : results)
      values.push_back(x.defined() ? full(x.shape(), 0, x.dtype()) : x);
  } else if (const Entry* entry = find_entry(op.name())) {
    values = run_entry(*entry, op, args, results);
  }
  if (!is_complete()) {
    require(static_cast<bool>(op.decompose), "Paddle has no operator for it");
    ValueList copy(args.begin(), args.end());
    values = call_decomposed(op, copy);
    require(is_complete(), "Paddle has no operator for it");
  }
  for (int i = 0; i < results.size(); ++i) {
    if (!results[i].defined() || !has(i)) continue;
    bind(results[i], as_dtype(values[i], results[i].dtype()));
    if (!std::ranges::all_of(results[i].shape(), [&](Dim n) { return is_known(n); }))
      learn_sizes(results[i]);
  }
}

// Callers within a decomposition seldom want more than the first result, and `resolve` tells those
// that do.
void Writer::record(const Op& op, Args args, const TensorList& results,
                    bool /*is_differentiated*/) {
  write(op, args, results, [](int result) { return result == 0; });
}

Tensor Writer::with_history_of(const Tensor& value, const Tensor& /*old*/) { return value; }

Tensor Writer::read(const Tensor& x) {
  fail(ErrorKind::kCapture, "it reads the values of a tensor, {}, which only a run has", x);
}

Dims Writer::sizes_in(const Tensor& x) { return read(x).shape(); }

Dim Writer::index_in(const Tensor& x, Dim /*length*/) { return sizes_in(x).front(); }

}  // namespace sculler::formats::paddle
