// The kernel language: a scalar program in SSA form that runs at every point of a loop nest. A
// value is a float32 or a mask. Nothing here depends on a target, on sizes or on strides.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <map>
#include <vector>

#include "sculler/dtype.h"

namespace sculler::codegen {

// Loop axes as bits. The lowest is the first axis.
using AxisSet = uint32_t;

enum class Opcode : uint8_t {
  kLoad,      // the input that `immediate` numbers
  kConstant,  // the float whose bits are `immediate`

  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kLarger,   // a > b ? a : b
  kSmaller,  // a < b ? a : b
  kSqrt,
  kNegate,
  kAbs,
  kRound,  // halves go to the even neighbour
  kFloor,
  kCeil,
  kTrunc,
  kRoundToFloat16,
  kRoundToBFloat16,

  // Defined by backends/cpu/math_formulas-inl.h.
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kTanh,
  kErf,
  kSigmoidDivisor,
  kNormalCdf,
  kNormalPdf,

  kSelect,  // a ? b : c
  // These give masks. Only kNotEqual is true of NaN.
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kAnd,
  kOr,
  kXor,
  kNot,

  // Over the axes that `immediate` holds. NaN is the most extreme value.
  kSum,
  kMax,
  kMin,

  // Only `expand_functions` makes these. The integer ones read a value's bits as an int32.
  kMultiplyAdd,         // a * b + c, rounded once
  kNegatedMultiplyAdd,  // c - a * b, rounded once
  kScale,               // a * 2^floor(b)
  kBitAnd,
  kBitOr,
  kBitXor,
  kIntegerAdd,
  kIntegerSubtract,
  kShiftLeft,   // by `immediate`
  kShiftRight,  // the same, keeping the sign
  kIntegerToFloat,
  kFloatToInteger,
  // Only the x86 emitter makes these. They work within each half of a vector, as AVX2 does.
  kPackToInt16,
  kPackToInt8,
  kPackToUInt8,
};

constexpr bool is_reduction(Opcode opcode) {
  return opcode >= Opcode::kSum && opcode <= Opcode::kMin;
}
// What a reduction of no elements gives.
constexpr float identity_of(Opcode reduction) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (reduction == Opcode::kSum) return 0;
  return reduction == Opcode::kMax ? -kInfinity : kInfinity;
}

// An instruction's place in its program.
using ValueId = int32_t;
inline constexpr ValueId kNoValue = -1;

struct Instruction {
  Opcode opcode;
  std::array<ValueId, 3> arguments = {kNoValue, kNoValue, kNoValue};
  uint32_t immediate = 0;

  auto operator<=>(const Instruction& other) const = default;
};

// A tensor in memory, and the loop axes that it has. A bool is a mask, and other dtypes convert to
// and from float32.
struct Access {
  DType dtype;
  AxisSet axes;

  auto operator<=>(const Access& other) const = default;
};

struct Store {
  Access access;
  ValueId value;

  auto operator<=>(const Store& other) const = default;
};

struct Program {
  std::vector<Access> inputs;
  std::vector<Instruction> code;  // arguments come before their users
  std::vector<Store> outputs;     // written once the inputs have been read

  auto operator<=>(const Program& other) const = default;

  int size() const { return static_cast<int>(code.size()); }
  int tensor_count() const { return static_cast<int>(inputs.size() + outputs.size()); }
  bool is_mask(ValueId value) const;
  // For each value, the axes along which it may change.
  std::vector<AxisSet> varying_axes() const;
};

class ProgramBuilder;

// A value of a program that is being built.
struct Expression {
  ProgramBuilder* builder = nullptr;
  ValueId id = kNoValue;
};

// Gives equal instructions one value.
class ProgramBuilder {
 public:
  Expression add(Instruction instruction);
  // Adds an input.
  Expression load(Access access);
  Expression constant(float value);
  Expression truth(bool value);
  void store(Access access, Expression value) { program_.outputs.push_back({access, value.id}); }

  const Program& program() const { return program_; }
  // Drops the instructions that no output needs. Inputs keep their numbers.
  Program finish();

 private:
  Program program_;
  std::map<Instruction, ValueId> known_;
};

Expression apply(Opcode opcode, Expression a, Expression b = {}, Expression c = {});

inline Expression operator+(Expression a, Expression b) { return apply(Opcode::kAdd, a, b); }
inline Expression operator-(Expression a, Expression b) { return apply(Opcode::kSubtract, a, b); }
inline Expression operator*(Expression a, Expression b) { return apply(Opcode::kMultiply, a, b); }
inline Expression operator/(Expression a, Expression b) { return apply(Opcode::kDivide, a, b); }
inline Expression operator<(Expression a, Expression b) { return apply(Opcode::kLess, a, b); }
inline Expression is_nan(Expression a) { return apply(Opcode::kNotEqual, a, a); }
inline Expression select(Expression mask, Expression a, Expression b) {
  return apply(Opcode::kSelect, mask, a, b);
}
// These keep NaN from either side.
inline Expression maximum(Expression a, Expression b) {
  return select(is_nan(a), a, apply(Opcode::kLarger, a, b));
}
inline Expression minimum(Expression a, Expression b) {
  return select(is_nan(a), a, apply(Opcode::kSmaller, a, b));
}

}  // namespace sculler::codegen
