#include "rewrite/stages.h"

#include <array>

#include "ir/dead_code.h"
#include "rewrite/builtin_rules.h"
#include "rewrite/passes.h"
#include "rewrite/quantized/lowering.h"
#include "rewrite/quantized/mark.h"
#include "rewrite/quantized/settle.h"

namespace sculler::rewrite {
namespace {

bool apply_and_clean_up(ir::Block& block, std::span<const RuleSet> rules, const Setting& setting) {
  if (!apply_rules(block, rules, setting.observer)) return false;
  clean_up(block);
  return true;
}

// Users' rules see the program as it was written, and then what the built-in rules made of it.
template <bool kForInference>
void rewrite_by_rules(ir::Block& block, const Setting& setting) {
  std::vector built_in = {exact_rules(), recognition_rules(), folding_rules()};
  if (kForInference) built_in.push_back(inference_rules());
  apply_and_clean_up(block, setting.users_rules, setting);
  if (apply_and_clean_up(block, built_in, setting))
    apply_and_clean_up(block, setting.users_rules, setting);
}

void propagate_layouts(ir::Block& block, const Setting& setting) {
  if (!sink_transposes(block)) return;
  clean_up(block);
  apply_and_clean_up(block, std::array{exact_rules(), folding_rules()}, setting);
}

void lower_to_kernels(ir::Block& block, const Setting& setting) {
  decompose(block, *setting.device);
  clean_up(block);
  apply_and_clean_up(block, std::array{exact_rules()}, setting);
}

constexpr std::array kStages = {
    Stage{"clean_up", [](ir::Block& block, const Setting&) { clean_up(block); }},
    Stage{"rules", rewrite_by_rules<false>},
    Stage{"layout", propagate_layouts},
    Stage{"decompose", lower_to_kernels},
};

// Layouts and decompositions bring more of the rules' patterns together.
void fold_weights(ir::Block& block, const Setting& setting) {
  apply_rules(block, std::array{inference_rules(), lowered_inference_rules()}, setting.observer);
  fold_constants(block, INT64_MAX);
  hoist_loop_invariants(block);
  clean_up(block);
}

// Only the CPU has integer kernels.
void read_marks(ir::Block& block, const Setting& setting) {
  if (!has_marks(block)) return;
  if (setting.device == &cpu_device()) return prepare_marks(block);
  expand_marks(block);
  clean_up(block);
}

void use_integer_ops(ir::Block& block, const Setting& setting) {
  if (has_marks(block)) lower_marks(block, setting.observer);
}

constexpr std::array kInferenceStages = {
    kStages[0],
    Stage{"marks", read_marks},
    Stage{"rules", rewrite_by_rules<true>},
    kStages[2],
    Stage{"int8", use_integer_ops},
    kStages[3],
    Stage{"fold_weights", fold_weights},
};

}  // namespace

std::vector<RuleSet> users_rules(std::vector<RuleSet> own) {
  for (RuleSet& rules : registered_rules()) own.push_back(std::move(rules));
  return own;
}

bool rewrite_differentiably(ir::Block& block, const Setting& setting) {
  fold_constants(block);
  merge_common_subexpressions(block);
  ir::remove_dead_code(block);
  const bool by_users = apply_rules(block, setting.users_rules, setting.observer);
  if (!apply_rules(block, std::array{recognition_rules()}, setting.observer)) return by_users;
  apply_rules(block, setting.users_rules, setting.observer);
  return true;
}

std::span<const Stage> stages() { return kStages; }

std::span<const Stage> inference_stages() { return kInferenceStages; }

}  // namespace sculler::rewrite
