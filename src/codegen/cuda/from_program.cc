#include "codegen/cuda/from_program.h"

#include <bit>
#include <map>

#include "codegen/cuda/vocabulary.h"
#include "sculler/error.h"

namespace sculler::codegen::cuda {
namespace {

// A float32 term, with just the operations that the formulas of the language's functions use.
struct Real {
  Formula* formula;
  TermId term;

  Real applied(std::string_view op, TermIds arguments) const {
    return {formula, apply(*formula, op, std::move(arguments))};
  }
  TermId literal(double value) const { return formula->literal(value, DType::kFloat32); }
};
Real operator*(Real x, Real y) { return x.applied("multiply", {x.term, y.term}); }
Real operator*(Real x, double y) { return x.applied("multiply", {x.term, x.literal(y)}); }
Real operator*(double x, Real y) { return y * x; }
Real operator+(double x, Real y) { return y.applied("add", {y.literal(x), y.term}); }
Real operator-(Real x) { return x.applied("neg", {x.term}); }
Real erf(Real x) { return x.applied("erf", {x.term}); }
Real exp(Real x) { return x.applied("exp", {x.term}); }

#include "ops/formulas-inl.h"

std::string_view op_of(Opcode opcode) {
  using enum Opcode;
  static const auto* const names =
      new std::map<Opcode, std::string_view>{{kAdd, "add"},           {kSubtract, "subtract"},
                                             {kMultiply, "multiply"}, {kDivide, "divide"},
                                             {kSqrt, "sqrt"},         {kNegate, "neg"},
                                             {kAbs, "abs"},           {kRound, "round"},
                                             {kFloor, "floor"},       {kCeil, "ceil"},
                                             {kTrunc, "trunc"},       {kExp, "exp"},
                                             {kExpm1, "expm1"},       {kLog, "log"},
                                             {kLog1p, "log1p"},       {kTanh, "tanh"},
                                             {kErf, "erf"},           {kSelect, "where"},
                                             {kEqual, "equal"},       {kNotEqual, "not_equal"},
                                             {kLess, "less_than"},    {kLessEqual, "less_equal"},
                                             {kSum, "sum"},           {kMax, "amax"},
                                             {kMin, "amin"}};
  return names->at(opcode);
}

TermId translate(Formula& into, const Instruction& instruction, const TermIds& arguments) {
  const auto rounded = [&](DType half) {
    return into.cast(into.cast(arguments[0], half), DType::kFloat32);
  };
  switch (instruction.opcode) {
    case Opcode::kConstant:
      return into.literal(double{std::bit_cast<float>(instruction.immediate)}, DType::kFloat32);
    case Opcode::kLarger:
      return into.expression(DType::kFloat32, "$0 > $1 ? $0 : $1", arguments);
    case Opcode::kSmaller:
      return into.expression(DType::kFloat32, "$0 < $1 ? $0 : $1", arguments);
    case Opcode::kRoundToFloat16:
      return rounded(DType::kFloat16);
    case Opcode::kRoundToBFloat16:
      return rounded(DType::kBFloat16);
    case Opcode::kSigmoidDivisor:
      return formula::sigmoid_divisor(Real{&into, arguments[0]}).term;
    case Opcode::kNormalCdf:
      return formula::normal_cdf(Real{&into, arguments[0]}).term;
    case Opcode::kNormalPdf:
      return formula::normal_pdf(Real{&into, arguments[0]}).term;
    case Opcode::kAnd:
      return into.expression(DType::kBool, "$0 && $1", arguments);
    case Opcode::kOr:
      return into.expression(DType::kBool, "$0 || $1", arguments);
    case Opcode::kXor:
      return into.expression(DType::kBool, "$0 != $1", arguments);
    case Opcode::kNot:
      return into.expression(DType::kBool, "!$0", arguments);
    default:
      return (is_reduction(instruction.opcode) ? reduce : apply)(into, op_of(instruction.opcode),
                                                                 arguments);
  }
}

Port port_of(Access access, AxisSet reduced) {
  return {access.dtype, (access.axes & reduced) != 0 ? Passing::kElements : Passing::kLanes};
}

}  // namespace

Formula formula_of(const Program& program, AxisSet reduced, const std::vector<bool>& is_number) {
  Formula made;
  std::vector<TermId> inputs;
  for (const Access access : program.inputs) {
    Port port = port_of(access, reduced);
    if (access.axes == 0)
      port.passing = is_number[inputs.size()] ? Passing::kNumber : Passing::kSingle;
    const TermId input = made.add_input(port);
    inputs.push_back(access.dtype == DType::kBool ? input : made.cast(input, DType::kFloat32));
  }
  std::vector<TermId> terms;
  for (const Instruction& instruction : program.code) {
    TermIds arguments;
    for (const ValueId argument : instruction.arguments) {
      if (argument != kNoValue) arguments.push_back(terms[argument]);
    }
    terms.push_back(instruction.opcode == Opcode::kLoad ? inputs[instruction.immediate]
                                                        : translate(made, instruction, arguments));
  }
  for (const Store& output : program.outputs) {
    made.add_output(port_of(output.access, reduced), terms[output.value]);
  }
  return made;
}

}  // namespace sculler::codegen::cuda
