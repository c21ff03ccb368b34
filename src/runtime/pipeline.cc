#include "runtime/pipeline.h"

#include <array>

#include "codegen/batch_norms.h"
#include "codegen/device_fusion.h"
#include "codegen/epilogues.h"
#include "codegen/fusion.h"
#include "codegen/prepacking.h"
#include "ir/dead_code.h"
#include "ops/kernel.h"
#include "rewrite/builtin_rules.h"
#include "rewrite/driver.h"
#include "rewrite/stages.h"
#include "runtime/accumulate.h"
#include "runtime/browser_devices.h"
#include "runtime/histories.h"
#include "runtime/inspection.h"
#include "runtime/rematerialize.h"
#include "runtime/schedule.h"

namespace sculler::runtime {
namespace {

// Runs passes on a graph and shows each result to the observer.
struct Passes {
  ir::Graph& graph;
  std::string_view part;
  const CompileOptions& options;
  Inspection inspection{graph, part};

  void run(std::string_view name, FunctionRef<void()> pass) const {
    {
      const HostScope on_host;  // where a graph holds its constants
      pass();
    }
    inspection.after(name);
    if (options.after_pass) options.after_pass(part, name, graph);
  }
};

void run_stages(ir::Graph& graph, std::span<const rewrite::Stage> stages,
                const CompileOptions& options) {
  const Passes passes{graph, "whole", options};
  passes.run("capture", [] {});
  if (!options.optimize) return;
  const rewrite::Setting setting{rewrite::users_rules(options.rules), options.after_rule,
                                 &options.target()};
  for (const rewrite::Stage& stage : stages)
    passes.run(stage.name, [&] { stage.run(graph.body, setting); });
  passes.run("trim_histories", [&] { trim_histories(graph.body); });
}

}  // namespace

void simplify(ir::Graph& graph, const CompileOptions& options) {
  run_stages(graph, rewrite::stages(), options);
}

void shrink_saved_values(ir::Graph& graph, const CompileOptions& options) {
  if (!options.optimize) return;
  Passes{graph, "whole", options}.run("rematerialize", [&] { rematerialize(graph); });
}

void lower(ir::Graph& graph, std::string_view part, const CompileOptions& options,
           std::span<const int> frozen) {
  const Passes passes{graph, part, options};
  passes.run("split", [&] { ir::remove_dead_code(graph.body); });
  if (!options.optimize) return;
  const Accelerator* accelerator = accelerator_of(options.target());
  if (accelerator == nullptr)
    passes.run("prepack", [&] { codegen::prepack_weights(graph.body, frozen); });
  passes.run("accumulate", [&] { accumulate_slices(graph.body); });
  passes.run("rematerialize", [&] {
    if (part == "backward") return;  // it was done with the forward part in view
    if (!graph.updates.empty()) schedule_for_memory(graph);
    rematerialize(graph);
  });
  if (accelerator == nullptr) {
    passes.run("epilogues", [&] {
      codegen::split_batch_norms(graph.body);
      codegen::attach_epilogues(graph.body);
    });
  } else if constexpr (kHasBrowserDevices) {
    passes.run("epilogues", [&] { prepare_for_browser_device(graph.body); });
  } else if (kernel_table(options.target()).has_any(op_table().at("activated_linear"))) {
    passes.run("epilogues", [&] {
      rewrite::apply_rules(graph.body, std::array{rewrite::epilogue_rules()}, options.after_rule);
      ir::remove_dead_code(graph.body);
    });
  }
  if (accelerator == nullptr || codegen::device_fusion(*accelerator) != nullptr)
    passes.run("fuse", [&] { codegen::fuse(graph.body, options.target()); });
  passes.run("schedule", [&] { schedule_for_memory(graph); });
}

std::unique_ptr<Executable> compile_for_inference(std::unique_ptr<ir::Graph> graph,
                                                  const CompileOptions& options) {
  run_stages(*graph, rewrite::inference_stages(), options);
  lower(*graph, "forward", options);
  return std::make_unique<Executable>(std::move(graph), options);
}

}  // namespace sculler::runtime
