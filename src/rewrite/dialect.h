// Rules over a model file's own operators, which are not in the op table.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "rewrite/driver.h"
#include "rewrite/rule.h"

namespace sculler::rewrite {

// It types its own nodes, and they bind no symbols: a size is never an attribute.
class Dialect {
 public:
  virtual const Op* find_op(std::string_view name) const = 0;  // null if there is none
  virtual bool is_commutative(const Op& op) const = 0;
  // They come before the language's own.
  virtual Overloads find_function(std::string_view name) const = 0;

  // Whether the rule may fire now.
  virtual bool allows(const Rule& rule) const = 0;
  // Inserts a node and gives its one result, or null to make the rule give up.
  virtual ir::Var* emit(const Op& op, std::span<const ir::Argument> arguments, ir::Node* before,
                        ir::Location location) const = 0;
  // The uses of `old` are about to become uses of `made`.
  virtual void note_replacement(const ir::Var* old, ir::Var* made) const = 0;

 protected:
  ~Dialect() = default;
};

// The rules point to the dialect, and can use only its ops.
std::vector<Rule> compile_rules(std::string_view text, const Dialect& dialect);
bool apply_rules(ir::Block& block, std::span<const Rule> rules, const RuleObserver& observer);

}  // namespace sculler::rewrite
