#include "codegen/x86/steps.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "codegen/routine.h"
#include "codegen/x86/registers.h"

namespace sculler::codegen::x86 {
namespace {

using enum Opcode;
using Steps = std::vector<Step<ValueId>>;
using Arguments = std::array<ValueId, 3>;

constexpr int kMostUnrolled = 4;
constexpr size_t kMostUnrolledSteps = 512;
// For reloading what lives in memory.
constexpr int kSpareRegisters = 2;
constexpr int kFewestFreeRegisters = 6;
// A body of this many steps waits on its polynomials, and loses less by spilling a few values.
constexpr size_t kLongChain = 24;
constexpr int kRoomOfLongChain = 28;

// What does not change along a row is computed before its loop. That, constants and running totals
// have homes in memory, or in the registers that the loop leaves over.
class Selector {
 public:
  Selector(const Program& program, Target target)
      : program_(program),
        target_(target),
        axes_(program.varying_axes()),
        homes_(program.size(), kNoValue) {
    tail_ = new_value(true);
    code_.tail_mask = values_[tail_].home =
        target == Target::kAvx512 ? Location{Location::Kind::kMask, kTailRegister} : new_slot();
  }

  Code select() {
    const Steps row_start = start_row();
    const Steps single = loop_body(1, false);
    const Steps tail = loop_body(1, true);
    const Steps row_end = end_row();
    choose_unroll(single);
    const Steps unrolled = code_.unroll > 1 ? loop_body(code_.unroll, false) : Steps();
    const int free_registers = pin_registers(code_.unroll > 1 ? unrolled : single);

    const int first_spill = code_.stack_vectors;
    const auto allocate = [&](const Steps& steps) {
      Allocation allocation = allocate_registers(steps, values_, free_registers, first_spill);
      code_.stack_vectors = std::max(code_.stack_vectors, allocation.stack_vectors);
      return std::move(allocation.steps);
    };
    code_.row_start = allocate(row_start);
    code_.unrolled = allocate(unrolled);
    code_.single = allocate(single);
    code_.tail = allocate(tail);
    code_.row_end = allocate(row_end);
    return std::move(code_);
  }

 private:
  bool varies(ValueId value) const { return (axes_[value] & kColumns) != 0; }
  bool is_row_total(ValueId value) const {
    return is_reduction(program_.code[value].opcode) && program_.code[value].immediate == kColumns;
  }

  ValueId new_value(bool is_mask) {
    values_.push_back({is_mask && target_ == Target::kAvx512});
    return static_cast<ValueId>(values_.size() - 1);
  }

  Location new_slot() { return {Location::Kind::kStack, code_.stack_vectors++}; }

  ValueId constant(uint32_t bits) {
    const auto [entry, is_new] = constants_.try_emplace(bits);
    if (is_new) {
      entry->second = new_value(false);
      values_.back().home = {Location::Kind::kConstant, static_cast<int>(code_.constants.size())};
      code_.constants.push_back(bits);
    }
    return entry->second;
  }

  ValueId identity(Opcode reduction) {
    return constant(std::bit_cast<uint32_t>(identity_of(reduction)));
  }

  ValueId compute(Opcode opcode, ValueId a, ValueId b = kNoValue, ValueId c = kNoValue,
                  uint32_t immediate = 0) {
    const ValueId result = new_value(opcode >= kEqual && opcode <= kNot);
    steps_.push_back({Action::kCompute, opcode, immediate, 0, result, {a, b, c}});
    return result;
  }

  ValueId add(Action action, uint32_t immediate, int vector, ValueId result, ValueId a = kNoValue,
              ValueId b = kNoValue) {
    steps_.push_back({action, kLoad, immediate, vector, result, {a, b, kNoValue}});
    return result;
  }

  void assign(ValueId target, ValueId value) { add(Action::kMove, 0, 0, target, value); }

  ValueId combine(Opcode reduction, ValueId a, ValueId b) {
    if (reduction == kSum) return compute(kAdd, a, b);
    const ValueId is_nan = compute(kNotEqual, a, a);
    return compute(kSelect, is_nan, a, compute(reduction == kMax ? kLarger : kSmaller, a, b));
  }

