// Looking operators up in their table.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "formats/paddle/import/operator.h"
#include "formats/paddle/program.h"

namespace sculler::formats::paddle {

// One type of one dialect.
struct Operator {
  std::string type;
  std::function<void(Call&)> run;
  bool is_random = false;
  // PIR only.
  std::vector<std::string> operands;
  std::vector<std::string> results;
  std::vector<std::pair<std::string, std::string>> renamed;  // (as `run` calls it, as PIR does)
};

// Null if there is none. In PIR, the pure form serves the one that works in place.
const Operator* find_operator(Dialect dialect, std::string_view type);

// Sorted.
std::vector<std::string> supported_operators(Dialect dialect);

}  // namespace sculler::formats::paddle
