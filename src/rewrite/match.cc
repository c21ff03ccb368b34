#include "rewrite/match.h"

#include <algorithm>
#include <cmath>

#include "ir/structure.h"

namespace sculler::rewrite {
namespace {

using ir::Node;
using ir::Var;
using Form = Term::Form;
// What remains to be matched. A step that it refuses undoes itself and tries its next way.
using Rest = FunctionRef<bool()>;

constexpr int kMaxSteps = 1'000'000;

// `~` allows what a constant written to five or six digits is off by; in float64, to twelve.
double tolerance(DType dtype) { return dtype == DType::kFloat64 ? 1e-11 : 1e-5; }

// A constant with more axes than the other operands would add them to the result.
bool adds_axes(const Var* var, const Node* user) {
  return var->type.rank() > 0 && user != nullptr &&
         std::ranges::none_of(user->operands(), [&](const Var* other) {
           return other != nullptr && other != var && other->type.rank() >= var->type.rank();
         });
}

bool is_number(const Term& literal, const Var* var, const Node* user) {
  const std::optional<Scalar> held = ir::constant_number(var);
  if (!held || held->is_symbolic() || held->imag() != 0 || adds_axes(var, user)) return false;
  const DType dtype = var->type.dtype();
  const bool* truth = std::get_if<bool>(&literal.literal);
  const Datum wanted = truth != nullptr ? Datum(Dim(*truth ? 1 : 0)) : literal.literal;
  if (kIntegral.contains(dtype)) return is_true(are_equal(wanted, to_datum(*held)));
  const double exact = as_float(wanted).value_or(NAN), actual = held->real();
  std::array<double, 2> element{};
  Scalar(exact).store(element.data(), dtype);
  const double rounded = Scalar::load(element.data(), dtype).real();
  if (actual == rounded) return std::signbit(actual) == std::signbit(rounded);
  return literal.is_approximate && std::isfinite(exact) &&
         std::fabs(actual - exact) <= tolerance(dtype) * std::fabs(exact);
}

class Matcher {
 public:
  Matcher(const Rule& rule, Match& match) : rule_(rule), match_(match) {
    match.bindings.clear();
    match.bindings.resize(rule.names.size(), Unknown());
    match.nodes.clear();
  }

  bool run(Node& node, Rest accept) {
    return root(rule_.roots[0], node, [&] { return other_roots(1, accept); });
  }

 private:
  // While matching, Unknown marks the names that are not bound.
  bool bind(int slot, const Datum& value, Rest rest) {
    if (slot < 0) return rest();
    Datum& bound = match_.bindings[slot];
    if (!is_unknown(bound)) return is_true(are_equal(bound, value)) && rest();
    bound = value;
    if (rest()) return true;
    bound = Unknown();
    return false;
  }

  static Datum datum_of(Var* var) { return var != nullptr ? Datum(var) : None(); }

  bool bind_results(const Assignment& definition, const Node& node, int index, Rest rest) {
    if (std::cmp_equal(index, definition.slots.size())) return rest();
    return index < node.results().size() &&
           bind(
               definition.slots[index], datum_of(node.result(index)),
               [&] { return bind_results(definition, node, index + 1, rest); });
  }

  bool defined_by(const Assignment& definition, Node& node, Rest rest) {
    return node.is(*definition.value.op) &&
           bind_results(definition, node, 0, [&] { return op(definition.value, node, rest); });
  }

  bool name(const Term& term, Var* var, const Node* user, Rest rest) {
    if (var == nullptr) return term.is_optional && bind(term.slot, None(), rest);
    const int index = rule_.names[term.slot].definition;
    if (index < 0 || !is_unknown(match_.bindings[term.slot])) return bind(term.slot, var, rest);
    const Assignment& definition = rule_.source[index];
    if (definition.value.form != Form::kOp)
      return bind(term.slot, var, [&] { return tensor(definition.value, var, user, rest); });
    return var->node() != nullptr &&
           bind(term.slot, var, [&] { return defined_by(definition, *var->node(), rest); });
  }

  bool tensor(const Term& term, Var* var, const Node* user, Rest rest) {
    require(++steps_ <= kMaxSteps, "its pattern matches in too many ways to try");
    switch (term.form) {
      case Form::kName:
        return name(term, var, user, rest);
      case Form::kEither:
        return tensor(term.terms[0], var, user, rest) || tensor(term.terms[1], var, user, rest);
      case Form::kLiteral:
        return (kind_of(term.literal) == Kind::kNone ? var == nullptr
                                                     : is_number(term, var, user)) &&
               rest();
      case Form::kOp:
        return var != nullptr && var->node() != nullptr && var->index() == 0 &&
               op(term, *var->node(), rest);
      default:
        return rest();
    }
  }

  bool items(const Term& list, const Node& node, int first_slot, int index, Rest rest) {
    if (std::cmp_equal(index, list.terms.size())) return rest();
    return tensor(list.terms[index], node.operand(first_slot + index), &node,
                  [&] { return items(list, node, first_slot, index + 1, rest); });
  }

