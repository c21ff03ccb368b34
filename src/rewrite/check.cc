// From syntax to rules: expands `define`s, resolves names and ops, and checks kinds.
#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "ir/structure.h"
#include "rewrite/dialect.h"
#include "rewrite/evaluate.h"

namespace sculler::rewrite {
namespace {

using Form = Term::Form;
using Defines = std::map<std::string, const Statement*, std::less<>>;

// The matcher recurses once for each term of a pattern.
constexpr int kMaxTerms = 1024;

std::string_view op_name_of(const Term& call) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 11> kOperators = {
      {{"+", "add"},
       {"-", "subtract"},
       {"*", "multiply"},
       {"/", "divide"},
       {"//", "floor_divide"},
       {"%", "remainder"},
       {"**", "pow"},
       {"<", "less_than"},
       {"<=", "less_equal"},
       {">", "greater_than"},
       {">=", "greater_equal"}}};
  if (call.name == "-" && call.terms.size() == 1) return "neg";
  for (const auto& [sign, name] : kOperators) {
    if (call.name == sign) return name;
  }
  return call.name;
}

bool is_commutative(const Op& op) {
  constexpr std::array<std::string_view, 12> kNames = {
      "add",         "multiply",   "maximum",     "minimum",     "equal",      "not_equal",
      "logical_and", "logical_or", "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor"};
  return std::ranges::find(kNames, op.name()) != kNames.end();
}

// Whether it is made of literals and functions of them.
bool is_constant(const Term& term) {
  if (term.form == Form::kName || term.form == Form::kWildcard || term.form == Form::kEither)
    return false;
  return (term.form != Form::kCall || !find_function(term.name).empty()) &&
         std::ranges::all_of(term.terms, is_constant);
}

Term default_of(const Parameter& parameter, const Value& value, Place place) {
  Term term{Form::kLiteral, place};
  if (!parameter.holds_tensors()) {
    term.literal = to_datum(value);
  } else if (!value.tensors().empty() && value.tensors()[0].defined()) {
    if (const std::optional<Scalar> number = number_in(value.tensors()[0]))
      term.literal = to_datum(*number);
  }
  return term;
}

class Checker {
 public:
  Checker(std::string_view text, const Defines& defines, const RuleCallbacks& callbacks,
          const Dialect* dialect)
      : text_(text), defines_(defines), callbacks_(callbacks) {
    rule_.dialect = dialect;
  }

  // The first statement is the `rule`.
  Rule run(std::span<const Statement> statements) {
    rule_.name = statements[0].names[0].name;
    for (const Statement& statement : statements.subspan(1)) add(statement);
    const Place place = statements[0].place;
    expect(!rule_.source.empty() && !rule_.result.empty(), place, "it needs a match and an emit");
    find_roots();
    return std::move(rule_);
  }

 private:
  template <class... Arguments>
  void expect(bool condition, Place place, std::string_view cause, const Arguments&... all) const {
    if (!condition)
      fail_at(text_, place, format("in the rule {}, {}", rule_.name, format(cause, all...)));
  }

  void add(const Statement& statement) {
    using enum Statement::Form;
    const Statement::Form stage = statement.form == kLet ? kWhere : statement.form;
    expect(stage >= stage_, statement.place, "the order must be match, share, where or let, emit");
    stage_ = stage;
    if (stage == kShare) return add_share(statement);
    Term value = expanded(statement.value, nullptr, 0);
    if (stage == kMatch) return add_match(statement, std::move(value));
    if (stage == kEmit) return add_emit(statement, std::move(value));
    Assignment step{{}, std::move(value)};
    if (statement.form == kWhere) {
      check_as(step.value, Kind::kBool);
    } else {
      const Kind kind = check(step.value);
      expect(statement.names.size() == 1 && kind != Kind::kTensor && kind != Kind::kTensors,
             statement.place, "let names one value, which is no tensor");
      step.slots.push_back(declare(statement.names[0], kind));
    }
    rule_.constraint.push_back(std::move(step));
  }

  // The arguments of the `define` that is being expanded, which belong to the scope outside it.
  struct Expansion {
    const Statement* define;
    const Term* call;
    const Expansion* outer;
  };

