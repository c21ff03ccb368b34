// How much a call computes and moves, by its shapes alone. The profiler and the planner ask.
#pragma once

#include <span>

#include "ops/op.h"
#include "ops/profiler.h"

namespace sculler {

// Of products, convolutions, attention and recurrences, whose work outgrows their tensors; 0 for
// other ops. `result` is the first. No tensor needs storage.
Dim multiply_adds(const Op& op, Args args, const Tensor& result);

// Whether it reads only the elements that it gives.
bool is_lookup(const Op& op);

// Its arithmetic, and no bytes. All sizes are integers.
profiler::Work arithmetic_of(const Op& op, Args args, const Tensor& result);

// An element that several indices share counts once.
double bytes_in(std::span<const Tensor> tensors);

// The bytes of a weight that the kernel leaves alone, since it reads a packed copy.
double unread_bytes_in(const Op& op, Args args);

// Adds a kernel's call to the profiler's innermost event, if that counts work.
void count_work(const Op& op, Args args, std::span<const Tensor> results);

}  // namespace sculler
