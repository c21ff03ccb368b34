#include "rewrite/functions.h"

#include <algorithm>
#include <cmath>

#include "ir/structure.h"

namespace sculler::rewrite {
namespace {

using In = std::span<const Datum>;

constexpr int64_t kMaxListLength = 1024;

ir::Type type(const Datum& tensor) { return std::get<ir::Var*>(tensor)->type; }
bool has_shape(const Datum& tensor) { return type(tensor).kind() != ir::Type::Kind::kOpaque; }
Dim size(const Datum& datum) { return std::get<Dim>(datum); }
const Dims& list(const Datum& datum) { return std::get<Dims>(datum); }
double real(const Datum& datum) { return as_float(datum).value_or(NAN); }

bool follows_from_weights(const ir::Var* var, int& budget) {
  if (var == nullptr || var->is_weight) return true;
  const ir::Node* node = var->node();
  if (node == nullptr || --budget < 0 || !node->regions().empty() || node->has_effect())
    return false;
  return std::ranges::all_of(node->operands(), [&](const ir::Var* operand) {
    return follows_from_weights(operand, budget);
  });
}

Datum at_most(Dim a, Dim b) {
  if (a.is_int() && b.is_int()) return a.value() <= b.value();
  if (known_at_most(a, b)) return true;
  return known_at_most(b + 1, a) ? Datum(false) : Unknown();
}

Datum negation(const Datum& truth) { return is_unknown(truth) ? truth : Datum(!is_true(truth)); }

// An index that may count from the end, counted from the front.
std::optional<int64_t> position(Dim index, int64_t length) {
  if (!index.is_int() || index.value() < -length || index.value() >= length) return std::nullopt;
  return index.value() + (index.value() < 0 ? length : 0);
}

template <class List>
Datum item(In in) {
  const auto& items = std::get<List>(in[0]);
  const std::optional<int64_t> index = position(size(in[1]), items.size());
  return index ? Datum(items[*index]) : Unknown();
}

Datum part(In in) {
  if (!size(in[1]).is_int() || !size(in[2]).is_int()) return Unknown();
  const Dims& items = list(in[0]);
  const auto bound = [&](const Datum& index) {
    const int64_t at = size(index).value();
    return items.begin() + std::clamp<int64_t>(at < 0 ? at + items.size() : at, 0, items.size());
  };
  return Dims(bound(in[1]), std::max(bound(in[1]), bound(in[2])));
}

Datum joined(In in) {
  Dims items = list(in[0]);
  items.append(list(in[1]).begin(), list(in[1]).end());
  return items.size() <= kMaxListLength ? Datum(items) : Unknown();
}

Datum repeated(In in) {
  const Dim count = size(in[1]);
  if (!count.is_int() || count.value() > kMaxListLength / std::max(list(in[0]).size(), 1))
    return Unknown();
  Dims items;
  for (int64_t i = 0; i < count.value(); ++i) items.append(list(in[0]).begin(), list(in[0]).end());
  return items;
}

Datum range(Dim start, Dim stop) {
  if (!start.is_int() || !stop.is_int() || (stop - start).value() > kMaxListLength)
    return Unknown();
  Dims items;
  for (int64_t i = start.value(); i < stop.value(); ++i) items.push_back(i);
  return items;
}

Datum picked(const Dims& items, const Dims& indices) {
  Dims result;
  for (const Dim index : indices) {
    const std::optional<int64_t> at = position(index, items.size());
    if (!at) return Unknown();
    result.push_back(items[*at]);
  }
  return result;
}

Datum inverse(In in) {
  const Dims& perm = list(in[0]);
  Dims result(perm.size(), -1);
  for (int i = 0; i < perm.size(); ++i) {
    const std::optional<int64_t> at = position(perm[i], perm.size());
    if (!at || result[*at] != -1) return Unknown();
    result[*at] = i;
  }
  return result;
}

// As a reduction reads them: counted from the front, sorted, and all if there is none.
Datum reduced_axes(In in) {
  if (!has_shape(in[0])) return Unknown();
  Datum all = range(0, type(in[0]).rank());
  if (list(in[1]).empty()) return all;
  Datum axes = picked(list(all), list(in[1]));
  if (auto* items = std::get_if<Dims>(&axes)) std::ranges::sort(*items, {}, &Dim::bits);
  return axes;
}

Datum constant_value(In in) {
  const std::optional<Scalar> value = ir::constant_number(std::get<ir::Var*>(in[0]));
  return value ? to_datum(*value) : Unknown();
}

std::vector<Function> make_functions() {
  using enum Kind;
  std::vector<Function> all;
  const auto add = [&](std::string_view name, std::initializer_list<Kind> parameters, Kind result,
                       Datum (*run)(In)) { all.push_back({name, parameters, result, run}); };
  add("rank", {kTensor}, kInt,
      [](In in) -> Datum { return has_shape(in[0]) ? Datum(Dim(type(in[0]).rank())) : Unknown(); });
  add("shape", {kTensor}, kInts,
      [](In in) -> Datum { return has_shape(in[0]) ? Datum(type(in[0]).shape()) : Unknown(); });
  add("numel", {kTensor}, kInt, [](In in) -> Datum {
    return has_shape(in[0]) ? Datum(numel(type(in[0]).shape())) : Unknown();
  });
  add("dtype", {kTensor}, kDType, [](In in) -> Datum { return type(in[0]).dtype(); });
  add("same_type", {kTensor, kTensor}, kBool,
      [](In in) -> Datum { return type(in[0]) == type(in[1]); });
  add("is_floating", {kTensor}, kBool,
      [](In in) -> Datum { return kFloating.contains(type(in[0]).dtype()); });
  add("is_integer", {kTensor}, kBool,
      [](In in) -> Datum { return kInteger.contains(type(in[0]).dtype()); });
  add("is_complex", {kTensor}, kBool,
      [](In in) -> Datum { return kComplex.contains(type(in[0]).dtype()); });
  add("is_weight", {kTensor}, kBool,
      [](In in) -> Datum { return is_weight(std::get<ir::Var*>(in[0])); });
  add("is_constant", {kTensor}, kBool,
      [](In in) -> Datum { return !is_unknown(constant_value(in)); });
  add("value", {kTensor}, kFloat, constant_value);
  add("uses", {kTensor}, kInt,
      [](In in) -> Datum { return Dim(std::ssize(std::get<ir::Var*>(in[0])->uses())); });
  add("axes", {kTensor, kInts}, kInts, reduced_axes);

  add("+", {kInt, kInt}, kInt, [](In in) -> Datum { return size(in[0]) + size(in[1]); });
  add("+", {kFloat, kFloat}, kFloat, [](In in) -> Datum { return real(in[0]) + real(in[1]); });
  add("+", {kInts, kInts}, kInts, joined);
  add("-", {kInt, kInt}, kInt, [](In in) -> Datum { return size(in[0]) - size(in[1]); });
  add("-", {kFloat, kFloat}, kFloat, [](In in) -> Datum { return real(in[0]) - real(in[1]); });
  add("-", {kInt}, kInt, [](In in) -> Datum { return 0 - size(in[0]); });
  add("-", {kFloat}, kFloat, [](In in) -> Datum { return -real(in[0]); });
  add("*", {kInt, kInt}, kInt, [](In in) -> Datum { return size(in[0]) * size(in[1]); });
  add("*", {kFloat, kFloat}, kFloat, [](In in) -> Datum { return real(in[0]) * real(in[1]); });
  add("*", {kInts, kInt}, kInts, repeated);
  add("/", {kFloat, kFloat}, kFloat, [](In in) -> Datum { return real(in[0]) / real(in[1]); });
  add("//", {kInt, kInt}, kInt, [](In in) -> Datum {
    return size(in[1]) != 0 ? Datum(size(in[0]) / size(in[1])) : Unknown();
  });
  add("%", {kInt, kInt}, kInt, [](In in) -> Datum {
    return size(in[1]) != 0 ? Datum(size(in[0]) % size(in[1])) : Unknown();
  });
  add("**", {kFloat, kFloat}, kFloat,
      [](In in) -> Datum { return std::pow(real(in[0]), real(in[1])); });
  add("sqrt", {kFloat}, kFloat, [](In in) -> Datum { return std::sqrt(real(in[0])); });
  add("abs", {kInt}, kInt, [](In in) -> Datum { return max(size(in[0]), 0 - size(in[0])); });
  add("abs", {kFloat}, kFloat, [](In in) -> Datum { return std::fabs(real(in[0])); });
  add("min", {kInt, kInt}, kInt, [](In in) -> Datum { return min(size(in[0]), size(in[1])); });
  add("min", {kFloat, kFloat}, kFloat,
      [](In in) -> Datum { return std::fmin(real(in[0]), real(in[1])); });
  add("max", {kInt, kInt}, kInt, [](In in) -> Datum { return max(size(in[0]), size(in[1])); });
  add("max", {kFloat, kFloat}, kFloat,
      [](In in) -> Datum { return std::fmax(real(in[0]), real(in[1])); });

  add("not", {kBool}, kBool, [](In in) { return negation(in[0]); });
  add("<=", {kInt, kInt}, kBool, [](In in) { return at_most(size(in[0]), size(in[1])); });
  add("<=", {kFloat, kFloat}, kBool, [](In in) -> Datum { return real(in[0]) <= real(in[1]); });
  add(">=", {kInt, kInt}, kBool, [](In in) { return at_most(size(in[1]), size(in[0])); });
  add(">=", {kFloat, kFloat}, kBool, [](In in) -> Datum { return real(in[0]) >= real(in[1]); });
  add("<", {kInt, kInt}, kBool, [](In in) { return negation(at_most(size(in[1]), size(in[0]))); });
  add("<", {kFloat, kFloat}, kBool, [](In in) -> Datum { return real(in[0]) < real(in[1]); });
  add(">", {kInt, kInt}, kBool, [](In in) { return negation(at_most(size(in[0]), size(in[1]))); });
  add(">", {kFloat, kFloat}, kBool, [](In in) -> Datum { return real(in[0]) > real(in[1]); });

  add("[]", {kInts, kInt}, kInt, item<Dims>);
  add("[]", {kInts, kInts}, kInts, [](In in) { return picked(list(in[0]), list(in[1])); });
  add("[]", {kTensors, kInt}, kTensor, item<ir::Vars>);
  add("[]", {kFloats, kInt}, kFloat, item<Floats>);
  add("[:]", {kInts, kInt, kInt}, kInts, part);
  add("len", {kInts}, kInt, [](In in) -> Datum { return Dim(list(in[0]).size()); });
  add("len", {kFloats}, kInt, [](In in) -> Datum { return Dim(std::get<Floats>(in[0]).size()); });
  add("len", {kTensors}, kInt,
      [](In in) -> Datum { return Dim(std::get<ir::Vars>(in[0]).size()); });
  add("prod", {kInts}, kInt, [](In in) -> Datum { return numel(list(in[0])); });
  add("range", {kInt}, kInts, [](In in) { return range(0, size(in[0])); });
  add("range", {kInt, kInt}, kInts, [](In in) { return range(size(in[0]), size(in[1])); });
  add("inverse", {kInts}, kInts, inverse);
  return all;
}

// An integer serves as a float, unless it is symbolic.
bool holds(const Datum& datum, Kind kind) {
  return kind == Kind::kFloat ? as_float(datum).has_value() : kind_of(datum) == kind;
}

}  // namespace

bool Function::takes(std::span<const Kind> arguments) const {
  return std::ranges::equal(arguments, parameters, converts_to);
}

Overloads find_function(std::string_view name) {
  static const auto* const all = new std::vector<Function>(make_functions());
  const auto has_name = [&](const Function& function) { return function.name == name; };
  const auto first = std::ranges::find_if(*all, has_name);
  return {first, std::find_if_not(first, all->end(), has_name)};
}

Datum call_function(Overloads overloads, std::span<const Datum> arguments) {
  for (const Function& function : overloads) {
    if (std::ranges::equal(arguments, function.parameters, holds)) return function.run(arguments);
  }
  return Unknown();
}

bool is_weight(const ir::Var* var) {
  int budget = 64;
  return follows_from_weights(var, budget);
}

}  // namespace sculler::rewrite
