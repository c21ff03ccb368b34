// Running an ONNX model by calling its operators. Under a capture, that lowers it to a graph.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "formats/onnx/model.h"
#include "formats/runnable.h"

namespace sculler::formats::onnx {

// The types, sorted, of the nodes that neither an operator nor a local function stands for.
std::vector<std::string> unsupported_operators(const Model& model);

// The outputs of one node that has no graphs, in an opset. An absent value is not set. Under a
// capture, it is computed at once if the inputs are all constants.
std::vector<Held> run_node(const Node& node, int64_t version, std::span<const Held> inputs);

// An initializer as a constant.
Held constant_of(const TensorData& data);

struct Script;

// Its inputs are the graph's fed_inputs. Calls of local functions count as the steps of their
// bodies. The model must outlive it.
class Runner : public Runnable {
 public:
  // Raises kNotImplemented with all the operators that are missing. With `takes_levels`, 8-bit
  // matrices and filters count as weights too, so that the caller owns them.
  explicit Runner(const Model& model, bool takes_levels = false);
  ~Runner() override;

  // The main graph's initializers that can be trained, in the order in which a run takes them.
  // The other initializers are constants that it holds itself.
  const std::vector<const TensorData*>& weights() const;

  State start(std::vector<Held> inputs, const std::vector<Tensor>& weights,
              bool weights_are_constant) const override;
  int step_count() const override;
  void run_step(int step, State& state, const RunSettings& settings) const override;
  std::vector<Held> finish(const State& state, const std::vector<Tensor>& weights) const override;
  bool is_stateful() const override { return false; }
  void check_input(int index, const Tensor& value) const override;

 private:
  std::unique_ptr<const Script> script_;
};

}  // namespace sculler::formats::onnx
