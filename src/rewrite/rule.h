// A rule after checking: a source pattern, a constraint and a result pattern.
#pragma once

#include <string>
#include <vector>

#include "rewrite/syntax.h"

namespace sculler::rewrite {

class Dialect;

// `match a, b = pattern`, and the same for `let` and `emit`. A slot of -1 is `_`, and a `where`
// has no slots.
struct Assignment {
  std::vector<int> slots;
  Term value;
};

struct Name {
  std::string text;
  Kind kind;
  int definition = -1;     // the `match` that defines it, if any
  bool is_output = false;  // an `emit` replaces it
  bool is_shared = false;  // nodes outside the pattern may use it
};

// A `match` that no other uses. The first is tried at a node. Each other is found by going from the
// value of a name that is bound by then, through users that have the ops of `path`.
struct Root {
  int definition;
  int start = -1;
  std::vector<const Op*> path = {};
};

struct Rule {
  std::string name;
  std::vector<Name> names;  // by slot
  bool shares_all = false;
  const Dialect* dialect = nullptr;  // null for the op table

  std::vector<Assignment> source;
  std::vector<Root> roots;
  std::vector<const Op*> anchors;      // the ops that the first root can have
  std::vector<Assignment> constraint;  // `where` and `let`, in order
  std::vector<Assignment> result;

  int slot_of(std::string_view text) const;  // -1 if there is none
};

// Raises for the first fault. The rules point into `callbacks`.
std::vector<Rule> compile_rules(std::string_view text, const RuleCallbacks& callbacks);

}  // namespace sculler::rewrite

struct sculler::RuleSet::Definition {
  RuleCallbacks callbacks;
  std::vector<rewrite::Rule> rules;
};
