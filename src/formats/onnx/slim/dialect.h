// ONNX nodes for the rewriter. Beside the ops of ops.h, an `emit` can call these:
//
//   Integers(values)             an int64 constant with one axis
//   Filled(like, value, shape)   a constant of another's element type
//   Folded(x)                    x, computed now from constants; the rule gives up unless it is
//   finite
#pragma once

#include "rewrite/dialect.h"

namespace sculler::formats::onnx::slim {

// It works on the current workspace.
const rewrite::Dialect& onnx_dialect();
std::string_view pattern_of(std::string_view rule);

// The functions that rules over ONNX nodes can call.
std::vector<rewrite::Function> rule_functions();

}  // namespace sculler::formats::onnx::slim
