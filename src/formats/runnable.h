// A model file's program, run by calling ops. Under a capture, that lowers it to a graph.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "sculler/tensor.h"

namespace sculler::formats {

// What a variable holds during a run.
struct Held {
  TensorList tensors;  // one, or the elements of a list, a tensor array or a sequence
  TensorList lod;      // Paddle's sequence offsets
  bool is_set = false;
  // It has storage and is the same at each run, so a capture computes with it ahead of time.
  bool is_constant = false;
  // For ONNX. An optional is its content, and when empty has no tensors and is no sequence.
  bool is_sequence = false;
  uint8_t element = 0;  // the onnx::Element, if the tensors' dtype only carries it

  static Held of(Tensor tensor, bool is_constant = false) {
    return {{std::move(tensor)}, {}, true, is_constant};
  }
};

struct RunSettings {
  bool is_training = false;
  // Sees each tensor that an operation gives: (its type, the variable's name, the value).
  const FunctionRef<void(std::string_view, std::string_view, const Tensor&)>* observer = nullptr;
};

// Threads may share one.
class Runnable {
 public:
  using State = std::vector<Held>;  // by variable

  Runnable() = default;
  Runnable(const Runnable&) = delete;
  Runnable& operator=(const Runnable&) = delete;
  virtual ~Runnable() = default;

  // Gradients reach the weights and the inputs.
  TensorList operator()(const TensorList& inputs, const std::vector<Tensor>& weights,
                        const RunSettings& settings = {}) const;

  // The same in parts. Steps count the outermost operations that the outputs depend on.
  virtual State start(std::vector<Held> inputs, const std::vector<Tensor>& weights,
                      bool weights_are_constant) const = 0;
  virtual int step_count() const = 0;
  // What no later step needs is dropped from the state.
  virtual void run_step(int step, State& state, const RunSettings& settings) const = 0;
  // The outputs. It also writes into `weights` what the program made of them.
  virtual std::vector<Held> finish(const State& state,
                                   const std::vector<Tensor>& weights) const = 0;
  // Whether a run changes weights that the next one reads, as a counter does.
  virtual bool is_stateful() const = 0;

  // Raises, naming the input, unless its dtype and rank are the declared ones.
  virtual void check_input(int index, const Tensor& value) const = 0;
};

// One of the value's tensors as an operand here: under a capture, a constant enters the graph.
Tensor usable(const Held& held, const Tensor& tensor);
// The same for all of them. The result is a constant only outside a capture.
Held usable(Held held);

// The elements of a small integer tensor, if the capture can tell them.
std::optional<Dims> known_sizes(const Tensor& x);
// A 1-D tensor of sizes that a capture can see through.
Tensor tensor_of_sizes(const Dims& sizes, DType dtype);
// Under a capture: makes a constant of sizes that turn out to be plain integers.
void settle(Held& held);

}  // namespace sculler::formats
