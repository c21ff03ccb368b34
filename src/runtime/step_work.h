// What a step of a plan computes and moves, for the profiler.
#pragma once

#include <span>

#include "runtime/plan.h"

namespace sculler::runtime {

// Adds it to the innermost event. `tensors` are a frame's, by slot. The ops that a dynamic step
// calls count for themselves.
void count_work(const Plan& plan, const Step& step, std::span<const Tensor> tensors);

}  // namespace sculler::runtime
