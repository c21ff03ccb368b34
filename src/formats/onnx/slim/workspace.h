// What the optimiser keeps beside the IR: the facts about each value, the origin of each node, and
// the count of rewrites. Nodes and values are made through it, so that none inherits the entry of
// a dead one at the same address.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/onnx/slim/optimize.h"
#include "ir/graph.h"

namespace sculler::formats::onnx::slim {

using ir::Var;
using Constant = std::shared_ptr<const TensorData>;

// The most elements of an integer tensor that are followed one by one.
inline constexpr int64_t kMaxSizes = 64;

// What holds at every run that succeeds, whatever the free sizes are.
struct Facts {
  Element element = Element::kUndefined;
  std::optional<Dims> shape;
  // The elements of a small integer or boolean tensor; Dim::unknown() where one cannot be told.
  std::optional<Dims> sizes;
  Constant constant;
  bool is_declared = false;  // the file says so, and nothing could be inferred

  static Facts of(Constant constant);
};

struct Origin {
  Node* source = nullptr;  // null if a rewrite made the node
  std::string name;
  std::optional<size_t> inferred_from;  // a hash of the facts about its operands
  bool resists_folding = false;
};

class Workspace {
 public:
  // While it lives it is the thread's current one, which the functions of rules reach.
  Workspace(const Model& model, const Options& options);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();
  static Workspace& current();

  const Options& options() const { return options_; }
  int64_t opset() const { return opset_; }

  ir::Node* add_node(const Op& op, std::span<const ir::Argument> arguments, ir::Node* before,
                     ir::Location location = {});
  Var* add_result(ir::Node& node, std::string name = {});
  Var* add_parameter(ir::Block& block, std::string name);
  Var* add_constant(Constant constant, ir::Node* before, std::string name = {});
  // Frees the constants of values that have left the graph.
  void forget_all_but(const ir::Block& graph);

  const Facts& facts(const Var* var) const { return values_.at(var).facts; }
  void set_facts(Var* var, Facts facts);
  // What the file says of the value, or null.
  const ValueInfo*& declaration(const Var* var) { return values_.at(var).declaration; }
  Origin& origin(const ir::Node& node) { return origins_.at(&node); }
  // The graph that a block came from. Its first parameters are that graph's fed inputs.
  Graph*& source(const ir::Block& block) { return graphs_[&block]; }
  // Gives a value that a rewrite made, and its node, the names of what it stands for.
  void pass_names(const Var* old, Var* made);

  // Equal lists have equal numbers, and the empty one has 0.
  int64_t number_attributes(const std::vector<Attribute>& attributes);
  const std::vector<Attribute>& attributes(int64_t number) const { return *attributes_[number]; }

  // The symbol for a name among the sizes of the model's inputs, and back; empty for any other.
  Dim named_size(const std::string& name);
  std::string name_of(Dim size) const;
  // What broadcasting makes of two sizes, either of which may turn out to be 1.
  Dim broadcast(Dim a, Dim b);

  // The location carries the name to the observer.
  ir::Location place(std::string_view name);
  bool runs(std::string_view optimization) const;
  bool allows(std::string_view rewrite) const;
  void note(std::string_view rewrite, ir::Location place);
  // Both: whether the caller is to make the rewrite now.
  bool begin(std::string_view rewrite, const ir::Node& node);
  int64_t rewrite_count() const { return rewrite_count_; }

 private:
  struct Entry {
    Facts facts;
    const ValueInfo* declaration = nullptr;
  };

  const Options& options_;
  int64_t opset_;
  Workspace* outer_;
  ir::Map<const Var*, Entry> values_;
  ir::Map<const ir::Node*, Origin> origins_;
  std::map<const ir::Block*, Graph*> graphs_;
  std::vector<const std::vector<Attribute>*> attributes_;
  std::map<std::string, int64_t> attribute_numbers_;
  std::map<int64_t, std::string> size_names_;                // by Dim::bits
  std::map<int64_t, std::vector<int64_t>> broadcast_parts_;  // the same
  std::vector<std::string_view> places_ = {""};
  int64_t rewrite_count_ = 0;
};

// The facts in the current workspace; none for an absent operand.
const Facts& facts_of(const Var* var);
bool is_yielded(const Var* var);
bool is_float(Element element);  // of 16 bits or more

// Values that a node's subgraphs take from around it are its last operands, and parameters there.
struct Capture {
  ir::Block* region;
  Var* parameter;
  int slot;
};
std::vector<Capture> captures_of(const ir::Node& node);

}  // namespace sculler::formats::onnx::slim