  // `local` holds the program's values that this run of steps has computed.
  ValueId translate(ValueId value, const std::vector<ValueId>& local, int vector, ValueId mask) {
    const Instruction& instruction = program_.code[value];
    if (instruction.opcode == kConstant) return constant(instruction.immediate);
    if (instruction.opcode == kLoad) {
      const ValueId loaded = add(varies(value) ? Action::kLoad : Action::kBroadcast,
                                 instruction.immediate, vector, new_value(false), mask);
      if (kLevels.contains(program_.inputs[instruction.immediate].dtype))
        return compute(kIntegerToFloat, loaded);
      if (!program_.is_mask(value)) return loaded;
      return compute(kNotEqual, compute(kIntegerToFloat, loaded), constant(0));
    }
    Arguments arguments = instruction.arguments;
    for (ValueId& argument : arguments) {
      if (argument != kNoValue) argument = local[argument];
    }
    return compute(instruction.opcode, arguments[0], arguments[1], arguments[2],
                   instruction.immediate);
  }

  Steps start_row() {
    std::vector<bool> is_used_in_loop(program_.size());
    for (ValueId value = 0; value < program_.size(); ++value) {
      if (!varies(value) && !is_reduction(program_.code[value].opcode)) continue;
      for (const ValueId argument : program_.code[value].arguments) {
        if (argument != kNoValue) is_used_in_loop[argument] = true;
      }
    }
    for (const Store& output : program_.outputs) is_used_in_loop[output.value] = true;

    std::vector<ValueId> local(program_.size(), kNoValue);
    for (ValueId value = 0; value < program_.size(); ++value) {
      const Opcode opcode = program_.code[value].opcode;
      if (varies(value) || (is_reduction(opcode) && !is_row_total(value))) continue;
      local[value] = is_reduction(opcode) ? identity(opcode) : translate(value, local, 0, kNoValue);
      if (opcode == kConstant) {
        homes_[value] = local[value];
      } else if (is_used_in_loop[value]) {
        homes_[value] = new_value(program_.is_mask(value));
        values_.back().home = new_slot();
        assign(homes_[value], local[value]);
        if (is_reduction(opcode)) totals_.push_back(homes_[value]);
      }
    }
    return std::exchange(steps_, {});
  }

  // The vectors' instructions alternate, so that each hides the others' latency.
  Steps loop_body(int vectors, bool is_tail) {
    const ValueId mask = is_tail ? tail_ : kNoValue;
    std::vector<std::vector<ValueId>> local(vectors, homes_);
    for (ValueId value = 0; value < program_.size(); ++value) {
      if (!varies(value) || is_reduction(program_.code[value].opcode)) continue;
      for (int i = 0; i < vectors; ++i) local[i][value] = translate(value, local[i], i, mask);
    }
    auto operand = static_cast<uint32_t>(program_.inputs.size());
    for (const Store& output : program_.outputs) {
      const Instruction& last = program_.code[output.value];
      std::vector<ValueId> stored(vectors);
      for (int i = 0; i < vectors; ++i) {
        stored[i] = local[i][is_reduction(last.opcode) ? last.arguments[0] : output.value];
      }
      if (is_row_total(output.value)) {
        add_to_total(last.opcode, homes_[output.value], stored, mask);
      } else if (target_ == Target::kAvx2 && vectors > 1 && kLevels.contains(output.access.dtype)) {
        store_packed(output, operand, stored);
      } else {
        for (int i = 0; i < vectors; ++i) store(output, operand, i, stored[i], mask);
      }
      ++operand;
    }
    return std::exchange(steps_, {});
  }

  // Pairs are combined first, which is more accurate and leaves one short chain between iterations.
  void add_to_total(Opcode reduction, ValueId total, std::vector<ValueId>& terms, ValueId mask) {
    if (mask != kNoValue) terms[0] = compute(kSelect, mask, terms[0], identity(reduction));
    for (size_t half = terms.size() / 2; half > 0; half /= 2) {
      for (size_t i = 0; i < half; ++i) terms[i] = combine(reduction, terms[i], terms[i + half]);
    }
    assign(total, combine(reduction, terms[0], total));
  }

