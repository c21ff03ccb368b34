// Batch norm in two steps, so that the second fuses with the activation and the residual after it.
#pragma once

#include "ir/graph.h"

namespace sculler::codegen {

// Turns each float32 batch norm, and each one's gradient, into a node that finds coefficients per
// channel and element-wise nodes that apply them.
void split_batch_norms(ir::Block& block);

}  // namespace sculler::codegen
