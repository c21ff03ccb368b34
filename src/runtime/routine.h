// A block that is ready to run: its program, and its plans for the sizes that it met last.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "runtime/frame.h"

namespace sculler::runtime {

class Routine {
 public:
  static constexpr size_t kMaxPlans = 32;

  Routine(const ir::Block& block, std::span<const int> updates, const Dims& volatile_symbols,
          const CompileOptions& options);

  const Program& program() const { return program_; }
  size_t plan_count() const;
  // Its regions' too. A run in progress keeps the plan that it has.
  void forget_plans() const;

 private:
  friend class Runner;

  // The symbols' values, then the sizes and strides of the parameters that are not loose.
  using Key = std::vector<int64_t>;
  struct Entry {
    Key key;
    std::shared_ptr<const Plan> plan;
    std::vector<std::unique_ptr<Frame>> idle_frames;
  };

  Program program_;
  Indices symbolic_parameters_;
  mutable std::mutex mutex_;
  mutable std::vector<std::shared_ptr<Entry>> entries_;  // the most recent first
};

// Runs a routine on one thread. It keeps its frame, so the steps of a loop take no lock.
class Runner {
 public:
  explicit Runner(const Routine& routine) : routine_(routine) {}
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner() { return_frame(); }

  TensorList run(TensorList inputs, ir::SymbolBindings& symbols, RunContext& context);

 private:
  void make_key(const TensorList& inputs, const ir::SymbolBindings& symbols);
  void borrow_frame(const TensorList& inputs, const ir::SymbolBindings& symbols);
  void return_frame();

  const Routine& routine_;
  Routine::Key key_;
  std::shared_ptr<Routine::Entry> entry_;
  std::unique_ptr<Frame> frame_;
};

}  // namespace sculler::runtime
