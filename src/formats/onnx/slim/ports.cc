#include "formats/onnx/slim/ports.h"

#include <algorithm>

#include "formats/onnx/slim/graph_edits.h"
#include "formats/onnx/slim/optimize.h"

namespace sculler::formats::onnx::slim {
namespace {

using Kind = ValueType::Kind;
using Shape = std::optional<std::vector<Size>>;

bool is_number(const Size& size) { return size.value && *size.value >= 0; }

NameSet names_of(const std::vector<ValueInfo>& infos) {
  NameSet names;
  for (const ValueInfo& info : infos) names.insert(info.name);
  return names;
}

// A value that is a port already keeps all that the file says of it.
std::vector<ValueInfo> describe(const Graph& graph, const std::vector<Port>& ports) {
  const auto types = declared_types(graph);
  std::vector<ValueInfo> infos;
  NameSet seen;
  for (const Port& port : ports) {
    require(types.contains(port.name), "the main graph has no value '{}'", port.name);
    require(seen.insert(port.name).second, "'{}' is given twice", port.name);
    ValueInfo info = {port.name};
    for (const auto* known : {&graph.value_infos, &graph.inputs, &graph.outputs}) {
      const auto found = std::ranges::find(*known, port.name, &ValueInfo::name);
      if (found != known->end()) info = *found;
    }
    info.type = types.at(port.name);
    if (info.type.kind <= Kind::kTensor && info.type.element == Element::kUndefined) {
      info.type.kind = Kind::kTensor;
      info.type.element = port.element.value_or(Element::kFloat32);
    }
    require(!port.element || info.type.kind == Kind::kTensor, "'{}' is no tensor, so has no dtype",
            port.name);
    infos.push_back(std::move(info));
  }
  return infos;
}

void cut_at_inputs(Graph& graph, std::vector<ValueInfo> inputs, FreshNames& fresh) {
  const NameSet cut = names_of(inputs);
  std::erase_if(graph.initializers, [&](const TensorData& x) { return cut.contains(x.name); });
  std::erase_if(graph.sparse_initializers,
                [&](const SparseData& x) { return cut.contains(x.values.name); });
  for (Node& node : graph.nodes) {
    for (std::string& output : node.outputs) {
      if (cut.contains(output)) output = fresh.take(output, "unused");
    }
  }
  for (ValueInfo& old : graph.inputs) {
    if (!cut.contains(old.name)) inputs.push_back(std::move(old));
  }
  graph.inputs = std::move(inputs);
}

// The first `kept_inputs` stay even if nothing reads them.
void drop_unneeded(Graph& graph, size_t kept_inputs) {
  NameSet needed = names_of(graph.outputs);
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  std::vector<Node> nodes;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, is_needed)) continue;
    add_reads(*node, needed);
    nodes.push_back(std::move(*node));
  }
  std::ranges::reverse(nodes);
  graph.nodes = std::move(nodes);
  for (size_t i = 0; i < kept_inputs; ++i) needed.insert(graph.inputs[i].name);
  std::erase_if(graph.inputs, [&](const ValueInfo& x) { return !is_needed(x.name); });
  std::erase_if(graph.initializers, [&](const TensorData& x) { return !is_needed(x.name); });
  std::erase_if(graph.sparse_initializers,
                [&](const SparseData& x) { return !is_needed(x.values.name); });
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    for (const ValueInfo& port : *ports) needed.erase(port.name);
  }
  std::erase_if(graph.value_infos, [&](const ValueInfo& x) { return !is_needed(x.name); });
}

// The port keeps its name, and the value inside gets a new one.
void cast_port(Graph& graph, ValueInfo& port, Element element, bool is_input, FreshNames& fresh) {
  const Element own = port.type.element;
  if (element == own) return;
  require(!names_of(is_input ? graph.outputs : graph.inputs).contains(port.name),
          "'{}' is both an input and an output, so it cannot change its dtype", port.name);
  const std::string inner = fresh.take(port.name, to_string(own));
  rename_value(graph, port.name, inner);
  graph.value_infos.push_back({inner, port.type});
  port.type.element = element;
  if (is_input) {
    graph.nodes.insert(graph.nodes.begin(), cast_node(port.name, inner, own));
  } else {
    graph.nodes.push_back(cast_node(inner, port.name, element));
  }
}

