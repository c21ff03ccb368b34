#include "formats/onnx/validation.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>

#include "formats/files.h"

namespace sculler::formats::onnx {
namespace {

std::string title_of(const Node& node) {
  if (!node.name.empty()) return format("the {} node '{}'", node.type, node.name);
  if (node.outputs.empty()) return format("a {} node", node.type);
  return format("the {} node that gives '{}'", node.type, node.outputs[0]);
}

void check_attribute_names(const Node& node) {
  if (node.attributes.size() < 2) return;
  std::vector<std::string_view> names;
  names.reserve(node.attributes.size());
  for (const Attribute& attribute : node.attributes) names.emplace_back(attribute.name);
  std::ranges::sort(names);
  if (const auto twice = std::ranges::adjacent_find(names); twice != names.end()) {
    fail(ErrorKind::kFormat, "{} has the attribute '{}' twice", title_of(node), *twice);
  }
}

// The names of one graph or function. They point into it, so its nodes move last.
class Scope {
 public:
  // `outer` is the scope of the node that the graph belongs to.
  explicit Scope(Scope* outer) : outer_(outer) {}

  void define(std::string_view name, int node = kNoNode) {
    if (!producers_.emplace(name, node).second) {
      fail(ErrorKind::kFormat, "the name '{}' is defined twice in one graph", name);
    }
  }

  void check(Graph& graph) {
    const auto define_named = [&](const std::string& name, std::string_view what) {
      if (name.empty())
        fail(ErrorKind::kFormat, "{} of the graph '{}' has no name", what, graph.name);
      define(name);
    };
    for (const TensorData& data : graph.initializers) define_named(data.name, "an initializer");
    for (const SparseData& data : graph.sparse_initializers) {
      define_named(data.values.name, "an initializer");
    }
    for (const ValueInfo* input : fed_inputs(graph)) define_named(input->name, "an input");
    link(graph.nodes);
    for (const ValueInfo& output : graph.outputs) use_as_output(output.name);
    sort(graph.nodes);
  }

  void check(Function& function) {
    for (const std::string& input : function.inputs) {
      if (!input.empty()) define(input);
    }
    check_graphs(function.defaults);
    link(function.nodes);
    for (const std::string& output : function.outputs) use_as_output(output);
    sort(function.nodes);
  }

 private:
  static constexpr int kNoNode = -1;

  // Notes that the current node of the scope that defines the name needs it. False if none does.
  bool use(std::string_view name) {
    const auto found = producers_.find(name);
    if (found == producers_.end()) return outer_ != nullptr && outer_->use(name);
    if (found->second != kNoNode && current_ != kNoNode) needs_[current_].push_back(found->second);
    return true;
  }

  void use_as_output(const std::string& name) {
    if (!use(name)) fail(ErrorKind::kFormat, "nothing defines the output '{}'", name);
  }

  void check_graphs(std::vector<Attribute>& attributes) {
    for (Attribute& attribute : attributes) {
      for (Graph& graph : attribute.graphs) Scope(this).check(graph);
    }
  }

  void link(std::vector<Node>& nodes) {
    producers_.reserve(producers_.size() + nodes.size());
    for (int index = 0; index < std::ssize(nodes); ++index) {
      for (const std::string& output : nodes[index].outputs) {
        if (!output.empty()) define(output, index);
      }
    }
    needs_.resize(nodes.size());
    for (current_ = 0; current_ < std::ssize(nodes); ++current_) {
      Node& node = nodes[current_];
      for (const std::string& input : node.inputs) {
        if (input.empty() || use(input)) continue;
        fail(ErrorKind::kFormat, "{} reads '{}', which nothing defines", title_of(node), input);
      }
      check_attribute_names(node);
      check_graphs(node.attributes);
    }
    current_ = kNoNode;
  }

  // Depth first, without recursion, since a chain of nodes may be of any length.
  void sort(std::vector<Node>& nodes) {
    enum class Mark : uint8_t { kNew, kOpen, kPlaced };
    std::vector<Mark> marks(nodes.size(), Mark::kNew);
    std::vector<Node> sorted;
    sorted.reserve(nodes.size());
    std::vector<std::pair<int, size_t>> path;  // a node, and how many of its needs were followed
    const auto visit = [&](int index) {
      if (marks[index] == Mark::kOpen) {
        fail(ErrorKind::kFormat, "its nodes form a cycle: {} depends on its own result",
             title_of(nodes[index]));
      }
      if (marks[index] == Mark::kPlaced) return;
      marks[index] = Mark::kOpen;
      path.emplace_back(index, 0);
    };
    for (int root = 0; root < std::ssize(nodes); ++root) {
      visit(root);
      while (!path.empty()) {
        auto& [index, followed] = path.back();
        if (followed < needs_[index].size()) {
          visit(needs_[index][followed++]);
          continue;
        }
        marks[index] = Mark::kPlaced;
        sorted.push_back(std::move(nodes[index]));
        path.pop_back();
      }
    }
    nodes = std::move(sorted);
  }

