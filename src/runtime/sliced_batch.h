// Running a batch a few samples at a time. Each thread takes its own through the first part of a
// graph, so their activations stay in its caches from op to op, and no thread waits for another.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/executor.h"

namespace sculler::runtime {

// Threads may share one.
class SlicedBatch {
 public:
  // The graph is lowered for the CPU and holds its weights as constants.
  explicit SlicedBatch(const ir::Graph& graph);

  // Whether the inputs have a sample for each thread, and more than one.
  static bool is_batch(const TensorList& inputs);

  // The graph's results; nothing if these sizes are better run whole.
  std::optional<TensorList> run(const TensorList& inputs) const;
  void forget_plans() const;

 private:
  // Values of one type.
  struct Values {
    ir::Type type;
    int count;
  };

  static void add(std::vector<Values>& values, ir::Type type);
  static double bytes_of(const std::vector<Values>& values, const ir::SymbolBindings& symbols);
  // 0 to run the batch whole.
  int64_t samples_per_slice(int64_t batch, const ir::SymbolBindings& symbols) const;
  TensorList run_head(const TensorList& inputs, int64_t slice,
                      const ir::SymbolBindings& symbols) const;

  std::unique_ptr<Executable> head_;  // null if no part of the graph keeps the samples apart
  std::unique_ptr<Executable> tail_;  // it takes the inputs, and then the head's results
  // Of the head, for the whole batch:
  std::vector<Values> made_;
  std::vector<Values> results_;
  double weight_bytes_ = 0;
  int step_count_ = 0;
};

}  // namespace sculler::runtime