void cut(Model& model, const PortChanges& changes) {
  infer_types(model);
  Graph& graph = model.graph;
  FreshNames fresh(graph);
  std::vector<ValueInfo> inputs = describe(graph, changes.inputs);
  if (!changes.outputs.empty()) graph.outputs = describe(graph, changes.outputs);
  cut_at_inputs(graph, std::move(inputs), fresh);
  drop_unneeded(graph, changes.inputs.size());
  for (const bool is_input : {true, false}) {
    const std::vector<Port>& ports = is_input ? changes.inputs : changes.outputs;
    for (size_t i = 0; i < ports.size(); ++i) {
      ValueInfo& port = is_input ? graph.inputs[i] : graph.outputs[i];
      if (ports[i].element) cast_port(graph, port, *ports[i].element, is_input, fresh);
    }
  }
}

// Whether the new shape is one that the old one did not allow.
bool set_shape(ValueInfo& input, const Ints& sizes) {
  require(input.type.kind <= Kind::kTensor, "the input {} is no tensor, so has no shape",
          input.name);
  Shape& shape = input.type.shape;
  bool contradicts = shape && std::ssize(*shape) != sizes.size();
  if (contradicts || !shape) shape.emplace(sizes.size());
  for (int axis = 0; axis < sizes.size(); ++axis) {
    Size& size = (*shape)[axis];
    contradicts |= is_number(size) && size.value != sizes[axis];
    size.value.reset();
    if (sizes[axis] < 0) continue;
    size.value = sizes[axis];
    size.name.clear();
  }
  return contradicts;
}

void forget_shape(ValueType& type) {
  type.shape.reset();
  std::ranges::for_each(type.content, forget_shape);
}

// Where nothing is inferred, the outputs keep their ranks, and the sizes that still hold.
void infer_output_shapes(Model& model, bool are_sizes_stale) {
  std::vector<Shape> declared;
  declared.reserve(model.graph.outputs.size());
  for (ValueInfo& output : model.graph.outputs)
    declared.push_back(std::exchange(output.type.shape, {}));
  infer_types(model);
  for (size_t i = 0; i < declared.size(); ++i) {
    Shape& shape = model.graph.outputs[i].type.shape;
    if (!declared[i] || (shape && shape->size() != declared[i]->size())) continue;
    for (size_t axis = 0; axis < declared[i]->size(); ++axis) {
      Size& size = (*declared[i])[axis];
      if (are_sizes_stale) size.value.reset();
      if (!shape) continue;
      const Size& inferred = (*shape)[axis];
      if (inferred.value || (!size.value && size.name.empty()))
        size = {inferred.value, inferred.name, size.rest};
    }
    shape = std::move(declared[i]);
  }
}

void reshape_inputs(Model& model, const std::map<std::string, Ints>& shapes) {
  std::vector<std::string> names;
  for (const ValueInfo* input : fed_inputs(model.graph)) names.push_back(input->name);
  bool are_sizes_stale = false;
  for (const auto& [name, sizes] : shapes) {
    require(std::ranges::count(names, name) > 0, "there is no input '{}'; the inputs are {}", name,
            names);
    require(sizes.size() <= kMaxRank, "the input {} may have at most {} axes", name, kMaxRank);
    are_sizes_stale |=
        set_shape(*std::ranges::find(model.graph.inputs, name, &ValueInfo::name), sizes);
  }
  if (are_sizes_stale) {
    each_graph(model.graph, [&](Graph& graph) {
      for (auto* infos : {&graph.value_infos, &graph.inputs, &graph.outputs}) {
        if (&graph == &model.graph && infos != &graph.value_infos) continue;
        for (ValueInfo& info : *infos) forget_shape(info.type);
      }
    });
  }
  infer_output_shapes(model, are_sizes_stale);
}

}  // namespace

void change_ports(Model& model, const PortChanges& changes) {
  if (!changes.inputs.empty() || !changes.outputs.empty()) cut(model, changes);
  if (!changes.input_shapes.empty()) reshape_inputs(model, changes.input_shapes);
}

}  // namespace sculler::formats::onnx::slim
