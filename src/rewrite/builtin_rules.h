// The built-in rules, in the language that users write theirs in; see docs/rewriting.md.
#pragma once

#include "sculler/rewrite.h"

namespace sculler::rewrite {

// Algebra and views, which change no bit of a result.
const RuleSet& exact_rules();
// Hand-written GELU, attention and the like, as their ops. They change rounding.
const RuleSet& recognition_rules();
// Work moved into matrix products and into the weights of convolutions.
const RuleSet& folding_rules();
// An activation joined to its product, for a device that has a kernel for the pair.
const RuleSet& epilogue_rules();
// For model files, whose weights never change and get no gradients.
const RuleSet& inference_rules();
// More of them, for when composites are decomposed and quantized layers have their integer ops.
const RuleSet& lowered_inference_rules();
// Those of them that move shifts and scales into weights. The others add nodes to save time.
const RuleSet& absorption_rules();

}  // namespace sculler::rewrite
