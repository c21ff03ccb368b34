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

bool is_short_list(Type type) {
  const Dim count = numel(type.shape());
  return count.is_int() && count.value() <= kMaxSizes && (type.rank() <= 1 || count == 1);
}

bool is_size_list(Type type) { return kInteger.contains(type.dtype()) && is_short_list(type); }

using Arithmetic = Dim (*)(Dim, Dim);

Arithmetic arithmetic_of(const std::string& op) {
  if (op == "add") return [](Dim a, Dim b) { return a + b; };
  if (op == "subtract") return [](Dim a, Dim b) { return a - b; };
  if (op == "multiply") return [](Dim a, Dim b) { return a * b; };
  if (op == "floor_divide") return [](Dim a, Dim b) { return a / b; };
  if (op == "remainder") return [](Dim a, Dim b) { return a % b; };
  if (op == "minimum") return [](Dim a, Dim b) { return min(a, b); };
  if (op == "maximum") return [](Dim a, Dim b) { return max(a, b); };
  return nullptr;
}

// In what follows, an element that cannot be told is Dim::unknown().
bool is_whole(const Dims& sizes) { return !sizes.contains(Dim::unknown()); }

Dims elements_of(const Tensor& value) {
  Dims sizes;
  for (int64_t i = 0; i < value.numel(); ++i) {
    sizes.push_back(
        Scalar::load(value.bytes() + i * item_size(value.dtype()), value.dtype()).to_dim());
  }
  return sizes;
}

Dims combined(Arithmetic arithmetic, const Dims& a, const Dims& b, int64_t count) {
  Dims sizes;
  for (int64_t i = 0; i < count; ++i) {
    const Dim x = a[a.size() == 1 ? 0 : i], y = b[b.size() == 1 ? 0 : i];
    sizes.push_back(is_whole({x, y}) ? arithmetic(x, y) : Dim::unknown());
  }
  return sizes;
}

Dims picked(const Dims& sizes, const Dims& positions) {
  Dims part;
  for (const Dim position : positions) {
    const bool is_inside =
        position.is_int() && position.value() >= -sizes.size() && position.value() < sizes.size();
    part.push_back(is_inside ? sizes[(position % sizes.size()).value()] : Dim::unknown());
  }
  return part;
}

std::optional<Dims> sliced(const Node& node, const Dims& sizes) {
  using Bound = std::optional<Dim>;
  const auto step = node.attribute("step").as<int64_t>();
  const SliceRange range(sizes.size(), node.attribute("start").as<Bound>(),
                         node.attribute("stop").as<Bound>(), step);
  if (!range.first.is_int() || !range.count.is_int()) return std::nullopt;
  Dims positions;
  for (int64_t i = 0; i < range.count.value(); ++i) positions.push_back(range.first + i * step);
  return picked(sizes, positions);
}

// 1 or 0.
Dim equality(Dim a, Dim b) {
  if (a == b) return 1;
  return known_at_most(a + 1, b) || known_at_most(b + 1, a) ? Dim(0) : Dim::unknown();
}

Dims chosen(const Dims& conditions, const Dims& a, const Dims& b, int64_t count) {
  Dims sizes;
  for (int64_t i = 0; i < count; ++i) {
    const auto item = [&](const Dims& list) { return list[list.size() == 1 ? 0 : i]; };
    const Dim condition = item(conditions);
    sizes.push_back(condition.is_int() ? item(condition == 0 ? b : a) : Dim::unknown());
  }
  return sizes;
}

