#include "rewrite/evaluate.h"

#include <algorithm>

#include "ir/structure.h"
#include "ops/dispatch.h"
#include "rewrite/dialect.h"
#include "rewrite/edit.h"

namespace sculler::rewrite {
namespace {

using Form = Term::Form;
using Data = SmallVector<Datum, 3>;

class BoundNames final : public RuleMatch {
 public:
  BoundNames(const Rule& rule, const Bindings& bindings) : rule_(rule), bindings_(bindings) {}

  Tensor tensor(std::string_view name) const override {
    return var(name) != nullptr ? var(name)->type.storageless() : Tensor();
  }
  bool is_weight(std::string_view name) const override {
    return var(name) != nullptr && rewrite::is_weight(var(name));
  }
  std::optional<Scalar> constant(std::string_view name) const override {
    return ir::constant_number(var(name));
  }
  RuleValue attribute(std::string_view name) const override {
    const Datum& datum = bindings_[slot(name)];
    require(kind_of(datum) < Kind::kTensor, "{} is no attribute, or its value is not known", name);
    return std::visit(
        []<class T>(const T& value) -> RuleValue {
          if constexpr (std::is_same_v<T, Scalar>) {
            fail(ErrorKind::kValue, "a callback cannot take the number {}", value);
          } else if constexpr (std::is_constructible_v<RuleValue, std::in_place_type_t<T>, T>) {
            return value;
          } else {
            return {};
          }
        },
        datum);
  }

 private:
  int slot(std::string_view name) const {
    require(rule_.slot_of(name) >= 0, "it has no name '{}'", name);
    return rule_.slot_of(name);
  }
  const ir::Var* var(std::string_view name) const {
    const Kind kind = rule_.names[slot(name)].kind;
    require(kind == Kind::kTensor, "{} is {}, not a tensor", name, kind);
    const auto* found = std::get_if<ir::Var*>(&bindings_[slot(name)]);
    return found != nullptr ? *found : nullptr;
  }

  const Rule& rule_;
  const Bindings& bindings_;
};

template <class List, class Convert>
std::optional<List> list_of(const Data& items, const Convert& convert) {
  List list;
  for (const Datum& item : items) {
    const auto converted = convert(item);
    if (!converted) return std::nullopt;
    list.push_back(*converted);
  }
  return list;
}

Datum make_list(const Data& items) {
  if (auto sizes = list_of<Dims>(items, [](const Datum& d) { return std::get_if<Dim>(&d); }))
    return *sizes;
  if (auto numbers = list_of<Floats>(items, as_float)) return *numbers;
  auto vars = list_of<ir::Vars>(items, [](const Datum& d) { return std::get_if<ir::Var*>(&d); });
  return vars ? Datum(*vars) : Unknown();
}

class Evaluator {
 public:
  Evaluator(const Rule* rule, const Bindings* bindings) : rule_(rule), bindings_(bindings) {}

  // Lets it call ops.
  void insert_with(ir::Builder& builder, ir::Node* before) {
    builder_ = &builder;
    before_ = before;
  }

  Datum value(const Term& term) const {
    switch (term.form) {
      case Form::kLiteral:
        return term.literal;
      case Form::kName:
        return (*bindings_)[term.slot];
      case Form::kList:
        return make_list(items(term));
      case Form::kEqual:
        return are_equal(value(term.terms[0]), value(term.terms[1]));
      case Form::kAnd:
      case Form::kOr:
        return connective(term, term.form == Form::kOr);
      case Form::kIf: {
        const Datum decided = condition(term.terms[1]);
        return is_unknown(decided) ? decided : value(term.terms[is_true(decided) ? 0 : 2]);
      }
      case Form::kFunction: {
        const Data arguments = items(term);
        return call_function(term.function, {arguments.begin(), arguments.end()});
      }
      case Form::kCallback: {
        const Tracing paused(nullptr);
        return std::visit([](const auto& held) { return Datum(held); },
                          (*term.callback)(BoundNames(*rule_, *bindings_)));
      }
      default: {
        const Data all = results(term);
        return all.empty() ? Unknown() : all.front();
      }
    }
  }

  Datum condition(const Term& term) const {
    Datum truth = value(term);
    const Kind kind = kind_of(truth);
    if (kind == Kind::kNone && term.form != Form::kCallback) return Unknown();
    require(converts_to(kind, Kind::kBool), "a callback gave {} as a condition", kind);
    return truth;
  }

  // Empty if they are unknown.
  Data results(const Term& term) const {
    if (term.form == Form::kOp)
      return rule_->dialect != nullptr ? emit_in_dialect(term) : call_op(term);
    return term.form == Form::kFused ? fuse(term) : Data{value(term)};
  }

