#include "formats/onnx/slim/optimize.h"

#include <algorithm>

#include "formats/onnx/slim/lifting.h"
#include "formats/onnx/slim/passes.h"
#include "formats/onnx/slim/rules.h"
#include "formats/onnx/slim/types.h"
#include "ops/tracer.h"

namespace sculler::formats::onnx::slim {
namespace {

// Initializers need not be inputs from this version on.
constexpr int64_t kIrVersionOfConstants = 4;
// A round makes all the rewrites that it can see, so real models take fewer than ten.
constexpr int kMaxRounds = 256;

void check_names(std::string_view what, const std::vector<std::string>& given,
                 const std::vector<std::string>& valid) {
  for (const std::string& name : given) {
    require(std::ranges::count(valid, name) > 0, "there is no {} '{}'; the names are {}", what,
            name, valid);
  }
}

// A stage runs only once those before it have nothing left to do.
void rewrite_to_the_end(ir::Block& block) {
  Workspace& workspace = Workspace::current();
  const auto changes = [&](void (*stage)(ir::Block&)) {
    const int64_t before = workspace.rewrite_count();
    stage(block);
    remove_unused(block);
    return workspace.rewrite_count() != before;
  };
  remove_unused(block);
  for (int round = 0; round < kMaxRounds; ++round) {
    bool changed = changes(simplify);
    changed |= changes(apply_no_op_rules);
    if (!changed) changed = changes(apply_fusion_rules);
    if (!changed && workspace.runs("graph_fusion")) changed = changes(reuse_sizes);
    if (!changed && !changes(tie_weights)) return;
    workspace.forget_all_but(block);
  }
}

}  // namespace

const std::vector<std::string>& optimization_names() {
  static const std::vector<std::string> names = {"constant_folding", "graph_fusion",
                                                 "dead_node_elimination",
                                                 "subexpression_elimination", "weight_tying"};
  return names;
}

const std::vector<std::string>& pattern_names() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all = rule_patterns();
    all.insert(all.end(), std::begin(kPassPatterns), std::end(kPassPatterns));
    std::ranges::sort(all);
    all.erase(std::unique(all.begin(), all.end()), all.end());
    return all;
  }();
  return names;
}

Model optimize(Model model, const Options& options) {
  check_names("optimisation", options.skipped_optimizations, optimization_names());
  check_names("fusion pattern", options.skipped_patterns, pattern_names());
  const Tracing paused(nullptr);
  Workspace workspace(model, options);
  ir::Block block;
  lift(model.graph, block);
  declare_inputs(block);
  rewrite_to_the_end(block);
  model.graph = write_back(block);
  model.ir_version = std::max(model.ir_version, kIrVersionOfConstants);
  return model;
}

void infer_types(Model& model) {
  const Options options;
  const Tracing paused(nullptr);
  Workspace workspace(model, options);
  ir::Block block;
  lift(model.graph, block);
  declare_inputs(block);
  infer_all(block);
  write_types(block);
}

}  // namespace sculler::formats::onnx::slim
