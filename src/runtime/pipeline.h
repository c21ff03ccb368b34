// The order of the passes.
#pragma once

#include "runtime/executor.h"

namespace sculler::runtime {

// On the whole graph, forward and backward together. It keeps the parameters and the results.
void simplify(ir::Graph& graph, const CompileOptions& options);

// On the whole graph, if it has a backward part: lessens what the forward part saves for it.
void shrink_saved_values(ir::Graph& graph, const CompileOptions& options);

// On each part that runs by itself: what depends on the device. `frozen` lists the parameters that
// are weights which training leaves alone.
void lower(ir::Graph& graph, std::string_view part, const CompileOptions& options,
           std::span<const int> frozen = {});

// All of the above, for a graph that has no backward part and whose weights are constants.
std::unique_ptr<Executable> compile_for_inference(std::unique_ptr<ir::Graph> graph,
                                                  const CompileOptions& options);

}  // namespace sculler::runtime
