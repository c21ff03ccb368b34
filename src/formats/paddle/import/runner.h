// Running a Paddle program by calling its operators. Under a capture, that lowers it to a graph.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/function_ref.h"
#include "formats/paddle/program.h"

namespace sculler::formats::paddle {

// What a variable holds during a run.
struct Held {
  TensorList tensors;  // one, or the elements of a list or a tensor array
  TensorList lod;
  bool is_set = false;
  // It has storage and is the same at each run, so a capture computes with it ahead of time.
  bool is_constant = false;

  static Held of(Tensor tensor, bool is_constant = false) {
    return {{std::move(tensor)}, {}, true, is_constant};
  }
};

struct RunSettings {
  bool is_training = false;
  // Sees each tensor that an operation gives: (its type, the variable's name, the value).
  const FunctionRef<void(std::string_view, std::string_view, const Tensor&)>* observer = nullptr;
};

// The types, sorted, of the operations that no operator stands for.
std::vector<std::string> unsupported_operators(const Program& program);

struct Script;

// Threads may share one.
class Runner {
 public:
  using State = std::vector<Held>;  // by variable

  // Raises kNotImplemented with all the operators that are missing. The program must outlive it.
  explicit Runner(const Program& program);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  // `weights` are in the order of Program::weights. Gradients reach them and the inputs.
  TensorList operator()(const TensorList& inputs, const std::vector<Tensor>& weights,
                        const RunSettings& settings = {}) const;

  // The same in parts. Steps count the operations of block 0 that the outputs depend on.
  State start(std::vector<Held> inputs, const std::vector<Tensor>& weights,
              bool weights_are_constant) const;
  int step_count() const;
  // What no later step needs is dropped from the state.
  void run_step(int step, State& state, const RunSettings& settings = {}) const;
  // The outputs. It also writes into `weights` what the program made of them.
  std::vector<Held> finish(const State& state, const std::vector<Tensor>& weights) const;
  // Whether a run changes weights that the next one reads, as a counter does.
  bool is_stateful() const;

  // Raises, naming the input, unless its dtype and rank are the declared ones.
  void check_input(int index, const Tensor& value) const;

 private:
  std::unique_ptr<const Script> script_;
};

}  // namespace sculler::formats::paddle
