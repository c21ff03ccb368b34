#include "formats/onnx/export/subgraphs.h"

#include <algorithm>

#include "ops/rules.h"

namespace sculler::formats::onnx {

ValueInfo info_of(NodeWriter& w, const Tensor& x) {
  ValueInfo info;
  info.name = w.provisional_name(x);
  info.type.kind = ValueType::Kind::kTensor;
  info.type.element = element_of(x.dtype());
  info.type.shape.emplace(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis).is_int()) (*info.type.shape)[axis].value = x.size(axis);
  }
  return info;
}

// A subgraph's outputs must be its own nodes' results, and all different.
void yield(NodeWriter& w, Graph& graph, const TensorList& values, const Specs& specs) {
  for (int i = 0; i < values.size(); ++i) {
    const std::string name = w.provisional_name(values[i]);
    const auto gives_it = [&](const Node& node) {
      return std::ranges::count(node.outputs, name) > 0;
    };
    const bool is_own = std::ranges::any_of(graph.nodes, gives_it) &&
                        std::ranges::count(graph.outputs, name, &ValueInfo::name) == 0;
    graph.outputs.push_back(
        info_of(w, is_own ? OpWriter::tensor_for(OpWriter::variable_of(values[i]), specs[i])
                          : w.op("Identity", {values[i]}).result(specs[i])));
  }
}

TensorList counted_loop(NodeWriter& w, Dim count, const TensorList& state,
                        FunctionRef<TensorList(const Tensor&, const TensorList&)> body) {
  TensorList inputs = {w.size(count), full({}, true, DType::kBool)};
  inputs.append(state.begin(), state.end());
  NodeDraft loop = w.op("Loop", inputs);
  Specs specs;
  loop.graph("body", w.write_subgraph([&](Graph& graph) {
    TensorList taken;
    for (const Tensor& x : inputs) {
      taken.push_back(w.fresh(Spec::of(x)));
      graph.inputs.push_back(info_of(w, taken.back()));
    }
    TensorList given = body(taken[0], {taken.begin() + 2, taken.end()});
    given.insert(0, taken[1]);
    for (const Tensor& x : given) specs.push_back(Spec::of(x));
    yield(w, graph, given, specs);
  }));
  for (int i = state.size() + 1; i < specs.size(); ++i) specs[i].shape.insert(0, count);
  return loop.results({specs.begin() + 1, specs.end()});
}

}  // namespace sculler::formats::onnx