// The elements of the node's result, from those of its operands.
std::optional<Dims> follow(const Node& node, int64_t count, FunctionRef<Dims(int)> operand) {
  const std::string& op = node.op().name();
  if (op == "stack" || op == "concat" || op == "cast" || op == "clone" || op == "detach" ||
      op == "reshape" || op == "flatten" || op == "squeeze" || op == "unsqueeze") {
    Dims sizes;
    for (int slot = 0; slot < node.operands().size(); ++slot) {
      const Dims part = operand(slot);
      sizes.append(part.begin(), part.end());
    }
    return sizes;
  }
  if (const Arithmetic arithmetic = arithmetic_of(op))
    return combined(arithmetic, operand(0), operand(1), count);
  // Exporters write `expand` with where(sizes == -1, 1, sizes).
  if (op == "equal") return combined(equality, operand(0), operand(1), count);
  if (op == "where") return chosen(operand(0), operand(1), operand(2), count);
  if (op == "neg") return combined(arithmetic_of("subtract"), {0}, operand(0), count);
  if (op == "broadcast" || op == "expand")
    return combined(arithmetic_of("add"), operand(0), {0}, count);
  if (op == "prod")
    return is_whole(operand(0)) ? std::optional(Dims{numel(operand(0))}) : std::nullopt;
  if (op == "select") return picked(operand(0), {node.attribute("index").as<Dim>()});
  if (op == "index_select" || (op == "gather" && node.operands().size() == 2))
    return picked(operand(0), operand(1));
  if (op == "slice") return sliced(node, operand(0));
  return std::nullopt;
}

// For the ops that cut a list into consecutive pieces.
std::optional<Dims> piece(const Node& node, int index, const Dims& sizes) {
  int64_t first = 0;
  for (int i = 0; i <= index; ++i) {
    if (!is_size_list(node.result(i)->type)) return std::nullopt;
    if (i > 0) first += numel(node.result(i - 1)->type.shape()).value();
  }
  const Dim* start = sizes.begin() + first;
  return Dims(start, start + numel(node.result(index)->type.shape()).value());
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
  const bool is_equality = var->node() != nullptr && var->node()->op().name() == "equal";
  if (!(is_equality ? is_short_list(var->type) : is_size_list(var->type))) return std::nullopt;
  const int64_t count = numel(var->type.shape()).value();
  if (count == 0) return Dims();
  if (var->node() == nullptr || depth == kMaxDepth) return std::nullopt;
  if (const auto number = constant_number(var)) return Dims{number->to_dim()};
  const Node& node = *var->node();
  const std::string& op = node.op().name();
  if (node.is(constant_op())) return elements_of(computed(var));
  if (op == "full") return Dims(count, node.attribute("value").as<Scalar>().to_dim());
  const auto is_short = [](const Var* x) { return x != nullptr && is_short_list(x->type); };
  if (!std::ranges::all_of(node.operands(), is_short)) return std::nullopt;
  const auto operand = [&](int slot) {
    Var* x = node.operand(slot);
    return derived_sizes(x, depth + 1)
        .value_or(Dims(numel(x->type.shape()).value(), Dim::unknown()));
  };
  const bool cuts = op == "split" || op == "chunk" || op == "unbind" || op == "unstack";
  const std::optional<Dims> sizes =
      cuts ? piece(node, var->index(), operand(0)) : follow(node, count, operand);
  const bool fits = sizes && sizes->size() == count;
  return known_sizes_[var] = fits ? *sizes : Dims(count, Dim::unknown());
}

std::optional<Dims> Builder::known_sizes(const Tensor& x) {
  if (!kInteger.contains(x.dtype())) return std::nullopt;
  std::optional<Dims> sizes = derived_sizes(var_for(x), 0);
  return sizes && is_whole(*sizes) ? sizes : std::nullopt;
}

Dims Builder::sizes_of(Var* var) {
  const int64_t count = numel(var->type.shape()).value();
  Dims sizes = derived_sizes(var, 0).value_or(Dims(count, Dim::unknown()));
  if (is_whole(sizes)) return sizes;
  const Tensor list = flatten(tensor_for(var));
  for (int64_t i = 0; i < count; ++i) {
    if (sizes[i] == Dim::unknown()) sizes[i] = sized_by(select(list, 0, i)).dim(0);
  }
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
  const std::optional<Dims> known = known_sizes(x);
  if (known && (known_at_most(0, known->front()) || known_at_most(known->front(), -1)))
    return known->front();
  const Tensor index = as_dtype(x, DType::kInt64);
  return sized_by(where(index < 0, index + length, index)).dim(0);
}

}  // namespace sculler::ir