  Term expanded(const Term& term, const Expansion* scope, int depth) {
    expect(depth < 2 * kMaxNesting && ++term_count_ <= kMaxTerms, term.place,
           "the defines expand to more than {} terms or {} levels", kMaxTerms, 2 * kMaxNesting);
    const auto in_its_place = [&](Term result) {
      result.keyword = term.keyword;
      result.is_optional |= term.is_optional;
      result.is_approximate |= term.is_approximate;
      return result;
    };
    for (size_t i = 1;
         term.form == Form::kName && scope != nullptr && i < scope->define->names.size(); ++i) {
      if (scope->define->names[i].name == term.name)
        return in_its_place(expanded(scope->call->terms[i - 1], scope->outer, depth + 1));
    }
    const auto define = term.form == Form::kCall ? defines_.find(term.name) : defines_.end();
    if (define != defines_.end()) {
      const size_t count = define->second->names.size() - 1;
      expect(term.terms.size() == count &&
                 std::ranges::all_of(term.terms, &std::string::empty, &Term::keyword),
             term.place, "{} takes {} arguments, by position", term.name, count);
      const Expansion inner{define->second, &term, scope};
      return in_its_place(expanded(define->second->value, &inner, depth + 1));
    }
    Term result = in_its_place({term.form, term.place, term.name, {}, term.literal});
    for (const Term& item : term.terms) result.terms.push_back(expanded(item, scope, depth + 1));
    return result;
  }

  int declare(const Term& name, Kind kind) {
    expect(name.form == Form::kName, name.place, "expected a name");
    expect(rule_.slot_of(name.name) < 0, name.place, "{} is in use already", name.name);
    expect(std::ssize(rule_.names) < kMaxTerms, name.place, "there are too many names");
    rule_.names.push_back({name.name, kind});
    return static_cast<int>(rule_.names.size()) - 1;
  }

  void check_result_count(const Statement& statement, const Term& value) const {
    int64_t count = value.form == Form::kFused ? std::ssize(value.terms) : 1;
    if (value.form == Form::kOp) count = value.op->signature.result_count;
    expect(count == Schema::kList || std::ssize(statement.names) <= count, statement.place,
           "{} names are too many for {} results", statement.names.size(), count);
  }

  const Op* op_of(const Term& call) const {
    const std::string_view name = op_name_of(call);
    return rule_.dialect != nullptr ? rule_.dialect->find_op(name) : ir::find_op(name);
  }

  // Gives the call a term for each of its op's parameters.
  void resolve_op(Term& call) const {
    const Op* op = op_of(call);
    expect(op != nullptr, call.place, "there is no op {}", call.name);
    expect(rule_.dialect != nullptr || (!ir::is_structural(*op) && op->effect == Effect::kNone),
           call.place, "{} cannot be used, since it has an effect or gives the graph its structure",
           call.name);
    const std::vector<Parameter>& parameters = op->signature.parameters;
    std::vector<std::optional<Term>> given(parameters.size());
    for (size_t i = 0; i < call.terms.size(); ++i) {
      Term& argument = call.terms[i];
      size_t index = i;
      if (!argument.keyword.empty())
        index =
            std::ranges::find(parameters, argument.keyword, &Parameter::name) - parameters.begin();
      expect(index < parameters.size(), argument.place, "there is no argument {} in {}",
             argument.keyword.empty() ? text_of(i + 1) : argument.keyword, op->signature.text);
      expect(!given[index], argument.place, "{} is given twice", parameters[index].name);
      given[index] = std::move(argument);
    }
    call.terms.clear();
    for (size_t i = 0; i < parameters.size(); ++i) {
      const std::optional<Value>& fallback = parameters[i].default_value;
      if (!given[i] && fallback) given[i] = default_of(parameters[i], *fallback, call.place);
      expect(given[i].has_value(), call.place, "{} is missing for {}", parameters[i].name,
             op->signature.text);
      call.terms.push_back(std::move(given[i]).value_or(Term()));
    }
    call.form = Form::kOp;
    call.op = op;
    call.is_commutative =
        rule_.dialect != nullptr ? rule_.dialect->is_commutative(*op) : is_commutative(*op);
  }

  void expect_argument(const Term& term, Kind kind, const Parameter& parameter) const {
    expect(can_be_argument(kind, parameter), term.place, "{} must be {}, not {}", parameter.name,
           kind_of(parameter.type), kind);
  }

  // The source pattern.

  void add_match(const Statement& statement, Term value) {
    check_pattern(value, {"what is matched", ArgType::kTensor, false, {}});
    check_result_count(statement, value);
    Assignment step{{}, std::move(value)};
    for (const Term& name : statement.names) {
      step.slots.push_back(name.form == Form::kWildcard ? -1 : declare(name, Kind::kTensor));
      if (step.slots.back() >= 0)
        rule_.names.back().definition = static_cast<int>(rule_.source.size());
    }
    rule_.source.push_back(std::move(step));
  }