 private:
  Data items(const Term& term) const {
    Data all;
    for (const Term& item : term.terms) all.push_back(value(item));
    return all;
  }

  // One side that is `deciding` settles it, even if the other is unknown.
  Datum connective(const Term& term, bool deciding) const {
    Datum outcome = !deciding;
    for (const Term& side : term.terms) {
      Datum truth = condition(side);
      if (is_unknown(truth)) {
        outcome = truth;
      } else if (is_true(truth) == deciding) {
        return truth;
      }
    }
    return outcome;
  }

  std::optional<Value> argument(const Datum& datum, const Op& op,
                                const Parameter& parameter) const {
    if (is_unknown(datum)) return std::nullopt;
    require(can_be_argument(kind_of(datum), parameter), "{} of {} must be {}, not {}",
            parameter.name, op.name(), kind_of(parameter.type), kind_of(datum));
    if (kind_of(datum) == Kind::kNone) return parameter.none();
    if (const auto* var = std::get_if<ir::Var*>(&datum)) return Value(builder_->tensor_for(*var));
    if (const auto* vars = std::get_if<ir::Vars>(&datum)) {
      TensorList tensors;
      for (ir::Var* var : *vars) tensors.push_back(builder_->tensor_for(var));
      return Value(tensors);
    }
    std::optional<Value> attribute = to_attribute(datum, parameter.type);
    if (attribute && parameter.holds_tensors()) return Value(Operand(attribute->as<Scalar>()));
    return attribute;
  }

  Data call_op(const Term& term) const {
    ValueList arguments;
    for (size_t i = 0; i < term.terms.size(); ++i) {
      std::optional<Value> given =
          argument(value(term.terms[i]), *term.op, term.op->signature.parameters[i]);
      if (!given) return {};
      arguments.push_back(std::move(*given));
    }
    Data all;
    for (const Tensor& result : call(*term.op, arguments))
      all.push_back(result.defined() ? Datum(builder_->var_for(result)) : None());
    return all;
  }

  Data emit_in_dialect(const Term& term) const {
    std::vector<ir::Argument> arguments;
    for (size_t i = 0; i < term.terms.size(); ++i) {
      const Parameter& parameter = term.op->signature.parameters[i];
      const Datum datum = value(term.terms[i]);
      if (is_unknown(datum)) return {};
      if (const auto* vars = std::get_if<ir::Vars>(&datum)) {
        arguments.emplace_back(*vars);
      } else if (parameter.holds_tensors()) {
        arguments.emplace_back(kind_of(datum) == Kind::kNone ? nullptr : std::get<ir::Var*>(datum));
      } else if (const std::optional<Value> attribute = to_attribute(datum, parameter.type)) {
        arguments.emplace_back(ir::Attribute(*attribute));
      } else {
        return {};
      }
    }
    ir::Var* result = rule_->dialect->emit(*term.op, arguments, before_, builder_->location);
    return result != nullptr ? Data{result} : Data();
  }

  Data fuse(const Term& term) const {
    const ir::Node* previous = before_->previous();
    const Datum list = make_list(items(term));
    if (kind_of(list) != Kind::kTensors) return {};
    const ir::Vars vars = fuse_between(previous, before_, std::get<ir::Vars>(list));
    return {vars.begin(), vars.end()};
  }

  const Rule* rule_;
  const Bindings* bindings_;
  ir::Builder* builder_ = nullptr;
  ir::Node* before_ = nullptr;
};

}  // namespace

Datum evaluate_constant(const Term& term) { return Evaluator(nullptr, nullptr).value(term); }

bool satisfies_constraint(const Rule& rule, Bindings& bindings) {
  const Evaluator evaluator(&rule, &bindings);
  for (const Assignment& step : rule.constraint) {
    if (!step.slots.empty()) {
      bindings[step.slots[0]] = evaluator.value(step.value);
    } else if (!is_true(evaluator.condition(step.value))) {
      return false;
    }
  }
  return true;
}

bool emit_result(const Rule& rule, Bindings& bindings, ir::Node* before, ir::Location location) {
  ir::Builder builder(before);
  builder.location = location;
  const Tracing tracing(&builder);
  Evaluator evaluator(&rule, &bindings);
  evaluator.insert_with(builder, before);
  for (const Assignment& step : rule.result) {
    const Data results = evaluator.results(step.value);
    if (results.empty() || std::ranges::any_of(results, is_unknown)) return false;
    require(std::cmp_less_equal(step.slots.size(), results.size()),
            "{} gave {} results for {} names", step.value.name, results.size(), step.slots.size());
    for (int i = 0; std::cmp_less(i, step.slots.size()); ++i) {
      if (step.slots[i] >= 0) bindings[step.slots[i]] = results[i];
    }
  }
  return true;
}

}  // namespace sculler::rewrite
