// The table of Paddle's operators. Each is written once, for both dialects, as calls of Sculler's
// ops. So the same function runs it eagerly, differentiates it and, under a capture, lowers it;
// like any rule, it must work on symbolic sizes and must not write into its inputs.
#pragma once

#include <functional>
#include <string_view>

#include "formats/paddle/import/call.h"

namespace sculler::formats::paddle {

struct OperatorDef {
  // Its types in ProgramDesc, separated by '|'.
  std::string_view desc = {};
  // Its types in PIR, with a name for each operand and result, so that `run` reads both dialects
  // alike. After `with`, "a = b" says that the attribute which `run` calls a is b in PIR:
  //
  //   "pool2d(X, ksize) -> Out"
  //   "conv2d|depthwise_conv2d(Input, Filter) -> Output"
  //   "matmul(X, Y) -> Out with trans_x = transpose_x, trans_y = transpose_y"
  //
  // Several signatures are separated by ';'. In-place forms, such as add_, need none. Operands and
  // results that a file lacks at the end are absent, and results beyond the list are not set.
  std::string_view pir = {};
  std::function<void(Call&)> run;
  // It draws random numbers, so it is not computed ahead of time even on constants.
  bool is_random = false;
};

class OperatorTable {
 public:
  // Raises if a type is taken. The strings are copied.
  void add(const OperatorDef& definition);
};

// A family's file, in operators/, ends with `const OperatorFamily family(register_the_family);`.
struct OperatorFamily {
  explicit OperatorFamily(void (*register_operators)(OperatorTable&)) noexcept;
};

}  // namespace sculler::formats::paddle