  void check_pattern(Term& term, Parameter parameter) {
    const Kind kind = kind_of(parameter.type);
    expect(!term.is_approximate || (is_constant(term) && kind == Kind::kTensor), term.place,
           "~ goes before a number that stands for a tensor");
    expect(!term.is_optional || (parameter.is_optional && kind == Kind::kTensor), term.place,
           "{} is no tensor that may be absent", parameter.name);
    if (term.form == Form::kWildcard) return;
    if (term.form == Form::kName) {
      term.slot = rule_.slot_of(term.name) >= 0 ? rule_.slot_of(term.name) : declare(term, kind);
      const Name& name = rule_.names[term.slot];
      expect(name.kind == kind, term.place, "{} is {} here, but {} before", name.text, kind,
             name.kind);
      if (name.definition >= 0) used_definitions_.insert(name.definition);
    } else if (term.form == Form::kEither) {
      for (Term& side : term.terms) check_pattern(side, parameter);
    } else if (term.form == Form::kList && kind == Kind::kTensors) {
      for (Term& item : term.terms)
        check_pattern(item, {parameter.name, ArgType::kTensor, false, {}});
    } else if (is_constant(term)) {
      const bool is_approximate = std::exchange(term.is_approximate, false);
      if (kind == Kind::kTensor) parameter.type = ArgType::kOperand;
      expect_argument(term, check(term), parameter);
      term = {.form = Form::kLiteral,
              .place = term.place,
              .literal = constant_value(term),
              .is_approximate = is_approximate};
    } else {
      expect(term.form == Form::kCall && kind == Kind::kTensor, term.place,
             "in a pattern, {} must be a name, _, a constant{}", parameter.name,
             kind == Kind::kTensor ? " or an op" : " or alternatives of those");
      resolve_op(term);
      for (size_t i = 0; i < term.terms.size(); ++i)
        check_pattern(term.terms[i], term.op->signature.parameters[i]);
    }
  }

  Datum constant_value(const Term& term) const {
    Datum value = Unknown();
    std::string cause = "the expression has no value";
    try {
      value = evaluate_constant(term);
    } catch (const Error& error) {
      cause = error.what();
    }
    expect(!is_unknown(value), term.place, "{}", cause);
    return value;
  }

  void add_share(const Statement& statement) {
    for (const Term& name : statement.names) {
      rule_.shares_all |= name.form == Form::kWildcard;
      if (name.form == Form::kWildcard) continue;
      const int slot = rule_.slot_of(name.name);
      expect(slot >= 0 && rule_.names[slot].definition >= 0, name.place, "no match defines {}",
             name.name);
      rule_.names[slot].is_shared = true;
    }
  }

  void add_anchors(const Term& term) {
    if (term.form == Form::kEither) {
      for (const Term& side : term.terms) add_anchors(side);
      return;
    }
    if (term.form == Form::kName && rule_.names[term.slot].definition >= 0) {
      if (followed_.insert(term.slot).second)
        add_anchors(rule_.source[rule_.names[term.slot].definition].value);
      return;
    }
    expect(term.form == Form::kOp, term.place, "a match that no other uses must be an op");
    if (std::ranges::count(rule_.anchors, term.op) == 0) rule_.anchors.push_back(term.op);
  }

  // Visits each name that every match of the term binds, with the ops above it, outermost first.
  void visit_bound(const Term& term, std::vector<const Op*>& above, std::set<int>& seen,
                   FunctionRef<void(int slot)> visit) const {
    if (term.form == Form::kName && !term.is_optional && seen.insert(term.slot).second) {
      const Name& name = rule_.names[term.slot];
      if (name.kind == Kind::kTensor) visit(term.slot);
      if (name.definition < 0) return;
      const Assignment& definition = rule_.source[name.definition];
      for (const int sibling : definition.slots) {
        if (sibling >= 0 && sibling != term.slot) seen.insert(sibling);
      }
      visit_bound(definition.value, above, seen, visit);
    }
    if (term.form != Form::kOp && term.form != Form::kList) return;
    if (term.form == Form::kOp) above.push_back(term.op);
    for (const Term& item : term.terms) visit_bound(item, above, seen, visit);
    if (term.form == Form::kOp) above.pop_back();
  }

