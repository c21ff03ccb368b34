#include "formats/onnx/import/operator.h"

#include <map>

#include "ops/schema.h"

namespace sculler::formats::onnx {
namespace {

using ByType = std::map<std::string, OperatorDef, std::less<>>;

auto& families() {
  static std::vector<void (*)(OperatorTable&)> all;
  return all;
}

ByType& rows() {
  static auto* const table = new ByType;
  return *table;
}

// The table is filled on first use, so programs that load no model do not pay for it.
const ByType& filled_rows() {
  [[maybe_unused]] static const bool is_filled = [] {
    OperatorTable table;
    for (const auto register_operators : families()) register_operators(table);
    return true;
  }();
  return rows();
}

}  // namespace

void OperatorTable::add(const OperatorDef& definition) {
  for (const std::string_view type : split_list(definition.types, '|')) {
    const auto [row, is_new] = rows().emplace(type, definition);
    require(is_new, "ONNX's operator {} is declared twice", type);
    row->second.types = row->first;
  }
}

OperatorFamily::OperatorFamily(void (*register_operators)(OperatorTable&)) noexcept {
  families().push_back(register_operators);
}

const OperatorDef* find_operator(std::string_view domain, std::string_view type) {
  if (type.find(':') != std::string_view::npos) return nullptr;
  const ByType& table = filled_rows();
  const auto found = domain.empty() || domain == "ai.onnx"
                         ? table.find(type)
                         : table.find(format("{}:{}", domain, type));
  return found != table.end() ? &found->second : nullptr;
}

std::vector<std::string> supported_operators() {
  std::vector<std::string> types;
  for (const auto& [type, row] : filled_rows()) types.push_back(type);
  return types;
}

}  // namespace sculler::formats::onnx
