// The algebra behind symbolic Dims: interned polynomials over symbols, quotients and minima.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "sculler/dim.h"

namespace sculler::symbolic {

Dim symbol(std::string_view name);
Dim add(Dim a, Dim b);
Dim multiply(Dim a, Dim b);
Dim floor_divide(Dim a, Dim b);
Dim minimum(Dim a, Dim b);
Dim maximum(Dim a, Dim b);
bool known_not_negative(Dim dim);
Dim substitute(Dim dim, const Substitution& values);
void collect_symbols(Dim dim, Dims& symbols);
bool is_symbol(Dim dim);

// One step in computing a size from simpler ones.
struct Formula {
  enum class Kind : uint8_t { kSum, kProduct, kQuotient, kMinimum, kMaximum };
  Kind kind;
  Dim left;
  Dim right;
};
// The last step for a size that is no integer; nothing for a symbol.
std::optional<Formula> outermost_formula(Dim dim);

// Without `name_of`, symbols go by their own names. With it, terms and factors are in the order of
// their text, which does not depend on what else the process has computed.
using SymbolNames = std::function<std::string(Dim symbol)>;
std::string text(Dim dim, const SymbolNames& name_of = {});

}  // namespace sculler::symbolic