  // Adds the root if it is the first, or if it has a name of `bound`, which then gains its names.
  bool connect(int definition, std::set<int>& bound) {
    Root root{definition};
    std::vector<const Op*> above;
    std::set<int> seen;
    visit_bound(rule_.source[definition].value, above, seen, [&](int slot) {
      if (bound.contains(slot) && root.start < 0)
        root = {definition, slot, {above.rbegin(), above.rend()}};
    });
    if (!rule_.roots.empty() && root.path.empty()) return false;
    rule_.roots.push_back(std::move(root));
    bound.merge(seen);
    return true;
  }

  void find_roots() {
    std::vector<int> waiting;
    for (int i = static_cast<int>(rule_.source.size()) - 1; i >= 0; --i) {
      if (used_definitions_.contains(i)) continue;
      const auto is_output = [&](int slot) { return slot >= 0 && rule_.names[slot].is_output; };
      expect(std::ranges::any_of(rule_.source[i].slots, is_output), rule_.source[i].value.place,
             "no match uses this one, and no emit replaces it");
      waiting.push_back(i);
    }
    add_anchors(rule_.source[waiting[0]].value);
    for (std::set<int> bound; !waiting.empty();) {
      const size_t joined = std::erase_if(waiting, [&](int i) { return connect(i, bound); });
      expect(joined > 0, joined > 0 ? 0 : rule_.source[waiting[0]].value.place,
             "this match must have a tensor in common with the others, outside any alternatives");
    }
  }

  // The constraint and the result pattern.

  void add_emit(const Statement& statement, Term value) {
    check_as(value, Kind::kTensor);
    check_operand(value);
    check_result_count(statement, value);
    Assignment step{{}, std::move(value)};
    for (const Term& name : statement.names) {
      int slot = rule_.slot_of(name.name);
      if (slot >= 0) {
        Name& old = rule_.names[slot];
        expect(old.definition >= 0 && !old.is_output, name.place,
               "{} cannot be replaced: no match defines it, or it is replaced already", name.name);
        old.is_output = true;
      } else if (name.form != Form::kWildcard) {
        slot = declare(name, Kind::kTensor);
      }
      step.slots.push_back(slot);
    }
    rule_.result.push_back(std::move(step));
  }

  // The result may ask for the types of the nodes that it replaces, but must not depend on them.
  void check_operand(const Term& term) const {
    if (term.kind != Kind::kTensor && term.kind != Kind::kTensors) return;
    if (term.form == Form::kName) {
      const Name& name = rule_.names[term.slot];
      expect(name.definition < 0 || name.is_output, term.place,
             "{} is computed inside the pattern, so the result cannot use it", name.text);
    }
    for (const Term& item : term.terms) check_operand(item);
  }

  void check_as(Term& term, Kind wanted) {
    const Kind kind = check(term);
    expect(converts_to(kind, wanted), term.place, "expected {}, not {}", wanted, kind);
  }

  Kind common_kind(const Term& whole, Kind a, Kind b) const {
    if (a == Kind::kNone || b == Kind::kNone) return std::max(a, b);
    expect(converts_to(a, b) || converts_to(b, a), whole.place, "{} does not go with {}", a, b);
    return std::max(a, b);
  }

  Kind check(Term& term) {
    expect(!term.is_optional && !term.is_approximate && term.form != Form::kWildcard &&
               term.form != Form::kEither,
           term.place, "?, ~, _ and | belong in a match");
    return term.kind = kind_for(term);
  }

  Kind kind_for(Term& term) {
    std::vector<Term>& terms = term.terms;
    switch (term.form) {
      case Form::kName:
        term.slot = rule_.slot_of(term.name);
        expect(term.slot >= 0, term.place, "the name {} is unknown", term.name);
        return rule_.names[term.slot].kind;
      case Form::kList:
        return list_kind(term);
      case Form::kAnd:
      case Form::kOr:
        for (Term& side : terms) check_as(side, Kind::kBool);
        return Kind::kBool;
      case Form::kEqual:
        common_kind(term, check(terms[0]), check(terms[1]));
        return Kind::kBool;
      case Form::kIf:
        check_as(terms[1], Kind::kBool);
        return common_kind(term, check(terms[0]), check(terms[2]));
      case Form::kCall:
        return call_kind(term);
      default:
        return kind_of(term.literal);
    }
  }

  Kind list_kind(Term& list) {
    Kind kind = Kind::kNone;
    for (Term& item : list.terms) kind = common_kind(item, kind, check(item));
    if (kind == Kind::kInt || list.terms.empty()) return Kind::kInts;
    if (kind == Kind::kAny) return kind;
    expect(kind == Kind::kFloat || kind == Kind::kTensor, list.place, "a list cannot hold {}",
           kind);
    return kind == Kind::kFloat ? Kind::kFloats : Kind::kTensors;
  }

