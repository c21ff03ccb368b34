// A run of a script, or of one of its blocks. Only the operators that run graphs need it; the
// others see a Call.
#pragma once

#include "formats/held.h"
#include "formats/onnx/import/script.h"

namespace sculler::formats::onnx {

class Frame {
 public:
  // A step without blocks needs no script.
  Frame(const Script* script, Runnable::State& state, const RunSettings& settings)
      : script(script), state(state), settings(settings) {}

  void run(const Step& step);
  // Gives the block's results.
  Values run_block(const BlockScript& block, Values arguments = {});
  void write(Cell cell, Held value);

  const Script* script;
  Runnable::State& state;
  RunSettings settings;
  int loop_depth = 0;  // how many loops around it are being captured

 private:
  void run_operator(const Step& step);
  void show_outputs(const Step& step) const;
};

struct Invocation {
  const Step& step;
  Frame& frame;
  // Whether the step's inputs are all constants, so that it runs now and gives constants.
  bool computes_constants = false;
};

// The graph that an attribute holds.
const BlockScript& graph_of(const Call& call, Call::Name name);

// Of its tensors, of which it must have one unless the type is carried.
Element element_in(const Held& held);
// What Held::element is for tensors of that type.
uint8_t carried_code(Element element);

}  // namespace sculler::formats::onnx