  void store(const Store& output, uint32_t operand, int vector, ValueId value, ValueId mask) {
    const Opcode opcode = program_.code[output.value].opcode;
    ValueId scratch = kNoValue;
    if (is_reduction(opcode)) {
      // The output is padded, and a masked store would not be forwarded to the next row's load.
      mask = kNoValue;
      value = combine(opcode, value, add(Action::kLoad, operand, vector, new_value(false)));
    } else if (output.access.dtype == DType::kBool) {
      value = compute(kSelect, value, constant(1), constant(0));
      scratch = new_value(false);
    } else if (kLevels.contains(output.access.dtype)) {
      value = compute(kFloatToInteger, value);
      scratch = new_value(false);
    }
    add(Action::kStore, operand, vector, scratch, value, mask);
  }

  // Two or four vectors of levels take no more steps to narrow together than one does alone.
  void store_packed(const Store& output, uint32_t operand, const std::vector<ValueId>& values) {
    const auto pair_at = [&](size_t i) {
      const ValueId first = compute(kFloatToInteger, values[i]);
      return compute(kPackToInt16, first, compute(kFloatToInteger, values[i + 1]));
    };
    const ValueId low = pair_at(0), high = values.size() > 2 ? pair_at(2) : low;
    const bool is_signed = output.access.dtype == DType::kInt8;
    const ValueId bytes = compute(is_signed ? kPackToInt8 : kPackToUInt8, low, high);
    add(Action::kStorePacked, operand, static_cast<int>(values.size()), new_value(false), bytes);
  }

  Steps end_row() {
    auto operand = static_cast<uint32_t>(program_.inputs.size());
    for (const Store& output : program_.outputs) {
      if (is_row_total(output.value)) {
        ValueId total = homes_[output.value];
        for (uint32_t apart = lanes_of(target_) / 2; apart > 0; apart /= 2) {
          total = combine(program_.code[output.value].opcode, total,
                          add(Action::kExchange, apart, 0, new_value(false), total));
        }
        add(Action::kStoreFirst, operand, 0, kNoValue, total);
      }
      ++operand;
    }
    return std::exchange(steps_, {});
  }

  void choose_unroll(const Steps& single) {
    const Pressure pressure = measure_pressure(single, values_);
    int room = vector_registers_of(target_) - kSpareRegisters - static_cast<int>(totals_.size());
    if (single.size() >= kLongChain) room = std::max(room, kRoomOfLongChain);
    for (int unroll = 2; unroll <= kMostUnrolled; unroll *= 2) {
      if (unroll * pressure.vectors <= room && unroll * pressure.masks < kTailRegister &&
          unroll * single.size() <= kMostUnrolledSteps) {
        code_.unroll = unroll;
      }
    }
  }

  // Gives the highest registers to the totals, then to what the loop reads most. Returns how many
  // are left.
  int pin_registers(const Steps& loop) {
    std::vector<size_t> weights(values_.size());
    for (const Step<ValueId>& step : loop) {
      for (const ValueId argument : step.arguments) {
        if (argument != kNoValue) ++weights[argument];
      }
    }
    for (const ValueId total : totals_) weights[total] = SIZE_MAX;
    std::vector<ValueId> wanted;
    for (ValueId value = 0; std::cmp_less(value, values_.size()); ++value) {
      const Value& known = values_[value];
      if (known.home != Location() && !known.is_in_mask_register && weights[value] > 0) {
        wanted.push_back(value);
      }
    }
    std::ranges::stable_sort(wanted, std::greater(), [&](ValueId value) { return weights[value]; });

    const int needed =
        std::max(measure_pressure(loop, values_).vectors + kSpareRegisters, kFewestFreeRegisters);
    int free_registers = vector_registers_of(target_);
    for (const ValueId value : wanted) {
      if (free_registers <= needed) break;
      const Location pinned = {Location::Kind::kVector, --free_registers};
      const Location before = std::exchange(values_[value].home, pinned);
      if (before.kind == Location::Kind::kConstant) {
        code_.entry.push_back({.action = Action::kMove, .result = pinned, .arguments = {before}});
      }
    }
    return free_registers;
  }

  const Program& program_;
  Target target_;
  std::vector<AxisSet> axes_;
  std::vector<ValueId> homes_;  // by the program's values, for those that outlive the loop
  std::vector<Value> values_;
  std::map<uint32_t, ValueId> constants_;
  std::vector<ValueId> totals_;
  ValueId tail_ = kNoValue;
  Steps steps_;
  Code code_;
};

}  // namespace

Code select_steps(const Program& program, Target target) {
  return Selector(program, target).select();
}

}  // namespace sculler::codegen::x86
