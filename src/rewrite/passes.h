// The passes that need no rules. Each enters regions, keeps the block's parameters and the number
// of its results, and leaves what it replaced for ir::remove_dead_code.
#pragma once

#include "ir/graph.h"

namespace sculler::rewrite {

// Bypasses the nodes that give their operand as it is: detach, reroute, clone, and the casts and
// views that change nothing. The graph can no longer be differentiated.
void drop_identities(ir::Block& block);

inline constexpr int64_t kMaxFoldedElements = 1 << 16;

// Computes what depends on constants alone, unless a tensor has more than `max_elements`. An `if`
// on a constant becomes its branch, and a `while` that never starts goes.
void fold_constants(ir::Block& block, int64_t max_elements = kMaxFoldedElements);

// Of equal nodes in one block, uses the first. Nodes with an effect or a region are never equal.
void merge_common_subexpressions(ir::Block& block);

// Moves transposes past element-wise ops, reductions, concat, pad and slice, until they meet and
// cancel. It leaves one that would end up between ops that fuse. Returns whether it moved any.
bool sink_transposes(ir::Block& block);

// Computes before a loop what is the same at each step. That then runs, and may raise, even if the
// loop makes no step.
void hoist_loop_invariants(ir::Block& block);

// Identities, constants, common subexpressions, and then dead code.
void clean_up(ir::Block& block);

// Does what the dispatcher would do at each run: an op that the device has no kernel for becomes
// its decomposition, and one whose kernel takes no half type is widened. A node stays if the choice
// depends on strides or on a symbol's value, or if it defines a size.
void decompose(ir::Block& block, DeviceContext& device);

}  // namespace sculler::rewrite