  Scope* outer_;
  std::unordered_map<std::string_view, int> producers_;
  std::vector<std::vector<int>> needs_;  // by node, with what its graphs read
  int current_ = kNoNode;
};

// Measures what calls stand for without expanding them: a few small functions that each call the
// next twice stand for billions of nodes.
class Calls {
 public:
  explicit Calls(const Model& model) {
    for (const Function& function : model.functions) {
      const Key key(function.domain, function.name, function.overload);
      if (!functions_.emplace(key, Entry{&function}).second) {
        fail(ErrorKind::kFormat, "the function '{}' is defined twice", function.name);
      }
    }
  }

  void check(const Graph& graph) {
    for (auto& [key, entry] : functions_) measure(entry, 1);
    if (measure(graph.nodes, 0).called_nodes > kMaxCalledNodes) {
      fail(ErrorKind::kFormat, "its calls of functions stand for more than {} nodes",
           kMaxCalledNodes);
    }
  }

 private:
  // Counts are floats that stop at kCountless, so that their products cannot overflow.
  static constexpr double kCountless = 1e18;
  struct Extent {
    double own_nodes = 0;
    double called_nodes = 0;
    double graph_uses = 0;  // of the graphs that the caller passes as attributes
    int depth = 0;
  };
  struct Entry {
    const Function* function;
    bool is_open = false;
    std::optional<Extent> extent;
  };
  using Key = std::tuple<std::string_view, std::string_view, std::string_view>;

  static void check_depth(int depth) {
    if (depth <= kMaxGraphDepth) return;
    fail(ErrorKind::kFormat, "its graphs and calls of functions nest more than {} deep",
         kMaxGraphDepth);
  }

  Extent measure(Entry& entry, int depth) {
    if (entry.extent) return *entry.extent;
    if (entry.is_open)
      fail(ErrorKind::kFormat, "the function '{}' calls itself", entry.function->name);
    entry.is_open = true;
    Extent extent = measure(entry.function->nodes, depth);
    const Extent defaults = measure(entry.function->defaults, depth);
    extent.called_nodes += extent.graph_uses * (defaults.own_nodes + defaults.called_nodes);
    extent.depth += defaults.depth;
    entry.extent = extent;
    return extent;
  }

  Extent measure(const std::vector<Attribute>& attributes, int depth) {
    Extent all;
    for (const Attribute& attribute : attributes) {
      const bool is_graph =
          attribute.type == Attribute::Type::kGraph || attribute.type == Attribute::Type::kGraphs;
      if (is_graph && !attribute.reference.empty()) ++all.graph_uses;
      for (const Graph& graph : attribute.graphs) {
        Extent inner = measure(graph.nodes, depth + 1);
        ++inner.depth;
        add(inner, all);
      }
    }
    return all;
  }

  Extent measure(const std::vector<Node>& nodes, int depth) {
    check_depth(depth);
    Extent all;
    for (const Node& node : nodes) {
      Extent extent = measure(node.attributes, depth);
      const auto called = functions_.find(Key(node.domain, node.type, node.overload));
      if (called != functions_.end()) {
        const Extent body = measure(called->second, depth + 1);
        extent.called_nodes = body.own_nodes + body.called_nodes +
                              body.graph_uses * (extent.own_nodes + extent.called_nodes);
        extent.graph_uses *= body.graph_uses;
        extent.depth += body.depth + 1;
      }
      ++extent.own_nodes;
      add(extent, all);
    }
    check_depth(depth + all.depth);
    return all;
  }

  static void add(const Extent& part, Extent& all) {
    all.own_nodes += part.own_nodes;
    all.called_nodes = std::min(all.called_nodes + part.called_nodes, kCountless);
    all.graph_uses = std::min(all.graph_uses + part.graph_uses, kCountless);
    all.depth = std::max(all.depth, part.depth);
  }

  std::map<Key, Entry> functions_;
};

}  // namespace

void check_and_sort(Model& model) {
  Scope(nullptr).check(model.graph);
  for (Function& function : model.functions) {
    naming(format("function '{}'", function.name), [&] { Scope(nullptr).check(function); });
  }
  if (!model.functions.empty()) Calls(model).check(model.graph);
}

}  // namespace sculler::formats::onnx
