// Running a Paddle program by calling its operators. Under a capture, that lowers it to a graph.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "formats/paddle/program.h"
#include "formats/runnable.h"

namespace sculler::formats::paddle {

// The types, sorted, of the operations that no operator stands for.
std::vector<std::string> unsupported_operators(const Program& program);

struct Script;

// The weights are in the order of Program::weights.
class Runner : public Runnable {
 public:
  // Raises kNotImplemented with all the operators that are missing. The program must outlive it.
  explicit Runner(const Program& program);
  ~Runner() override;

  State start(std::vector<Held> inputs, const std::vector<Tensor>& weights,
              bool weights_are_constant) const override;
  int step_count() const override;
  void run_step(int step, State& state, const RunSettings& settings) const override;
  std::vector<Held> finish(const State& state, const std::vector<Tensor>& weights) const override;
  bool is_stateful() const override;
  void check_input(int index, const Tensor& value) const override;

 private:
  std::unique_ptr<const Script> script_;
};

}  // namespace sculler::formats::paddle