  // An attribute, or a list of tensors that starts at `slot`.
  bool other(const Term& term, const Datum& value, const Node& node, int slot, Rest rest) {
    require(++steps_ <= kMaxSteps, "its pattern matches in too many ways to try");
    switch (term.form) {
      case Form::kName:
        return bind(term.slot, value, rest);
      case Form::kEither:
        return other(term.terms[0], value, node, slot, rest) ||
               other(term.terms[1], value, node, slot, rest);
      case Form::kLiteral:
        return is_true(are_equal(term.literal, value)) && rest();
      case Form::kList:
        return std::cmp_equal(term.terms.size(), std::get<ir::Vars>(value).size()) &&
               items(term, node, slot, 0, rest);
      default:
        return rest();
    }
  }

  bool arguments(const Term& call, const Node& node, int index, int slot, Rest rest) {
    if (std::cmp_equal(index, call.terms.size())) return rest();
    const Term& term = call.terms[index];
    const auto after = [&](int count) {
      return [&, count] { return arguments(call, node, index + 1, slot + count, rest); };
    };
    const Parameter& parameter = call.op->signature.parameters[index];
    if (!parameter.holds_tensors())
      return other(term, to_datum(node.attribute(index).value()), node, slot, after(0));
    if (parameter.type != ArgType::kTensorList)
      return tensor(term, node.operand(slot), &node, after(1));
    const ir::Vars vars = node.argument(index).vars;
    return other(term, vars, node, slot, after(vars.size()));
  }

  bool swapped(const Term& call, const Node& node, Rest rest) {
    return call.is_commutative && node.operand(0) != node.operand(1) &&
           tensor(call.terms[0], node.operand(1), &node,
                  [&] { return tensor(call.terms[1], node.operand(0), &node, rest); });
  }

  bool op(const Term& call, Node& node, Rest rest) {
    if (!node.is(*call.op)) return false;
    match_.nodes.push_back(&node);
    if (arguments(call, node, 0, 0, rest) || swapped(call, node, rest)) return true;
    match_.nodes.pop_back();
    return false;
  }

  bool root(const Root& which, Node& node, Rest rest) {
    const Assignment& definition = rule_.source[which.definition];
    if (definition.value.form == Form::kOp) return defined_by(definition, node, rest);
    return !node.results().empty() && bind_results(definition, node, 0, [&] {
      return tensor(definition.value, node.result(), nullptr, rest);
    });
  }

  bool climb(const Root& which, const Var* var, size_t step, Rest rest) {
    if (var == nullptr) return false;
    return std::ranges::any_of(var->uses(), [&](const ir::Use& use) {
      Node& user = *use.node;
      if (!user.is(*which.path[step])) return false;
      if (step + 1 == which.path.size()) return !match_.has(&user) && root(which, user, rest);
      return std::ranges::any_of(
          user.results(), [&](const Var* result) { return climb(which, result, step + 1, rest); });
    });
  }

  bool other_roots(size_t index, Rest accept) {
    if (index == rule_.roots.size()) return finish(accept);
    const Root& which = rule_.roots[index];
    return climb(which, match_.var(which.start), 0, [&] { return other_roots(index + 1, accept); });
  }

  // Whether the nodes that the rule removes have no users elsewhere, and its outputs are distinct
  // from each other and from its inputs.
  bool is_closed() const {
    ir::Vars outputs, open;
    for (int slot = 0; std::cmp_less(slot, rule_.names.size()); ++slot) {
      const Name& name = rule_.names[slot];
      Var* var = match_.var(slot);
      if (var == nullptr) continue;
      if (name.is_output && (outputs.contains(var) || !match_.has(var->node()))) return false;
      if (name.is_output) outputs.push_back(var);
      if (name.is_output || name.is_shared) open.push_back(var);
    }
    const auto is_output = [&](Var* var) { return outputs.contains(var); };
    for (int slot = 0; std::cmp_less(slot, rule_.names.size()); ++slot) {
      if (rule_.names[slot].definition >= 0) continue;
      const auto* list = std::get_if<ir::Vars>(&match_.bindings[slot]);
      if (list != nullptr ? std::ranges::any_of(*list, is_output) : is_output(match_.var(slot)))
        return false;
    }
    const auto is_inside = [&](const ir::Use& use) { return match_.has(use.node); };
    const auto stays_inside = [&](Var* var) {
      return var == nullptr || open.contains(var) || std::ranges::all_of(var->uses(), is_inside);
    };
    return std::ranges::all_of(match_.nodes, [&](const Node* node) {
      return (rule_.shares_all || std::ranges::all_of(node->results(), stays_inside)) &&
             (rule_.dialect != nullptr || !node->defines_sizes());
    });
  }

  bool finish(Rest accept) {
    if (!is_closed()) return false;
    SmallVector<Datum*, 16> unbound;
    for (Datum& datum : match_.bindings) {
      if (is_unknown(datum)) unbound.push_back(&(datum = None()));
    }
    if (satisfies_constraint(rule_, match_.bindings) && accept()) return true;
    for (Datum* datum : unbound) *datum = Unknown();
    return false;
  }

  const Rule& rule_;
  Match& match_;
  int steps_ = 0;
};

}  // namespace

Var* Match::var(int slot) const {
  const auto* found = std::get_if<Var*>(&bindings[slot]);
  return found != nullptr ? *found : nullptr;
}

bool Match::has(const Node* node) const { return std::ranges::find(nodes, node) != nodes.end(); }

bool find_match(const Rule& rule, Node& node, Match& match, FunctionRef<bool()> accept) {
  return Matcher(rule, match).run(node, accept);
}

}  // namespace sculler::rewrite
