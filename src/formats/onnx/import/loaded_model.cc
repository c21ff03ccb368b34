#include "formats/onnx/import/loaded_model.h"

#include <algorithm>

#include "formats/files.h"
#include "formats/onnx/import/script.h"
#include "ops/tracer.h"

namespace sculler::formats::onnx {
namespace {

// Ends a model's references to its file, which may be overwritten or cut short while it runs.
class Detacher {
 public:
  explicit Detacher(bool keeps_constants) : keeps_constants_(keeps_constants) {}

  void detach(Graph& graph) const {
    for (TensorData& data : graph.initializers) detach(data, keeps_constants_);
    for (SparseData& data : graph.sparse_initializers) {
      detach(data.values, keeps_constants_);
      detach(data.indices, keeps_constants_);
    }
    detach(graph.nodes);
  }

  void detach(std::vector<Node>& nodes) const {
    for (Node& node : nodes) {
      const bool is_read_already = node.type == "Constant" && node.domain.empty() &&
                                   node.inputs.empty() && node.outputs.size() == 1;
      detach(node.attributes, keeps_constants_ || !is_read_already);
    }
  }

  void detach(std::vector<Attribute>& attributes, bool keeps) const {
    for (Attribute& attribute : attributes) {
      for (TensorData& data : attribute.tensors) detach(data, keeps);
      for (Graph& graph : attribute.graphs) detach(graph);
    }
  }

 private:
  static void detach(TensorData& data, bool keeps) {
    data.raw = keeps ? Bytes::of(std::string(data.raw.view)) : Bytes();
  }

  bool keeps_constants_;
};

// Some exporters, paddle2onnx among them, write every weight as a Constant node.
void find_weights_in_nodes(Graph& graph) {
  if (std::ranges::any_of(graph.initializers, may_be_trained)) return;
  std::vector<Node> kept;
  for (Node& node : graph.nodes) {
    const Attribute* value = node.find_attribute("value");
    const bool is_weight = node.type == "Constant" && node.domain.empty() &&
                           node.outputs.size() == 1 && value != nullptr &&
                           value->tensors.size() == 1 && may_be_trained(value->tensors[0]) &&
                           numel(to_dims(value->tensors[0].shape)) != 1;
    if (is_weight) {
      graph.initializers.push_back(value->tensors[0]);
      graph.initializers.back().name = node.outputs[0];
    } else {
      kept.push_back(std::move(node));
    }
  }
  graph.nodes = std::move(kept);
}

}  // namespace

bool is_fixed(const Size& size) { return size.value && *size.value >= 0; }

std::optional<Ints> declared_shape(const ValueType& type) {
  if (!type.shape) return std::nullopt;
  Ints shape;
  for (const Size& size : *type.shape) shape.push_back(is_fixed(size) ? *size.value : -1);
  return shape;
}

LoadedModel::LoadedModel(Model model, bool can_be_written) : model_(std::move(model)) {
  const Tracing paused(nullptr);
  naming(model_.origin, [&] {
    find_weights_in_nodes(model_.graph);
    runner_ = std::make_unique<Runner>(model_, /*takes_levels=*/!can_be_written);
    for (const TensorData* data : runner_->weights()) {
      weights_.push_back(to_tensor(*data));
      model_.graph.initializers[data - model_.graph.initializers.data()].raw = {};
    }
  });
  // A function that is named Constant would read the node's attribute later.
  bool keeps_constants = can_be_written;
  for (const Function& function : model_.functions) keeps_constants |= function.name == "Constant";
  const Detacher detacher(keeps_constants);
  detacher.detach(model_.graph);
  for (Function& function : model_.functions) {
    detacher.detach(function.nodes);
    detacher.detach(function.defaults, true);
  }
}

Model LoadedModel::with_zero_weights() const {
  Model whole = model_;
  for (const TensorData* weight : runner_->weights()) {
    const int64_t size = numel(to_dims(weight->shape)).value() * bit_width(weight->element) / 8;
    whole.graph.initializers[weight - model_.graph.initializers.data()].raw =
        Bytes::of(std::string(size, '\0'));
  }
  return whole;
}

}  // namespace sculler::formats::onnx
