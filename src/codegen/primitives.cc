#include "codegen/primitives.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <unordered_map>

#include "ops/levels.h"

namespace sculler::codegen {
namespace {

using enum Opcode;
using Operands = std::span<const Expression>;

Expression beside(Expression x, double number) {
  return x.builder->constant(static_cast<float>(number));
}
Expression operator+(double a, Expression b) { return beside(b, a) + b; }
Expression operator-(double a, Expression b) { return beside(b, a) - b; }
Expression operator/(double a, Expression b) { return beside(b, a) / b; }
Expression operator*(Expression a, double b) { return a * beside(a, b); }
Expression operator*(double a, Expression b) { return b * a; }

// The CPU kernels have cheaper forms of these than the decompositions, and so does generated code.
namespace formula {
Expression sigmoid_divisor(Expression x) { return apply(kSigmoidDivisor, x); }
Expression normal_cdf(Expression x) { return apply(kNormalCdf, x); }
Expression normal_pdf(Expression x) { return apply(kNormalPdf, x); }
}  // namespace formula

#include "ops/formulas-inl.h"

bool is_mask(Expression x) { return x.builder->program().is_mask(x.id); }

template <Opcode kOpcode>
Expression arithmetic(Operands x) {
  if (std::ranges::any_of(x, is_mask)) return {};
  return apply(kOpcode, x[0], x.size() > 1 ? x[1] : Expression());
}

template <Opcode kOpcode>
Expression swapped(Operands x) {
  return arithmetic<kOpcode>(std::array{x[1], x[0]});
}

template <Opcode kOpcode>
Expression logic(Operands x) {
  return apply(kOpcode, x[0], x[1]);
}

template <Expression (*kFunction)(Expression, Expression), Opcode kOnMasks>
Expression extremum(Operands x) {
  return is_mask(x[0]) ? logic<kOnMasks>(x) : kFunction(x[0], x[1]);
}

Expression equal(Operands x) {
  return is_mask(x[0]) ? apply(kNot, logic<kXor>(x)) : arithmetic<kEqual>(x);
}

Expression not_equal(Operands x) {
  return is_mask(x[0]) ? logic<kXor>(x) : arithmetic<kNotEqual>(x);
}

Expression where(Operands x) {
  if (!is_mask(x[1])) return select(x[0], x[1], x[2]);
  return apply(kOr, apply(kAnd, x[0], x[1]), apply(kAnd, apply(kNot, x[0]), x[2]));
}

Expression sign(Operands x) {
  ProgramBuilder& builder = *x[0].builder;
  const Expression zero = builder.constant(0);
  return select(zero < x[0], builder.constant(1), select(x[0] < zero, builder.constant(-1), x[0]));
}

std::optional<float> constant_in(Expression x) {
  const Instruction& instruction = x.builder->program().code[x.id];
  if (instruction.opcode != kConstant) return std::nullopt;
  return std::bit_cast<float>(instruction.immediate);
}

// The exponents that the CPU kernel has loops for.
Expression power(Operands operands) {
  const Expression x = operands[0];
  const std::optional<float> exponent = constant_in(operands[1]);
  if (!exponent) return {};
  const float y = *exponent;
  const Expression one = x.builder->constant(1);
  if (y == 1) return x;
  if (y == 2) return x * x;
  if (y == 3) return x * x * x;
  if (y == 4) return formula::square(x * x);
  if (y == 0.5) return apply(kSqrt, x);
  if (y == -0.5) return one / apply(kSqrt, x);
  if (y == -1) return one / x;
  if (y == -2) return formula::square(one / x);
  return y == 0 ? one : Expression();
}

// Rounds towards zero and wraps, as a cast does. NaN and infinities give 0.
Expression wrapped(Expression x, float least, float count) {
  ProgramBuilder& builder = *x.builder;
  const Expression zero = builder.constant(0);
  const Expression period = builder.constant(count);
  const Expression whole = apply(kTrunc, x);
  const Expression rest = whole - period * apply(kFloor, whole * builder.constant(1 / count));
  const Expression in_range = select(rest < builder.constant(least + count), rest, rest - period);
  return select(is_nan(rest), zero, in_range);
}

}  // namespace

Primitive find_primitive(const Op& op) {
  static const auto* const primitives = new std::unordered_map<std::string_view, Primitive>{
      {"add", arithmetic<kAdd>},
      {"subtract", arithmetic<kSubtract>},
      {"multiply", arithmetic<kMultiply>},
      {"divide", arithmetic<kDivide>},
      {"maximum", extremum<maximum, kOr>},
      {"minimum", extremum<minimum, kAnd>},
      {"pow", power},
      {"sqrt", arithmetic<kSqrt>},
      {"neg", arithmetic<kNegate>},
      {"abs", arithmetic<kAbs>},
      {"sign", sign},
      {"round", arithmetic<kRound>},
      {"floor", arithmetic<kFloor>},
      {"ceil", arithmetic<kCeil>},
      {"trunc", arithmetic<kTrunc>},
      {"exp", arithmetic<kExp>},
      {"expm1", arithmetic<kExpm1>},
      {"log", arithmetic<kLog>},
      {"log1p", arithmetic<kLog1p>},
      {"tanh", arithmetic<kTanh>},
      {"erf", arithmetic<kErf>},
      {"gelu", [](Operands x) { return formula::gelu(x[0]); }},
      {"gelu_backward", [](Operands x) { return formula::gelu_backward(x[0], x[1]); }},
      {"gelu_tanh", [](Operands x) { return formula::gelu_tanh(x[0]); }},
      {"gelu_tanh_backward", [](Operands x) { return formula::gelu_tanh_backward(x[0], x[1]); }},
      {"sigmoid", [](Operands x) { return formula::sigmoid(x[0]); }},
      {"silu", [](Operands x) { return formula::silu(x[0]); }},
      {"silu_backward", [](Operands x) { return formula::silu_backward(x[0], x[1]); }},
      {"equal", equal},
      {"not_equal", not_equal},
      {"less_than", arithmetic<kLess>},
      {"less_equal", arithmetic<kLessEqual>},
      {"greater_than", swapped<kLess>},
      {"greater_equal", swapped<kLessEqual>},
      {"bitwise_and", logic<kAnd>},
      {"bitwise_or", logic<kOr>},
      {"bitwise_xor", logic<kXor>},
      {"where", where}};
  const auto found = primitives->find(op.name());
  return found != primitives->end() ? found->second : nullptr;
}

Expression quantized(Expression x, Expression scale, Expression zero_point, DType dtype,
                     bool is_exact) {
  ProgramBuilder& builder = *x.builder;
  const float reciprocal = 1 / constant_in(scale).value_or(0);
  const bool multiplies = !is_exact && std::isnormal(reciprocal);
  Expression level = apply(kRound, multiplies ? x * builder.constant(reciprocal) : x / scale);
  if (constant_in(zero_point) != 0.0f) level = level + zero_point;
  const auto lowest = static_cast<float>(lowest_level(dtype));
  return apply(kSmaller, apply(kLarger, level, builder.constant(lowest)),
               builder.constant(lowest + kLevelSpan));
}

Expression dequantized(Expression x, Expression scale, Expression zero_point) {
  return (constant_in(zero_point) == 0.0f ? x : x - zero_point) * scale;
}

Expression converted(Expression value, DType dtype) {
  ProgramBuilder& builder = *value.builder;
  if (is_mask(value)) {
    return dtype == DType::kBool ? value : select(value, builder.constant(1), builder.constant(0));
  }
  switch (dtype) {
    case DType::kBool:
      return apply(kNotEqual, value, builder.constant(0));
    case DType::kFloat16:
      return apply(kRoundToFloat16, value);
    case DType::kBFloat16:
      return apply(kRoundToBFloat16, value);
    case DType::kUInt8:
      return wrapped(value, 0, 256);
    case DType::kInt8:
      return wrapped(value, -128, 256);
    case DType::kInt16:
      return wrapped(value, -32768, 65536);
    default:
      return value;
  }
}

}  // namespace sculler::codegen
