// A model compiled for one pattern of input shapes.
#pragma once

#include <atomic>
#include <mutex>

#include "formats/runnable.h"
#include "ir/weight_ledger.h"
#include "runtime/executor.h"
#include "runtime/offloading.h"
#include "runtime/sliced_batch.h"

namespace sculler::runtime {

struct InputPattern {
  DType dtype;
  Ints sizes;  // a negative entry numbers a symbol
  int lod_levels = 0;

  bool operator==(const InputPattern&) const = default;
};
using InputPatterns = std::vector<InputPattern>;

// The graph covers the program up to the first operation that cannot be captured. Threads may
// share one.
class ModelVariant {
 public:
  using Runner = formats::Runnable;
  using Inputs = std::vector<formats::Held>;

  // Captures the program. It is compiled when it first runs. The offloader may be null.
  ModelVariant(const Runner& runner, ir::WeightLedger& weights, InputPatterns patterns,
               const Offloader* offloader, DeviceContext& device);

  const InputPatterns& patterns() const { return patterns_; }
  int step_count() const { return step_count_; }
  // Whether the sizes meet the conditions that the operators put on them.
  bool accepts(const Inputs& inputs) const;
  // The program's state after step_count() steps.
  Runner::State run(const Inputs& inputs) const;
  void forget_plans() const;
  // For one that may never run, since a capture holds the plain weights. A run captures again.
  void forget_capture() const;
  // Empty until it has run.
  std::string explain() const;

 private:
  // Returns how many of the first `steps` steps it could capture; it keeps them if that is all.
  int capture(const std::vector<Tensor>& weights, int steps);
  const Executable& executable() const;
  const SlicedBatch& sliced_batch() const;
  TensorList run_graph(TensorList inputs) const;

  const Runner& runner_;
  ir::WeightLedger& weights_;
  InputPatterns patterns_;
  const Offloader* offloader_;
  DeviceContext& device_;
  int step_count_ = 0;
  std::string obstacle_;  // why the graph ends early
  std::vector<Dims> parameter_shapes_;
  std::vector<Guard> guards_;
  // What is left of the state: constants, and in place of the other tensors, the graph's results.
  size_t variable_count_ = 0;
  mutable std::vector<std::pair<int, formats::Held>> remainder_;

  mutable std::mutex mutex_;
  mutable std::unique_ptr<ir::Graph> graph_;
  mutable std::unique_ptr<Offloaded> offloaded_;
  mutable std::unique_ptr<Executable> executable_;
  mutable std::string layers_;  // how those of a quantized model run
  mutable std::atomic<bool> is_compiled_ = false;
  mutable std::unique_ptr<SlicedBatch> sliced_batch_;  // made for the first batch
  mutable std::atomic<bool> has_sliced_batch_ = false;
};

}  // namespace sculler::runtime
