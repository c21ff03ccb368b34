#include "formats/onnx/import/script.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <unordered_map>

#include "formats/files.h"
#include "formats/onnx/import/frame.h"
#include "formats/onnx/import/runner.h"
#include "ops/rules.h"
#include "ops/tracer.h"

namespace sculler::formats::onnx {
namespace {

constexpr int64_t kMaxSparseElements = int64_t{1} << 28;

class Functions {
 public:
  explicit Functions(const Model& model) {
    for (const Function& function : model.functions)
      all_.emplace(Key(function.domain, function.name, function.overload), &function);
  }

  // Null if the node calls none.
  const Function* called_by(const Node& node) const {
    const auto found = all_.find(Key(node.domain, node.type, node.overload));
    return found != all_.end() ? found->second : nullptr;
  }

 private:
  using Key = std::tuple<std::string_view, std::string_view, std::string_view>;

  std::map<Key, const Function*> all_;
};

struct Scope;

// A graph that is passed to a function sees the names around the place where it is written.
struct Argument {
  const Attribute* value;
  const Scope* scope;
};
using Arguments = std::map<std::string_view, Argument>;

// The names of a graph, or of one call of a function.
struct Scope {
  const Scope* parent = nullptr;
  const Arguments* arguments = nullptr;
  const std::vector<Opset>* opsets = nullptr;
  std::unordered_map<std::string_view, Cell> cells = {};

  Cell find(std::string_view name) const {
    if (name.empty()) return kNoCell;
    for (const Scope* scope = this; scope != nullptr; scope = scope->parent) {
      if (const auto found = scope->cells.find(name); found != scope->cells.end())
        return found->second;
    }
    fail(ErrorKind::kFormat, "nothing defines the value '{}'", name);
  }

  // Nothing if it refers to an attribute that the caller leaves out.
  std::optional<Argument> resolve(const Attribute& attribute) const {
    if (attribute.reference.empty()) return Argument{&attribute, this};
    if (arguments == nullptr) {
      fail(ErrorKind::kFormat, "the attribute {} refers to {} outside a function", attribute.name,
           attribute.reference);
    }
    const auto found = arguments->find(attribute.reference);
    return found != arguments->end() ? std::optional(found->second) : std::nullopt;
  }
};

Held densified(const SparseData& data) {
  Held held = constant_of(data.values);
  const Tensor values = held.tensors[0], indices = to_tensor(data.indices);
  require(data.shape.size() <= kMaxRank &&
              std::ranges::all_of(data.shape, [](int64_t size) { return size >= 0; }),
          "{} is no shape", data.shape);
  const int64_t size = numel(to_dims(data.shape)).value();
  require(size <= kMaxSparseElements, "it has {} elements, and a sparse tensor may have {}", size,
          kMaxSparseElements);
  const Ints limits = indices.rank() == 2 ? data.shape : Ints{size};
  require(indices.dtype() == DType::kInt64 && indices.numel() == values.numel() * limits.size(),
          "the indices {} do not fit the values {}", indices, values);
  const Tensor dense = held.tensors[0] = Tensor::empty(to_dims(data.shape), values.dtype());
  const size_t width = item_size(values.dtype());
  if (size > 0) std::memset(dense.bytes(), 0, size * width);
  const int64_t* index = indices.data<int64_t>();
  for (int64_t i = 0; i < values.numel(); ++i) {
    int64_t position = 0;
    for (const int64_t limit : limits) {
      require(*index >= 0 && *index < limit, "the index {} is outside {}", *index, data.shape);
      position = position * limit + *index++;
    }
    std::memcpy(dense.bytes() + position * width, values.bytes() + i * width, width);
  }
  return held;
}

class Writer {
 public:
  Writer(const Model& model, Script& script, bool takes_levels)
      : model_(model), script_(script), functions_(model) {
    add_block(model.graph, {.opsets = &model.opsets});
    script.cell_count = static_cast<int>(owners_.size());
    is_read_.resize(owners_.size());
    trim(0);
    if (!missing_.empty()) {
      fail(ErrorKind::kNotImplemented, "the model needs ONNX operators that Sculler lacks: {}",
           missing_);
    }
    add_constants(takes_levels);
  }

