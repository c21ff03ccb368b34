// The kernels' own formulas are run on values that record instructions, so that the maths has one
// definition.
#include "codegen/expansion.h"

#include <hwy/base.h>

#include <limits>

namespace sculler::codegen {
namespace {

using enum Opcode;

// The formulas make Highway's tags out of nothing, so a tag cannot carry the builder.
thread_local ProgramBuilder* current_builder = nullptr;

// As much of Highway as the formulas use.
namespace hn {

struct Floats {
  bool has_scale = false;
};
struct Words {};

template <class D>
struct Vec : Expression {};
template <class D>
using RebindToSigned = Words;
using F = Vec<Floats>;
using W = Vec<Words>;

template <class D>
Vec<D> BitCast(D /*unused*/, Expression x) {
  return {x};
}
F Set(Floats /*unused*/, float value) { return {current_builder->constant(value)}; }
W Set(Words /*unused*/, uint32_t bits) {
  return {current_builder->add({.opcode = kConstant, .immediate = bits})};
}
F Zero(Floats d) { return Set(d, 0); }
F Inf(Floats d) { return Set(d, std::numeric_limits<float>::infinity()); }
F NaN(Floats d) { return Set(d, std::numeric_limits<float>::quiet_NaN()); }

F Add(F a, F b) { return {a + b}; }
F Sub(F a, F b) { return {a - b}; }
F Mul(F a, F b) { return {a * b}; }
F Div(F a, F b) { return {a / b}; }
F Max(F a, F b) { return {apply(kLarger, a, b)}; }
F MulAdd(F a, F b, F c) { return {apply(kMultiplyAdd, a, b, c)}; }
F NegMulAdd(F a, F b, F c) { return {apply(kNegatedMultiplyAdd, a, b, c)}; }
F MulByFloorPow2(F a, F b) { return {apply(kScale, a, b)}; }

W Add(W a, W b) { return {apply(kIntegerAdd, a, b)}; }
W Sub(W a, W b) { return {apply(kIntegerSubtract, a, b)}; }
template <uint32_t kBits>
W ShiftLeft(W a) {
  return {a.builder->add({kShiftLeft, {a.id, kNoValue, kNoValue}, kBits})};
}
template <uint32_t kBits>
W ShiftRight(W a) {
  return {a.builder->add({kShiftRight, {a.id, kNoValue, kNoValue}, kBits})};
}
F ConvertTo(Floats /*unused*/, W a) { return {apply(kIntegerToFloat, a)}; }

constexpr uint32_t kSignBit = 0x80000000U;
F Neg(F a) { return {apply(kBitXor, a, Set(Words(), kSignBit))}; }
F Abs(F a) { return {apply(kBitAnd, a, Set(Words(), ~kSignBit))}; }
F CopySignToAbs(F a, F sign) {
  return {apply(kBitOr, a, apply(kBitAnd, sign, Set(Words(), kSignBit)))};
}
F CopySign(F a, F sign) { return CopySignToAbs(Abs(a), sign); }

Expression Eq(F a, F b) { return apply(kEqual, a, b); }
Expression Lt(F a, F b) { return a < b; }
Expression Gt(F a, F b) { return b < a; }
Expression IsNaN(F a) { return is_nan(a); }
F IfThenElse(Expression mask, F a, F b) { return {select(mask, a, b)}; }
F IfThenElseZero(Expression mask, F a) { return IfThenElse(mask, a, Zero({})); }
F IfThenZeroElse(Expression mask, F a) { return IfThenElse(mask, Zero({}), a); }

}  // namespace hn

bool HasScaleInstruction(hn::Floats d) { return d.has_scale; }
hn::F AtMost(hn::Floats d, hn::F x, float bound) { return {apply(kSmaller, hn::Set(d, bound), x)}; }
hn::F AtLeast(hn::Floats d, hn::F x, float bound) { return hn::Max(hn::Set(d, bound), x); }

#include "backends/cpu/math_formulas-inl.h"

Expression round_to_bfloat16(hn::F x) {
  const hn::Words d;
  const hn::W bits = hn::BitCast(d, x);
  const hn::W is_odd = {apply(kBitAnd, hn::ShiftRight<16>(bits), hn::Set(d, 1))};
  const hn::W raised = hn::Add(hn::Add(bits, hn::Set(d, 0x7fff)), is_odd);
  return select(is_nan(x), x, apply(kBitAnd, raised, hn::Set(d, 0xffff0000U)));
}

Expression expand(const Instruction& instruction, hn::Floats d) {
  const hn::F x = {{current_builder, instruction.arguments[0]}};
  switch (instruction.opcode) {
    case kNegate:
      return hn::Neg(x);
    case kAbs:
      return hn::Abs(x);
    case kNot:
      return apply(kXor, x, current_builder->truth(true));
    case kRoundToBFloat16:
      return round_to_bfloat16(x);
    case kExp:
      return Exp(d, x);
    case kExpm1:
      return Expm1(d, x);
    case kLog:
      return Log(d, x);
    case kLog1p:
      return Log1p(d, x);
    case kTanh:
      return Tanh(d, x);
    case kErf:
      return Erf(d, x);
    case kSigmoidDivisor:
      return SigmoidDivisor(d, x);
    case kNormalCdf:
      return NormalCdf(d, x);
    case kNormalPdf:
      return NormalPdf(d, x);
    default:
      return current_builder->add(instruction);
  }
}

}  // namespace

Program expand_functions(const Program& program, bool has_scale) {
  ProgramBuilder builder;
  current_builder = &builder;
  std::vector<ValueId> expanded;
  for (Instruction instruction : program.code) {
    for (ValueId& argument : instruction.arguments) {
      if (argument != kNoValue) argument = expanded[argument];
    }
    expanded.push_back(expand(instruction, {has_scale}).id);
  }
  current_builder = nullptr;
  for (const Store& output : program.outputs) {
    builder.store(output.access, {&builder, expanded[output.value]});
  }
  Program result = builder.finish();
  result.inputs = program.inputs;
  return result;
}

}  // namespace sculler::codegen
