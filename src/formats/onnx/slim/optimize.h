// The optimiser behind `sculler slim`.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/onnx/model.h"

namespace sculler::formats::onnx::slim {

struct Options {
  std::vector<std::string> skipped_optimizations;  // of optimization_names()
  std::vector<std::string> skipped_patterns;       // of pattern_names()
  // Without it, only constants and the graph's inputs have known types.
  bool infers_shapes = true;
  // No constant of more bytes than this is made by folding.
  std::optional<uint64_t> size_threshold;
  // Told each rewrite as it is made: its name, and that of the node or value where it applies.
  std::function<void(std::string_view rewrite, std::string_view place)> observer;
  // Only so many are made. They come in a fixed order, so the first N are those of any longer run.
  std::optional<int64_t> max_rewrites;
};

// OnnxSlim's five: constant_folding, graph_fusion and so on.
const std::vector<std::string>& optimization_names();
// Sorted. They include all of OnnxSlim's, such as FusionConvBN.
const std::vector<std::string>& pattern_names();

// An equivalent model with the same opsets, fed inputs and outputs. Initializers count as constants
// and leave the graph's inputs. Those that stay as they are share their bytes with `model`. Raises
// kValue, with the valid names, for an unknown one in the options.
Model optimize(Model model, const Options& options = {});

// Replaces the value_infos of every graph by what follows from the inputs' types, and completes the
// outputs' types where they lack an element type or a rank. What the file says of a value is kept
// only where nothing can be inferred, as after an unknown operator.
void infer_types(Model& model);

}  // namespace sculler::formats::onnx::slim