 private:
  // Where a cell's value comes from before any step runs.
  struct Origin {
    Cell cell;
    const TensorData* dense = nullptr;
    const SparseData* sparse = nullptr;
    Step step = {};  // of a Constant node
    bool is_in_main_graph = false;
  };

  Cell define(std::string_view name, int block, Scope& scope) {
    if (name.empty()) return kNoCell;
    owners_.push_back(block);
    return scope.cells[name] = static_cast<Cell>(owners_.size() - 1);
  }

  void count_expansion(size_t size) {
    if (call_depth_ > 0) expansion_ += size + 1;
    if (expansion_ <= kMaxExpansion) return;
    fail(ErrorKind::kFormat, "its local functions expand to more than {} nodes and operands",
         kMaxExpansion);
  }

  int add_block(const Graph& graph, const Scope& outer) {
    if (graph_depth_++ > kMaxGraphDepth) {
      fail(ErrorKind::kFormat, "with its functions expanded, graphs nest more than {} deep",
           kMaxGraphDepth);
    }
    count_expansion(graph.inputs.size() + graph.outputs.size() +
                    8 * (graph.initializers.size() + graph.sparse_initializers.size()));
    const int index = static_cast<int>(script_.blocks.size());
    script_.blocks.emplace_back();
    BlockScript block = {.graph = &graph};
    Scope scope = {&outer, outer.arguments, outer.opsets};
    for (const ValueInfo* input : fed_inputs(graph))
      block.arguments.push_back(define(input->name, index, scope));
    for (const TensorData& data : graph.initializers) {
      origins_.push_back(
          {.cell = define(data.name, 0, scope), .dense = &data, .is_in_main_graph = index == 0});
    }
    for (const SparseData& data : graph.sparse_initializers)
      origins_.push_back({.cell = define(data.values.name, 0, scope), .sparse = &data});
    add_nodes(graph.nodes, index, scope, block.steps);
    for (const ValueInfo& output : graph.outputs) {
      block.results.push_back(scope.find(output.name));
      if (block.results.back() == kNoCell)
        fail(ErrorKind::kFormat, "nothing gives the output '{}'", output.name);
    }
    script_.blocks[index] = std::move(block);
    --graph_depth_;
    return index;
  }

  void add_nodes(const std::vector<Node>& nodes, int block, Scope& scope,
                 std::vector<Step>& steps) {
    for (const Node& node : nodes) {
      count_expansion(node.inputs.size() + node.outputs.size() + node.attributes.size());
      if (const Function* function = functions_.called_by(node)) {
        expand(node, *function, block, scope, steps);
        continue;
      }
      Step step = step_for(node, scope);
      const bool is_constant = step.row != nullptr && step.row->types == "Constant" &&
                               step.inputs.empty() && given_count(node.outputs) == 1;
      for (size_t i = 0; i < given_count(node.outputs); ++i)
        step.outputs.push_back(define(node.outputs[i], is_constant ? 0 : block, scope));
      if (is_constant) {
        origins_.push_back({.cell = step.outputs[0], .step = std::move(step)});
      } else {
        steps.push_back(std::move(step));
      }
    }
  }

  Step step_for(const Node& node, const Scope& scope) {
    Step step = {&node, find_operator(node.domain, node.type),
                 version_of(*scope.opsets, node.domain)};
    if (step.version == 0) step.version = version_of(model_.opsets, node.domain);
    for (const std::string& name : node.inputs) step.inputs.push_back(scope.find(name));
    while (!step.inputs.empty() && step.inputs.back() == kNoCell) step.inputs.pop_back();
    for (const Attribute& attribute : node.attributes) {
      const std::optional<Argument> given = scope.resolve(attribute);
      if (!given) continue;
      const std::vector<Graph>& graphs = given->value->graphs;
      step.attributes.push_back({attribute.name, given->value,
                                 graphs.size() == 1 ? add_block(graphs[0], *given->scope) : -1});
    }
    return step;
  }

