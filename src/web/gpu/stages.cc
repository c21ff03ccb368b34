#include "web/gpu/stages.h"

#include <bit>

namespace sculler::web::gpu {
namespace {

using codegen::Instruction;
using codegen::Opcode;
using codegen::Program;
using codegen::ValueId;

// A, B and C stand for the arguments.
std::string_view pattern_of(Opcode opcode) {
  using enum Opcode;
  constexpr std::pair<Opcode, const char*> kPatterns[] = {
      {kAdd, "A + B"},
      {kSubtract, "A - B"},
      {kMultiply, "A * B"},
      {kDivide, "A / B"},
      {kLarger, "select(B, A, is_less(B, A))"},
      {kSmaller, "select(B, A, is_less(A, B))"},
      {kSqrt, "sqrt_of(A)"},
      {kNegate, "-A"},
      {kAbs, "abs(A)"},
      {kRound, "nearest(A)"},
      {kFloor, "floor(A)"},
      {kCeil, "ceil(A)"},
      {kTrunc, "trunc(A)"},
      {kRoundToFloat16, "to_float16(A)"},
      {kRoundToBFloat16, "to_bfloat16(A)"},
      {kExp, "exp_of(A)"},
      {kExpm1, "expm1_of(A)"},
      {kLog, "log_of(A)"},
      {kLog1p, "log1p_of(A)"},
      {kTanh, "tanh_of(A)"},
      {kErf, "erf_of(A)"},
      {kSigmoidDivisor, "1.0 + exp_of(-A)"},
      {kNormalCdf, "0.5 + 0.5 * erf_of(A * 0.70710678)"},
      {kNormalPdf, "0.39894228 * exp_of(-0.5 * A * A)"},
      {kSelect, "select(C, B, A)"},
      {kEqual, "is_equal(A, B)"},
      {kNotEqual, "!is_equal(A, B)"},
      {kLess, "is_less(A, B)"},
      {kLessEqual, "is_at_most(A, B)"},
      {kAnd, "A && B"},
      {kOr, "A || B"},
      {kXor, "A != B"},
      {kNot, "!A"}};
  for (const auto& [known, pattern] : kPatterns) {
    if (known == opcode) return pattern;
  }
  fail(ErrorKind::kNotImplemented, "no shader has the opcode {}", static_cast<int>(opcode));
}

class Stager {
 public:
  explicit Stager(const Program& program) : program_(program), stage_of_(program.size()) {}

  std::vector<Stage> run() {
    std::vector<Stage> stages;
    for (ValueId value = 0; value < program_.size(); ++value) {
      const Instruction& instruction = program_.code[value];
      if (!is_reduction(instruction.opcode)) continue;
      stage_of_[value] = static_cast<int>(stages.size());
      stages.push_back(stage_for(instruction.arguments[0], DType::kFloat32));
      const Fold extreme = instruction.opcode == Opcode::kMax ? Fold::kMax : Fold::kMin;
      stages.back().fold = instruction.opcode == Opcode::kSum ? Fold::kSum : extreme;
    }
    int output = 0;
    for (const codegen::Store& store : program_.outputs) {
      stages.push_back(stage_for(store.value, store.access.dtype));
      stages.back().output = output++;
    }
    return stages;
  }

 private:
  Stage stage_for(ValueId value, DType dtype) {
    Stage stage;
    names_.assign(program_.size(), {});
    count_ = 0;
    const std::string name = define(value, stage);
    stage.formula += format("return {};", program_.is_mask(value)
                                              ? format("{}({})", type_name(word_of(dtype)), name)
                                              : converted(name, Word::kFloat, dtype));
    return stage;
  }

  // Values are numbered anew, so that equal stages of different programs share a shader.
  std::string define(ValueId value, Stage& stage) {
    if (!names_[value].empty()) return names_[value];
    const std::string text = expression_for(value, stage);
    names_[value] = format("v{}", count_++);
    stage.formula +=
        format("{} {} = {};\n", program_.is_mask(value) ? "bool" : "f32", names_[value], text);
    return names_[value];
  }

  std::string expression_for(ValueId value, Stage& stage) {
    const Instruction& instruction = program_.code[value];
    const auto immediate = std::bit_cast<int32_t>(instruction.immediate);
    if (instruction.opcode == Opcode::kConstant) {
      return format("float_of({}{})", immediate < 0 ? "~" : "",
                    immediate < 0 ? ~immediate : immediate);
    }
    if (instruction.opcode == Opcode::kLoad) {
      stage.inputs.push_back(immediate);
      return format(program_.is_mask(value) ? "x{} != 0" : "f32(x{})", immediate);
    }
    if (is_reduction(instruction.opcode)) {
      stage.stages.push_back(stage_of_[value]);
      return format("r{}", stage_of_[value]);
    }
    std::string text;
    for (const char c : pattern_of(instruction.opcode)) {
      text += c >= 'A' && c <= 'C' ? define(instruction.arguments[c - 'A'], stage) : std::string{c};
    }
    return text;
  }

  const Program& program_;
  std::vector<int> stage_of_;
  std::vector<std::string> names_;
  int count_ = 0;
};

}  // namespace

std::vector<Stage> stages_of(const Program& program) { return Stager(program).run(); }

}  // namespace sculler::web::gpu
