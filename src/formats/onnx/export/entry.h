// The table of how Sculler's ops are written as ONNX nodes. An entry serves every opset:
//
//   table.add({.ops = "cumsum = CumSum", .write = [](NodeWriter& w, const Tensor& x, int64_t axis)
//   {
//                return w.op({x, w.size(axis)}).result();
//              }});
#pragma once

#include "formats/export/entry.h"
#include "formats/onnx/export/node_writer.h"

namespace sculler::formats::onnx {

// What an entry takes that is one operator, or that rounds nothing. Runtimes have few kernels for
// the other dtypes.
inline constexpr DTypeSet kPlainFloats = kWideFloats | DType::kFloat16;
inline constexpr DTypeSet kPlainNumbers = kWideNumbers | DType::kFloat16;
// What operators that only move elements take.
inline constexpr DTypeSet kMovableElements =
    kPlainNumbers | DType::kBool | DType::kUInt8 | DType::kInt8;

using NodeEntries = EntryTableFor<NodeWriter>;

}  // namespace sculler::formats::onnx