  void expand(const Node& node, const Function& function, int block, Scope& scope,
              std::vector<Step>& steps) {
    ++call_depth_;
    if (given_count(node.inputs) > function.inputs.size() ||
        given_count(node.outputs) > function.outputs.size()) {
      fail(ErrorKind::kFormat, "the function {} has {} inputs and {} outputs, and a call {} and {}",
           function.name, function.inputs.size(), function.outputs.size(), node.inputs.size(),
           node.outputs.size());
    }
    count_expansion(function.inputs.size() + function.defaults.size());
    Arguments arguments;
    Scope inner = {nullptr, &arguments, &function.opsets};
    for (const Attribute& attribute : node.attributes) {
      if (const std::optional<Argument> given = scope.resolve(attribute))
        arguments.emplace(attribute.name, *given);
    }
    for (const Attribute& attribute : function.defaults)
      arguments.emplace(attribute.name, Argument{&attribute, &inner});
    for (size_t i = 0; i < function.inputs.size(); ++i) {
      inner.cells[function.inputs[i]] =
          i < node.inputs.size() ? scope.find(node.inputs[i]) : kNoCell;
    }
    add_nodes(function.nodes, block, inner, steps);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!node.outputs[i].empty()) scope.cells[node.outputs[i]] = inner.find(function.outputs[i]);
    }
    --call_depth_;
  }

  // Drops what the block's results do not need. Gives the cells outside it that the rest reads.
  std::set<Cell> trim(int index) {
    BlockScript& block = script_.blocks[index];
    std::set<Cell> taken;
    const auto note_reads = [&](const Cells& cells, Cells& last) {
      for (const Cell cell : cells) {
        if (cell == kNoCell) continue;
        if (owners_[cell] != index) taken.insert(cell);
        if (owners_[cell] != index || is_read_[cell]) continue;
        is_read_[cell] = true;
        last.push_back(cell);
      }
    };
    const auto is_unread = [&](Cell cell) { return cell == kNoCell || !is_read_[cell]; };
    note_reads(block.results, block.own_results);
    std::vector<Step> kept;
    for (auto step = block.steps.rbegin(); step != block.steps.rend(); ++step) {
      if (std::ranges::all_of(step->outputs, is_unread)) continue;
      std::ranges::replace_if(step->outputs, is_unread, kNoCell);
      if (step->row == nullptr) missing_.insert(qualified_type(*step->node));
      if (step->row != nullptr) check_version(*step->node, step->version);
      std::set<Cell> inner;
      for (const Setting& attribute : step->attributes) {
        if (attribute.block >= 0) inner.merge(trim(attribute.block));
      }
      step->taken.assign(inner.begin(), inner.end());
      note_reads(step->inputs, step->dying);
      note_reads(step->taken, step->dying);
      kept.push_back(std::move(*step));
    }
    std::ranges::reverse(kept);
    block.steps = std::move(kept);
    std::ranges::replace_if(block.arguments, is_unread, kNoCell);
    return taken;
  }

  // By cell: whether an operator takes it as a setting, as it is or through steps that read nothing
  // but initializers and constants. Exporters put an Identity before one that they share.
  std::vector<bool> find_settings() const {
    std::vector<bool> is_fixed(owners_.size()), is_setting(owners_.size());
    for (const Origin& origin : origins_) {
      if (origin.cell != kNoCell) is_fixed[origin.cell] = true;
    }
    const auto mark = [](const Cells& cells, std::vector<bool>& marks) {
      for (const Cell cell : cells) {
        if (cell != kNoCell) marks[cell] = true;
      }
    };
    std::vector<const Step*> fixed_steps;
    for (const BlockScript& block : script_.blocks) {
      for (const Step& step : block.steps) {
        if (step.row == nullptr) continue;
        for (const int position : step.row->settings) {
          if (position < std::ssize(step.inputs)) mark({step.inputs[position]}, is_setting);
        }
        const auto is_known = [&](Cell cell) { return cell == kNoCell || is_fixed[cell]; };
        // A weight's shape says nothing of its values.
        if (!std::ranges::all_of(step.inputs, is_known) || !step.taken.empty() ||
            step.node->type == "Shape" || step.node->type == "Size")
          continue;
        mark(step.outputs, is_fixed);
        fixed_steps.push_back(&step);
      }
    }
    std::ranges::reverse(fixed_steps);
    for (const Step* step : fixed_steps) {
      const auto is_marked = [&](Cell cell) { return cell != kNoCell && is_setting[cell]; };
      if (std::ranges::any_of(step->outputs, is_marked)) mark(step->inputs, is_setting);
    }
    return is_setting;
  }

