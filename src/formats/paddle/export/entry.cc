#include "formats/paddle/export/entry.h"

#include <map>

#include "ops/schema.h"

namespace sculler::formats::paddle {
namespace {

std::map<std::string_view, Entry>& entries() {
  static auto* const table = new std::map<std::string_view, Entry>;
  return *table;
}

}  // namespace

void EntryTable::add(const Entry& entry) {
  for (const std::string_view item : split_list(entry.ops, ',')) {
    const std::vector<std::string_view> names = split_list(item, '=');
    const Entry own = {names.back(), entry.dtypes, entry.write};
    require(entries().emplace(names.front(), own).second, "{} is exported twice", names.front());
  }
}

EntryFamily::EntryFamily(void (*register_entries)(EntryTable&)) noexcept {
  EntryTable table;
  register_entries(table);
}

const Entry* find_entry(std::string_view op) {
  const auto found = entries().find(op);
  return found != entries().end() ? &found->second : nullptr;
}

}  // namespace sculler::formats::paddle
