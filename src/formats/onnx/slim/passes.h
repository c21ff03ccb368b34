// The rewrites that no pattern can say. Each enters regions.
#pragma once

#include "formats/onnx/slim/workspace.h"

namespace sculler::formats::onnx::slim {

// One walk that infers types, drops Identity, folds constants, inlines an If on a constant, ties
// small constants and merges equal nodes.
void simplify(ir::Block& block);

// A weight that is shared cannot absorb what follows it, so large ones are tied late.
void tie_weights(ir::Block& block);

// Takes shape arithmetic from the first value that has the same sizes.
void reuse_sizes(ir::Block& block);

void remove_unused(ir::Block& block);

// Their names, beside those of OnnxSlim's optimisations.
inline constexpr std::string_view kPassPatterns[] = {"NoOpIdentity", "EliminationIf",
                                                     "EliminationReshapeAs", "EliminationShape"};

}  // namespace sculler::formats::onnx::slim
