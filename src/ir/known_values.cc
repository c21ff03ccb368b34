// What a builder can tell of a tensor's values without running the graph.
#include <algorithm>

#include "ir/builder.h"
#include "ir/interpreter.h"
#include "ir/structure.h"
#include "ops/rules.h"
#include "ops/slice_range.h"
#include "sculler/access.h"
#include "sculler/grad_mode.h"
#include "sculler/ops/tracing.h"

namespace sculler::ir {
namespace {

constexpr int kMaxDepth = 64;
constexpr int64_t kMaxSizes = 4096;

// Undefined unless only constants lead to the value.
Tensor computed(const Var* var, Map<const Var*, Tensor>& values, int depth) {
  if (const auto found = values.find(var); found != values.end()) return found->second;
  const Node* node = var->node();
  if (node == nullptr || depth == kMaxDepth || node->has_effect()) return {};
  Dims symbols;
  collect_named_symbols(*node, symbols);
  if (!symbols.empty()) return {};
  TensorList operands;
  for (const Var* operand : node->operands()) {
    operands.push_back(operand != nullptr ? computed(operand, values, depth + 1) : Tensor());
    if (operand != nullptr && !operands.back().defined()) return {};
  }
  SymbolBindings none;
  const TensorList results = interpret(*node, operands, none);
  for (int i = 0; i < results.size(); ++i) values[node->result(i)] = results[i];
  return results[var->index()];
}

Tensor computed(const Var* var) {
  const Tracing paused(nullptr);
  const NoGrad no_grad;
  Map<const Var*, Tensor> values;
  const Tensor value = computed(var, values, 0);
  return value.defined() ? readable(value) : value;
}

bool is_size_list(Type type) {
  const Dim count = numel(type.shape());
  return kInteger.contains(type.dtype()) && count.is_int() && count.value() <= kMaxSizes &&
         (type.rank() <= 1 || count == 1);
}

using Arithmetic = Dim (*)(Dim, Dim);

Arithmetic arithmetic_of(const std::string& op) {
  if (op == "add") return [](Dim a, Dim b) { return a + b; };
  if (op == "subtract") return [](Dim a, Dim b) { return a - b; };
  if (op == "multiply") return [](Dim a, Dim b) { return a * b; };
  if (op == "floor_divide") return [](Dim a, Dim b) { return a / b; };
  if (op == "remainder") return [](Dim a, Dim b) { return a % b; };
  return nullptr;
}

}  // namespace

Tensor Builder::read(const Tensor& x) {
  Tensor value = computed(var_for(x));
  if (!value.defined()) {
    fail(ErrorKind::kCapture,
         "Python reads the values of a tensor, {}, which are known only when the graph runs", x);
  }
  return value;
}

// Follows the ops that programs apply to the result of `shape`.
std::optional<Dims> Builder::derived_sizes(Var* var, int depth) {
  if (const auto found = known_sizes_.find(var); found != known_sizes_.end()) return found->second;
  if (var->node() == nullptr || depth == kMaxDepth || !is_size_list(var->type)) return std::nullopt;
  if (const auto number = constant_number(var)) return Dims{number->to_dim()};
  const Node& node = *var->node();
  const std::string& op = node.op().name();
  Dims sizes;
  if (const Tensor value = node.is(constant_op()) ? computed(var) : Tensor(); value.defined()) {
    for (int64_t i = 0; i < value.numel(); ++i) {
      sizes.push_back(
          Scalar::load(value.bytes() + i * item_size(value.dtype()), value.dtype()).to_dim());
    }
    return sizes;
  }
  const bool passes_on = op == "stack" || op == "concat" || op == "cast" || op == "clone" ||
                         op == "detach" || op == "reshape";
  const Arithmetic arithmetic = numel(var->type.shape()) == 1 ? arithmetic_of(op) : nullptr;
  if (!passes_on && arithmetic == nullptr && op != "select" && op != "slice") return std::nullopt;
  for (Var* operand : node.operands()) {
    const std::optional<Dims> part = derived_sizes(operand, depth + 1);
    if (!part) return std::nullopt;
    sizes.append(part->begin(), part->end());
  }
  if (arithmetic != nullptr) return known_sizes_[var] = {arithmetic(sizes[0], sizes[1])};
  if (passes_on || sizes.size() == 1)
    return known_sizes_[var] = var->type.shape().contains(0) ? Dims() : sizes;
  if (op == "select") {
    const Dim index = node.attribute("index").as<Dim>();
    if (!index.is_int()) return std::nullopt;
    return Dims{sizes[(index % sizes.size()).value()]};
  }
  using Bound = std::optional<Dim>;
  const auto step = node.attribute("step").as<int64_t>();
  const SliceRange range(sizes.size(), node.attribute("start").as<Bound>(),
                         node.attribute("stop").as<Bound>(), step);
  if (!range.first.is_int()) return std::nullopt;
  Dims part;
  for (int64_t i = 0; i < range.count.value(); ++i)
    part.push_back(sizes[range.first.value() + i * step]);
  return part;
}

std::optional<Dims> Builder::known_sizes(const Tensor& x) { return derived_sizes(var_for(x), 0); }

Dims Builder::sizes_of(Var* var) {
  if (std::optional<Dims> sizes = derived_sizes(var, 0)) return *sizes;
  const Tensor list = flatten(tensor_for(var));
  Dims sizes;
  for (int64_t i = 0; i < list.size(0); ++i) sizes.push_back(sized_by(select(list, 0, i)).dim(0));
  return known_sizes_[var] = sizes;
}

Dims Builder::sizes_in(const Tensor& x) {
  require_dtype("a tensor that gives sizes", x, kInteger);
  if (!is_size_list(Type::of(x))) {
    fail(ErrorKind::kCapture, "a list of sizes must have a fixed length, unlike {}", x);
  }
  return sizes_of(var_for(x));
}

Dim Builder::index_in(const Tensor& x, Dim length) {
  const std::optional<Dims> known = derived_sizes(var_for(x), 0);
  if (known && (known_at_most(0, known->front()) || known_at_most(known->front(), -1)))
    return known->front();
  const Tensor index = as_dtype(x, DType::kInt64);
  return sized_by(where(index < 0, index + length, index)).dim(0);
}

}  // namespace sculler::ir
