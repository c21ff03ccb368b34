// A run of a script, or of one of its blocks. Only the operators that move whole variables or run
// blocks need it; the others see a Call.
#pragma once

#include "formats/paddle/import/runner.h"
#include "formats/paddle/import/script.h"

namespace sculler::formats::paddle {

class Frame {
 public:
  Frame(const Script& script, Runner::State& state, const RunSettings& settings)
      : script(script), state(state), settings(settings) {}

  void run(const Step& step);
  // Gives the block's results.
  std::vector<Held> run_block(int block, std::vector<Held> arguments = {});

  // Raises if nothing has set it, unless it is a tensor array, which starts empty.
  const Held& read(Cell cell) const;
  // One that is absent is not set.
  std::vector<Held> read_all(const Cells& cells) const;
  void write(Cell cell, Held value);
  void write_all(const Cells& cells, std::vector<Held> values);
  bool is_array(Cell cell) const;

  const Script& script;
  Runner::State& state;
  const RunSettings& settings;
  // Whether the step's inputs are all constants, so that it runs now and gives constants.
  bool computes_constants = false;

 private:
  void run_operator(const Step& step);
  void share_lod(const Step& step, const Held& source);
  void show_outputs(const Step& step) const;
};

}  // namespace sculler::formats::paddle
