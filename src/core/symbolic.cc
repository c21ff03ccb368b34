#include "core/symbolic.h"

#include <algorithm>
#include <compare>
#include <deque>
#include <iterator>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "sculler/error.h"

namespace sculler::symbolic {
namespace {

// A factor that polynomial arithmetic cannot look into.
struct Atom {
  enum class Kind : uint8_t { kSymbol, kQuotient, kMinimum, kMaximum };
  Kind kind;
  int64_t left = 0;  // the operands' Dim bits
  int64_t right = 0;
  std::string name;
  auto operator<=>(const Atom&) const = default;
};

using Monomial = std::vector<int64_t>;  // atom numbers in order, repeated for powers

// Highest degree first, then by atoms: multiplication keeps this order, which division needs.
struct LeadingFirst {
  bool operator()(const Monomial& a, const Monomial& b) const {
    return a.size() != b.size() ? a.size() > b.size() : a < b;
  }
};
using Polynomial = std::map<Monomial, int64_t, LeadingFirst>;

template <class T>
class Interned {
 public:
  static int64_t number(const T& value) {
    Interned& table = instance();
    const std::scoped_lock lock(table.mutex_);
    const auto [entry, added] = table.numbers_.try_emplace(value, table.values_.size());
    if (added) table.values_.push_back(&entry->first);
    return entry->second;
  }
  static const T& at(int64_t number) {
    Interned& table = instance();
    const std::scoped_lock lock(table.mutex_);
    return *table.values_.at(number);
  }

