// The table of how Sculler's ops are written into Paddle programs. An op without an entry is
// decomposed. An entry serves both dialects:
//
//   table.add({.ops = "softmax", .dtypes = kWideFloats,
//              .write = [](Writer& w, const Tensor& x, int64_t axis) {
//                return w.op("softmax").input("X", x).integer("axis", axis).result();
//              }});
//
// Its tensors have no storage and their sizes may be symbolic. It may call Sculler's ops, which are
// written in their turn. Operations that nothing reads are dropped at the end.
#pragma once

#include <string_view>

#include "formats/paddle/export/writer.h"
#include "ops/rule.h"

namespace sculler::formats::paddle {

inline constexpr DTypeSet kWideFloats = DType::kFloat32 | DTypeSet(DType::kFloat64);
inline constexpr DTypeSet kWideNumbers = kWideFloats | DType::kInt32 | DType::kInt64;
// What operators that only move elements take.
inline constexpr DTypeSet kMovable = kWideNumbers | DType::kBool;

struct Entry {
  // Sculler's ops, separated by ','. After '=' may come the type that `Writer::op()` gives each, if
  // it is not the op's name: "relu, hardswish = hard_swish|hardswish".
  std::string_view ops;
  // The real dtypes that Paddle's CPU kernels take. Any other is widened around the entry.
  DTypeSet dtypes = kWideNumbers;
  // (writer, the op's arguments...) -> its results, which are cast to their dtypes. Where one that
  // is needed is undefined or left off, the op is decomposed instead. It raises, giving the reason,
  // for a call that Paddle cannot express.
  Rule<TensorList, Writer&> write;
};

class EntryTable {
 public:
  // Raises if an op is taken. `ops` must be a literal.
  void add(const Entry& entry);
};

// A family's file, in entries/, ends with `const EntryFamily family(register_the_family);`.
struct EntryFamily {
  explicit EntryFamily(void (*register_entries)(EntryTable&)) noexcept;
};

// The entry for one op, whose `ops` is that op's type in Paddle. Null if there is none.
const Entry* find_entry(std::string_view op);

}  // namespace sculler::formats::paddle
