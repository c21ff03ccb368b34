// The table of how Sculler's ops are written into Paddle programs. An entry serves both dialects:
//
//   table.add({.ops = "softmax", .dtypes = kWideFloats,
//              .write = [](Writer& w, const Tensor& x, int64_t axis) {
//                return w.op("softmax").input("X", x).integer("axis", axis).result();
//              }});
#pragma once

#include "formats/export/entry.h"
#include "formats/paddle/export/writer.h"

namespace sculler::formats::paddle {

// What operators that only move elements take.
inline constexpr DTypeSet kMovable = kWideNumbers | DType::kBool;

using EntryTable = EntryTableFor<Writer>;

}  // namespace sculler::formats::paddle