  Kind fused_kind(Term& call) {
    expect(stage_ == Statement::Form::kEmit && !is_in_fused_ && !call.terms.empty(), call.place,
           "fused takes the expressions of an emit, and does not nest");
    is_in_fused_ = true;
    for (Term& item : call.terms) check_as(item, Kind::kTensor);
    is_in_fused_ = false;
    call.form = Form::kFused;
    return Kind::kTensor;
  }

  Kind call_kind(Term& call) {
    if (call.name == "fused") return fused_kind(call);
    if (const auto found = callbacks_.find(call.name);
        found != callbacks_.end() && stage_ != Statement::Form::kMatch) {
      expect(call.terms.empty(), call.place, "the callback {} takes no arguments", call.name);
      call.form = Form::kCallback;
      call.callback = &found->second;
      return Kind::kAny;
    }
    std::vector<Kind> kinds;
    kinds.reserve(call.terms.size());
    for (Term& item : call.terms) kinds.push_back(check(item));
    if (rule_.dialect != nullptr) call.function = rule_.dialect->find_function(call.name);
    if (call.function.empty()) call.function = find_function(call.name);
    const bool has_keyword = !std::ranges::all_of(call.terms, &std::string::empty, &Term::keyword);
    for (const Function& function : call.function) {
      if (has_keyword || !function.takes(kinds)) continue;
      call.form = Form::kFunction;
      return std::ranges::count(kinds, Kind::kAny) > 0 && call.function.size() > 1 &&
                     function.result != Kind::kTensor
                 ? Kind::kAny
                 : function.result;
    }
    const bool is_op = op_of(call) != nullptr;
    expect(call.function.empty() || (is_op && std::ranges::count(kinds, Kind::kTensor) > 0),
           call.place, "{} cannot take {}", call.name, kinds);
    expect(is_op, call.place, "there is no op or function {}", call.name);
    expect(stage_ == Statement::Form::kEmit, call.place,
           "only an emit can call the op {}; value(t) gives a constant's number", op_name_of(call));
    resolve_op(call);
    for (size_t i = 0; i < call.terms.size(); ++i) {
      Term& item = call.terms[i];
      if (item.form == Form::kLiteral) item.kind = kind_of(item.literal);
      expect_argument(item, item.kind, call.op->signature.parameters[i]);
    }
    return Kind::kTensor;
  }

  std::string_view text_;
  const Defines& defines_;
  const RuleCallbacks& callbacks_;
  Rule rule_;
  Statement::Form stage_ = Statement::Form::kMatch;
  std::set<int> used_definitions_;
  std::set<int> followed_;  // the names whose anchors are added
  int term_count_ = 0;
  bool is_in_fused_ = false;
};

std::vector<Rule> compile(std::string_view text, const RuleCallbacks& callbacks,
                          const Dialect* dialect) {
  const std::vector<Statement> statements = parse(text);
  const auto is_heading = [](const Statement& s) { return s.form <= Statement::Form::kRule; };
  Defines defines;
  std::set<std::string_view> rule_names;
  std::vector<Rule> rules;
  for (auto next = statements.begin(); next != statements.end();) {
    const auto first = next++;
    if (!is_heading(*first)) fail_at(text, first->place, "expected rule or define");
    const Term& name = first->names[0];
    const bool is_rule = first->form == Statement::Form::kRule;
    if (!(is_rule ? rule_names.insert(name.name).second
                  : defines.emplace(name.name, &*first).second))
      fail_at(text, name.place, format("{} is defined twice", name.name));
    if (!is_rule) continue;
    next = std::find_if(next, statements.end(), is_heading);
    rules.push_back(Checker(text, defines, callbacks, dialect).run({first, next}));
  }
  return rules;
}

}  // namespace

int Rule::slot_of(std::string_view text) const {
  const auto found = std::ranges::find(names, text, &Name::text);
  return found != names.end() ? static_cast<int>(found - names.begin()) : -1;
}

std::vector<Rule> compile_rules(std::string_view text, const RuleCallbacks& callbacks) {
  return compile(text, callbacks, nullptr);
}

std::vector<Rule> compile_rules(std::string_view text, const Dialect& dialect) {
  return compile(text, {}, &dialect);
}

}  // namespace sculler::rewrite