  static Held value_of(const Origin& origin) {
    if (origin.dense != nullptr) return constant_of(*origin.dense);
    if (origin.sparse != nullptr)
      return naming(origin.sparse->values.name, [&] { return densified(*origin.sparse); });
    Step step = origin.step;
    step.outputs = {0};
    Runnable::State state(1);
    Frame(nullptr, state, {}).run(step);
    return state[0];
  }

  static bool holds_levels(const TensorData& data) {
    return (data.element == Element::kInt8 || data.element == Element::kUInt8) &&
           data.shape.size() > 1;
  }

  void add_constants(bool takes_levels) {
    const Tracing paused(nullptr);
    const std::vector<bool> is_setting = find_settings();
    std::map<const void*, Held> values;  // so that the calls of a function share them
    for (const Origin& origin : origins_) {
      if (origin.cell == kNoCell || !is_read_[origin.cell]) continue;
      if (origin.is_in_main_graph && !is_setting[origin.cell] &&
          (may_be_trained(*origin.dense) || (takes_levels && holds_levels(*origin.dense)))) {
        script_.weights.push_back(origin.dense);
        script_.weight_cells.push_back(origin.cell);
        continue;
      }
      const void* source = origin.dense;
      if (origin.sparse != nullptr) source = origin.sparse;
      if (origin.step.attributes.size() == 1) source = origin.step.attributes[0].value;
      Held& value = values[source];
      if (!value.is_set || source == nullptr) value = value_of(origin);
      script_.constants.emplace_back(origin.cell, value);
    }
  }

  const Model& model_;
  Script& script_;
  const Functions functions_;
  std::vector<int> owners_;  // by cell: its block. Constants belong to the main one.
  std::vector<bool> is_read_;
  std::vector<Origin> origins_;
  std::set<std::string> missing_;
  int64_t expansion_ = 0;
  int call_depth_ = 0;
  int graph_depth_ = 0;
};

}  // namespace

bool may_be_trained(const TensorData& data) {
  const bool is_float = data.element == Element::kFloat32 || data.element == Element::kFloat64 ||
                        data.element == Element::kFloat16 || data.element == Element::kBFloat16;
  return is_float && !data.shape.empty();
}

const Setting* Step::find(std::string_view name) const {
  const auto found = std::ranges::find(attributes, name, &Setting::name);
  return found != attributes.end() ? &*found : nullptr;
}

Script::Script(const Model& model, bool takes_levels) : inputs(fed_inputs(model.graph)) {
  const Writer writer(model, *this, takes_levels);
}

std::string qualified_type(const Node& node) {
  return node.domain.empty() ? node.type : format("{}:{}", node.domain, node.type);
}

void check_version(const Node& node, int64_t version) {
  // Tools give a model the opset in which its operators last changed, and Not never has.
  const int64_t oldest = node.type == "Not" ? 1 : kOldestOpset;
  if (!node.domain.empty() || (version >= oldest && version <= kNewestOpset)) return;
  fail(ErrorKind::kNotImplemented, "{} is of opset {}, and Sculler runs opsets {} to {}", node.type,
       version, kOldestOpset, kNewestOpset);
}

size_t given_count(const std::vector<std::string>& names) {
  size_t count = names.size();
  while (count > 0 && names[count - 1].empty()) --count;
  return count;
}

std::vector<std::string> unsupported_operators(const Model& model) {
  const Functions functions(model);
  std::set<std::string> missing;
  std::set<const Function*> seen;
  std::vector<const std::vector<Node>*> pending = {&model.graph.nodes};
  const auto add_graphs = [&](const std::vector<Attribute>& attributes) {
    for (const Attribute& attribute : attributes) {
      for (const Graph& graph : attribute.graphs) pending.push_back(&graph.nodes);
    }
  };
  while (!pending.empty()) {
    const std::vector<Node>& nodes = *pending.back();
    pending.pop_back();
    for (const Node& node : nodes) {
      add_graphs(node.attributes);
      const Function* function = functions.called_by(node);
      if (function == nullptr && find_operator(node.domain, node.type) == nullptr)
        missing.insert(qualified_type(node));
      if (function == nullptr || !seen.insert(function).second) continue;
      pending.push_back(&function->nodes);
      add_graphs(function->defaults);
    }
  }
  return {missing.begin(), missing.end()};
}

}  // namespace sculler::formats::onnx
