#include "formats/export/op_writer.h"

#include <algorithm>

#include "core/symbolic.h"
#include "ops/dispatch.h"
#include "ops/rules.h"
#include "sculler/ops/manipulation.h"

namespace sculler::formats {
namespace {

struct Written : Traced {
  int variable = 0;
};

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

Specs OpWriter::specs() const {
  Specs specs;
  for (const Tensor& result : *calls_.back().results) specs.push_back(Spec::of(result));
  return specs;
}

Tensor OpWriter::tensor_for(int id, const Spec& spec) {
  auto written = Ref<Written>::make();
  written->variable = id;
  Tensor x = Tensor::storageless(spec.shape, spec.dtype);
  x.impl().traced = std::move(written);
  return x;
}

int OpWriter::variable_of(const Tensor& x) {
  return static_cast<const Written&>(*traced(x).impl().traced).variable;
}

std::optional<Scalar> OpWriter::known_number(const Tensor& x) {
  return x.impl().traced ? static_cast<const Traced&>(*x.impl().traced).number : std::nullopt;
}

std::optional<double> OpWriter::fixed_real(const Tensor& x) {
  const std::optional<Scalar> number = known_number(x);
  if (!number || number->is_symbolic() || kComplex.contains(x.dtype())) return std::nullopt;
  return number->real();
}

void OpWriter::in_inner_scope(FunctionRef<void()> write) {
  const AtExit leave([this, outer = known_] { known_ = outer; });
  write();
}

void OpWriter::learn_sizes(const Tensor& x) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!x.dim(axis).is_int()) known_.sizes.try_emplace(x.dim(axis).bits(), SizeSource{x, axis});
  }
}

void OpWriter::define_size(Dim size, const Tensor& value) {
  known_.sizes.insert_or_assign(size.bits(), SizeSource{as_dtype(value, DType::kInt64), {}});
}

bool OpWriter::is_known(Dim size) const {
  return std::ranges::all_of(symbols_in(size),
                             [&](Dim symbol) { return known_.sizes.contains(symbol.bits()); });
}

Tensor OpWriter::shape_of(const Tensor& x) {
  const int id = variable_of(x);
  if (!known_.shapes.contains(id)) known_.shapes[id] = as_dtype(write_shape(x), DType::kInt64);
  return known_.shapes.at(id);
}

Tensor OpWriter::compute_size(Dim value) {
  const std::optional<symbolic::Formula> formula = symbolic::outermost_formula(value);
  require(formula.has_value(), "the size {} follows from no input", value);
  const Tensor left = size(formula->left), right = size(formula->right);
  using Kind = symbolic::Formula::Kind;
  if (formula->kind == Kind::kSum) return left + right;
  if (formula->kind == Kind::kProduct) return left * right;
  if (formula->kind == Kind::kMinimum) return minimum(left, right);
  if (formula->kind == Kind::kMaximum) return maximum(left, right);
  if (known_at_most(0, formula->left) && known_at_most(0, formula->right))
    return write_quotient(left, right);
  return floor_divide(left, right);
}

Tensor OpWriter::size(Dim value) {
  if (value.is_int()) return number(value, DType::kInt64, false);
  const auto found = known_.sizes.find(value.bits());
  if (found != known_.sizes.end() && !found->second.axis) return found->second.tensor;
  const SizeSource source = found != known_.sizes.end() ? found->second : SizeSource();
  Tensor result =
      source.axis ? select(shape_of(source.tensor), 0, *source.axis) : compute_size(value);
  define_size(value, result);
  return result;
}

Tensor OpWriter::sizes(const Dims& values) {
  TensorList parts;
  for (const Dim value : values) parts.push_back(size(value));
  return stack(parts);
}

Tensor OpWriter::number(const Scalar& value, DType dtype, bool is_weak) {
  const Tensor source =
      value.is_symbolic() ? as_dtype(size(value.to_dim()), dtype) : full({}, value, dtype);
  Tensor x = tensor_for(variable_of(source), {{}, dtype});
  x.impl().is_weak = is_weak;
  static_cast<Traced&>(*x.impl().traced).number = value;
  return x;
}

Tensor OpWriter::resolve(const Tensor& x) {
  if (x.impl().traced) return x;
  require(x.has_storage(), "{}'s operator lacks a result, {}, that is needed", format_, x);
  return constant(x);
}

TensorList OpWriter::run_entry(const OpenCall& open, DTypeSet dtypes, const Op& op, Args args,
                               FunctionRef<TensorList(Args)> write) {
  const std::optional<DType> dtype = main_dtype(op, args);
  const bool is_widened = dtype && widened(*dtype, dtypes) != *dtype;
  // Entries see operands of one dtype, and none that is weak.
  ValueList plain(args.begin(), args.end());
  for (const int index : op.promoted_arguments) {
    for (Tensor& x : plain[index].tensors()) {
      if (!x.defined()) continue;
      const bool is_number = x.impl().is_weak;
      const DType own = is_number && op.promotion != Promotion::kNone ? *dtype : x.dtype();
      const Tensor given = std::exchange(x, Tensor::storageless(x.shape(), x.dtype()));
      bind(x, given);
      x = as_dtype(x, own == *dtype || kHalf.contains(own) ? widened(own, dtypes) : own);
    }
  }
  if (is_widened) return call(op, plain);
  calls_.push_back(open);
  const AtExit close([this] { calls_.pop_back(); });
  return write(plain);
}

void OpWriter::write(const Op& op, Args args, const TensorList& results,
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
  // Runtimes differ in what they make of empty tensors.
  const auto is_empty = [&](const Tensor& x) {
    return !x.defined() || (x.shape().contains(0) &&
                            std::ranges::all_of(x.shape(), [&](Dim n) { return is_known(n); }));
  };
  const bool makes_empty_tensors = op.name() == "full" || op.name() == "complex";
  if (!makes_empty_tensors && std::ranges::all_of(results, is_empty)) {
    for (const Tensor& x : results)
      values.push_back(x.defined() ? full(x.shape(), 0, x.dtype()) : x);
  } else {
    values = write_natively(op, args, results);
  }
  if (!is_complete()) values = write_by_entry(*this, op, args, results);
  if (!is_complete()) {
    require(static_cast<bool>(op.decompose), "{} has no operator for it", format_);
    ValueList copy(args.begin(), args.end());
    values = call_decomposed(op, copy);
    require(is_complete(), "{} has no operator for it", format_);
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
void OpWriter::record(const Op& op, Args args, const TensorList& results,
                      bool /*is_differentiated*/) {
  write(op, args, results, [](int result) { return result == 0; });
}

Tensor OpWriter::with_history_of(const Tensor& value, const Tensor& /*old*/) { return value; }

Tensor OpWriter::read(const Tensor& x) {
  fail(ErrorKind::kCapture, "it reads the values of a tensor, {}, which only a run has", x);
}

Dims OpWriter::sizes_in(const Tensor& x) { return read(x).shape(); }

Dim OpWriter::index_in(const Tensor& x, Dim /*length*/) { return sizes_in(x).front(); }

}  // namespace sculler::formats
