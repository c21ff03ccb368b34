// The tables of how Sculler's ops are written into a model file. Each format has one, and a shared
// one restates ops in other ops. An op that is in neither is decomposed.
//
// An entry's tensors have no storage and their sizes may be symbolic. It may call Sculler's ops,
// which are written in their turn. Operations that nothing reads are dropped at the end.
#pragma once

#include <map>
#include <string_view>

#include "ops/rule.h"
#include "ops/schema.h"

namespace sculler::formats {

inline constexpr DTypeSet kWideFloats = DType::kFloat32 | DTypeSet(DType::kFloat64);
inline constexpr DTypeSet kWideNumbers = kWideFloats | DType::kInt32 | DType::kInt64;

template <class Writer>
struct EntryFor {
  // Sculler's ops, separated by ','. After '=' may come the type that the writer's `op()` gives
  // each, if it is not the op's name: "relu, hardswish = hard_swish|hardswish".
  std::string_view ops;
  // The real dtypes that the format's operator takes. Any other is widened around the entry.
  DTypeSet dtypes = kWideNumbers;
  // (writer, the op's arguments...) -> its results, which are cast to their dtypes. Where one that
  // is needed is undefined or left off, the op is written as if it had no entry. It raises, giving
  // the reason, for a call that the format cannot express.
  Rule<TensorList, Writer&> write;
};

template <class Writer>
class EntryTableFor {
 public:
  static EntryTableFor& instance() {
    static auto* const table = new EntryTableFor;
    return *table;
  }

  // Raises if an op is taken. `ops` must be a literal.
  void add(const EntryFor<Writer>& entry) {
    for (const std::string_view item : split_list(entry.ops, ',')) {
      const std::vector<std::string_view> names = split_list(item, '=');
      const EntryFor<Writer> own = {names.back(), entry.dtypes, entry.write};
      require(entries_.emplace(names.front(), own).second, "{} is exported twice", names.front());
    }
  }

  // The entry for one op, whose `ops` is that op's type in the format. Null if there is none.
  const EntryFor<Writer>* find(std::string_view op) const {
    const auto found = entries_.find(op);
    return found != entries_.end() ? &found->second : nullptr;
  }

 private:
  std::map<std::string_view, EntryFor<Writer>> entries_;
};

// A family's file ends with `const EntryFamily family(register_the_family);`.
struct EntryFamily {
  template <class Writer>
  explicit EntryFamily(void (*register_entries)(EntryTableFor<Writer>&)) noexcept {
    register_entries(EntryTableFor<Writer>::instance());
  }
};

}  // namespace sculler::formats
