#include "formats/paddle/program.h"

#include <algorithm>
#include <array>

namespace sculler::formats::paddle {
namespace {

// In the order of DType.
constexpr std::array<int, kDTypeCount> kCodes = {0, 20, 21, 1, 2, 3, 4, 22, 5, 6, 23, 24};

}  // namespace

const Attribute* Operation::find_attribute(std::string_view name) const {
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  return found != attributes.end() ? &*found : nullptr;
}

std::vector<VariableId> Program::weights() const {
  std::vector<VariableId> ids;
  for (VariableId id = 0; id < std::ssize(variables); ++id) {
    const Variable& variable = variables[id];
    if (variable.is_persistable && variable.kind == Variable::Kind::kTensor) ids.push_back(id);
  }
  std::ranges::sort(ids, {}, [&](VariableId id) { return std::string_view(variables[id].name); });
  return ids;
}

std::optional<DType> dtype_from_code(int64_t code) {
  const auto* found = std::ranges::find(kCodes, code);
  if (found == kCodes.end()) return std::nullopt;
  return static_cast<DType>(found - kCodes.begin());
}

int code_of(DType dtype) { return kCodes.at(static_cast<size_t>(dtype)); }

std::string to_string(Dialect dialect) { return dialect == Dialect::kPir ? "PIR" : "ProgramDesc"; }

}  // namespace sculler::formats::paddle
