// Writing the bodies of ONNX's loops and branches.
#pragma once

#include "formats/onnx/export/node_writer.h"

namespace sculler::formats::onnx {

// Its symbolic sizes are unknown.
ValueInfo info_of(NodeWriter& w, const Tensor& x);

// Makes the values the graph's outputs.
void yield(NodeWriter& w, Graph& graph, const TensorList& values, const Specs& specs);

// A loop of `count` turns, at least one. The body takes the turn's number and the state, and gives
// the next state, of the same shapes, and then any other tensors, whose sizes must be known
// outside. The results are the last state, and then those others stacked.
TensorList counted_loop(NodeWriter& w, Dim count, const TensorList& state,
                        FunctionRef<TensorList(const Tensor&, const TensorList&)> body);

}  // namespace sculler::formats::onnx