 private:
  static Interned& instance() {
    static auto* const table = new Interned;
    return *table;
  }
  std::mutex mutex_;
  std::map<T, int64_t> numbers_;
  std::deque<const T*> values_;
};

const Polynomial& terms_of(Dim expression) {
  require(expression != Dim::unknown(), "a size that depends on the data cannot enter arithmetic");
  return Interned<Polynomial>::at(Dim::kLeast - 1 - expression.bits());
}

Polynomial expand(Dim dim) {
  if (!dim.is_int()) return terms_of(dim);
  return dim == 0 ? Polynomial() : Polynomial{{{}, dim.value()}};
}

Dim intern(const Polynomial& terms) {
  if (terms.empty()) return 0;
  if (terms.begin()->first.empty()) return terms.begin()->second;
  return Dim::from_bits(Dim::kLeast - 1 - Interned<Polynomial>::number(terms));
}

Dim intern(const Atom& atom) { return intern(Polynomial{{{Interned<Atom>::number(atom)}, 1}}); }

// Products of sums grow exponentially.
void check_complexity(const Polynomial& terms) {
  constexpr size_t kMaxTerms = 512, kMaxDegree = 64;
  require(terms.size() <= kMaxTerms && (terms.empty() || terms.begin()->first.size() <= kMaxDegree),
          "a symbolic size can have at most {} terms of {} factors", kMaxTerms, kMaxDegree);
}

// total += terms * coefficient * factor
void accumulate(Polynomial& total, const Polynomial& terms, const Monomial& factor,
                int64_t coefficient) {
  for (const auto& [monomial, value] : terms) {
    Monomial product;
    std::ranges::merge(monomial, factor, std::back_inserter(product));
    int64_t& sum = total[product];
    sum = (Dim(sum) + Dim(value) * coefficient).value();
    if (sum == 0) total.erase(product);
  }
  check_complexity(total);
}

std::optional<Polynomial> divide_exactly(Polynomial rest, const Polynomial& divisor) {
  const auto& [lead, lead_coefficient] = *divisor.begin();
  Polynomial quotient;
  while (!rest.empty()) {
    const auto [monomial, coefficient] = *rest.begin();
    if (coefficient % lead_coefficient != 0 || !std::ranges::includes(monomial, lead)) {
      return std::nullopt;
    }
    Monomial factor;
    std::ranges::set_difference(monomial, lead, std::back_inserter(factor));
    quotient[factor] = coefficient / lead_coefficient;
    check_complexity(quotient);
    accumulate(rest, divisor, factor, -quotient[factor]);
  }
  return quotient;
}

bool known_not_negative(const Atom& atom) {
  if (atom.kind == Atom::Kind::kSymbol) return true;
  const bool left = symbolic::known_not_negative(Dim::from_bits(atom.left));
  const bool right = symbolic::known_not_negative(Dim::from_bits(atom.right));
  return atom.kind == Atom::Kind::kMaximum ? left || right : left && right;
}

Dim extremum(Atom::Kind kind, Dim a, Dim b) {
  return intern(Atom{kind, std::min(a.bits(), b.bits()), std::max(a.bits(), b.bits()), {}});
}

// The number of the atom that the expression consists of, or -1.
int64_t lone_atom(Dim expression) {
  const Polynomial& terms = terms_of(expression);
  const auto& [monomial, coefficient] = *terms.begin();
  return terms.size() == 1 && coefficient == 1 && monomial.size() == 1 ? monomial[0] : -1;
}

Dim substitute_atom(int64_t number, const Substitution& values) {
  const Atom& atom = Interned<Atom>::at(number);
  if (atom.kind == Atom::Kind::kSymbol) {
    const auto is_it = [&](const auto& entry) { return lone_atom(entry.first) == number; };
    const auto found = std::ranges::find_if(values, is_it);
    return found != values.end() ? found->second : intern(atom);
  }
  const Dim left = sculler::substitute(Dim::from_bits(atom.left), values);
  const Dim right = sculler::substitute(Dim::from_bits(atom.right), values);
  if (atom.kind == Atom::Kind::kQuotient) return left / right;
  return atom.kind == Atom::Kind::kMinimum ? min(left, right) : max(left, right);
}

std::string atom_text(const Atom& atom, const SymbolNames& name_of) {
  if (atom.kind == Atom::Kind::kSymbol) return name_of ? name_of(intern(atom)) : atom.name;
  std::string left = text(Dim::from_bits(atom.left), name_of);
  std::string right = text(Dim::from_bits(atom.right), name_of);
  if (atom.kind == Atom::Kind::kQuotient) return format("floordiv({}, {})", left, right);
  if (name_of && left < right) left.swap(right);
  return format("{}({}, {})", atom.kind == Atom::Kind::kMinimum ? "min" : "max", left, right);
}

}  // namespace

Dim symbol(std::string_view name) {
  return intern(Atom{Atom::Kind::kSymbol, 0, 0, std::string(name)});
}

Dim add(Dim a, Dim b) {
  Polynomial total = expand(a);
  accumulate(total, expand(b), {}, 1);
  return intern(total);
}

Dim multiply(Dim a, Dim b) {
  const Polynomial terms = expand(a);
  Polynomial total;
  for (const auto& [factor, coefficient] : expand(b)) accumulate(total, terms, factor, coefficient);
  return intern(total);
}

Dim floor_divide(Dim a, Dim b) {
  if (const auto quotient = divide_exactly(expand(a), expand(b))) return intern(*quotient);
  if (!b.is_int() || b.value() < 0) {
    return intern(Atom{Atom::Kind::kQuotient, a.bits(), b.bits(), {}});
  }
  // Whole multiples of a constant divisor move outside, so that equal quotients look equal.
  Polynomial whole;
  Polynomial rest;
  for (const auto& [monomial, coefficient] : expand(a)) {
    if (const Dim part = coefficient / b; part != 0) whole[monomial] = part.value();
    if (const Dim part = coefficient % b; part != 0) rest[monomial] = part.value();
  }
  const Dim remainder = intern(rest);
  if (remainder.is_int()) return intern(whole);
  return intern(whole) + intern(Atom{Atom::Kind::kQuotient, remainder.bits(), b.bits(), {}});
}

Dim minimum(Dim a, Dim b) {
  if (known_at_most(a, b)) return a;
  return known_at_most(b, a) ? b : extremum(Atom::Kind::kMinimum, a, b);
}

Dim maximum(Dim a, Dim b) {
  if (known_at_most(a, b)) return b;
  return known_at_most(b, a) ? a : extremum(Atom::Kind::kMaximum, a, b);
}

bool known_not_negative(Dim dim) {
  for (const auto& [monomial, coefficient] : expand(dim)) {
    if (coefficient < 0) return false;
    for (const int64_t atom : monomial) {
      if (!known_not_negative(Interned<Atom>::at(atom))) return false;
    }
  }
  return true;
}

Dim substitute(Dim dim, const Substitution& values) {
  for (const auto& [symbol, value] : values) {
    if (symbol == dim) return value;
  }
  Dim total = 0;
  for (const auto& [monomial, coefficient] : terms_of(dim)) {
    Dim term = coefficient;
    for (const int64_t atom : monomial) term = term * substitute_atom(atom, values);
    total = total + term;
  }
  return total;
}

void collect_symbols(Dim dim, Dims& symbols) {
  if (dim.is_int()) return;
  for (const auto& [monomial, coefficient] : terms_of(dim)) {
    for (const int64_t number : monomial) {
      const Atom& atom = Interned<Atom>::at(number);
      if (atom.kind != Atom::Kind::kSymbol) {
        collect_symbols(Dim::from_bits(atom.left), symbols);
        collect_symbols(Dim::from_bits(atom.right), symbols);
      } else if (const Dim found = intern(atom); !symbols.contains(found)) {
        symbols.push_back(found);
      }
    }
  }
}

bool is_symbol(Dim dim) {
  const int64_t atom = lone_atom(dim);
  return atom >= 0 && Interned<Atom>::at(atom).kind == Atom::Kind::kSymbol;
}

std::optional<Formula> outermost_formula(Dim dim) {
  using Kind = Formula::Kind;
  const Polynomial& terms = terms_of(dim);
  const auto& [factors, coefficient] = *terms.rbegin();
  if (terms.size() > 1) {
    const Dim last = intern(Polynomial{{factors, coefficient}});
    return Formula{Kind::kSum, dim - last, last};
  }
  if (coefficient != 1) return Formula{Kind::kProduct, dim / coefficient, coefficient};
  const Atom& atom = Interned<Atom>::at(factors.back());
  if (factors.size() > 1) return Formula{Kind::kProduct, dim / intern(atom), intern(atom)};
  if (atom.kind == Atom::Kind::kSymbol) return std::nullopt;
  const Kind extremum = atom.kind == Atom::Kind::kMinimum ? Kind::kMinimum : Kind::kMaximum;
  return Formula{atom.kind == Atom::Kind::kQuotient ? Kind::kQuotient : extremum,
                 Dim::from_bits(atom.left), Dim::from_bits(atom.right)};
}

std::string text(Dim dim, const SymbolNames& name_of) {
  if (dim.is_int()) return number_text(dim.value());
  std::vector<std::pair<std::vector<std::string>, int64_t>> terms;
  for (const auto& [monomial, coefficient] : terms_of(dim)) {
    std::vector<std::string>& factors =
        terms.emplace_back(std::vector<std::string>(), coefficient).first;
    for (const int64_t atom : monomial)
      factors.push_back(atom_text(Interned<Atom>::at(atom), name_of));
    if (name_of) std::ranges::sort(factors);
  }
  if (name_of) {
    std::ranges::sort(terms, [](const auto& a, const auto& b) {
      return a.first.size() != b.first.size() ? a.first.size() > b.first.size() : a.first < b.first;
    });
  }
  std::string sum;
  for (const auto& [factors, coefficient] : terms) {
    if (coefficient < 0) {
      sum += sum.empty() ? "-" : " - ";
    } else if (!sum.empty()) {
      sum += " + ";
    }
    const int64_t magnitude = std::abs(coefficient);
    std::string term = magnitude != 1 || factors.empty() ? number_text(magnitude) : "";
    for (const std::string& factor : factors) term.append(term.empty() ? "" : "*").append(factor);
    sum += term;
  }
  return sum;
}

}  // namespace sculler::symbolic
