#include "formats/onnx/slim/workspace.h"

#include <algorithm>
#include <cstring>

#include "core/symbolic.h"
#include "formats/onnx/slim/ops.h"
#include "formats/onnx/slim/sizes.h"

namespace sculler::formats::onnx::slim {
namespace {

thread_local Workspace* current_workspace = nullptr;

template <class List>
void append_list(std::string& key, const List& items) {
  key += format("{}:", items.size());
  key.append(reinterpret_cast<const char*>(items.data()), items.size() * sizeof items[0]);
}

// Empty if the attributes hold what is not compared.
std::string key_of(const std::vector<Attribute>& attributes) {
  constexpr size_t kMaxComparedBytes = 256;
  std::string key = "=";
  for (const Attribute& attribute : attributes) {
    if (attribute.type == Attribute::Type::kGraph || attribute.type > Attribute::Type::kStrings)
      return {};
    append_list(key, attribute.name);
    append_list(key, attribute.floats);
    append_list(key, attribute.ints);
    for (const std::string& text : attribute.strings) append_list(key, text);
    for (const TensorData& tensor : attribute.tensors) {
      if (tensor.raw.view.size() > kMaxComparedBytes || !tensor.strings.empty()) return {};
      key += static_cast<char>(tensor.element);
      append_list(key, tensor.shape);
      append_list(key, tensor.raw.view);
    }
    key += ';';
  }
  return key;
}

// Whether `part` is min(whole, n) for an n above 1. It is then 1 only where `whole` is.
bool is_capped(Dim part, Dim whole) {
  const std::optional<symbolic::Formula> formula = symbolic::outermost_formula(part);
  if (!formula || formula->kind != symbolic::Formula::Kind::kMinimum) return false;
  return (formula->left == whole && known_at_most(2, formula->right)) ||
         (formula->right == whole && known_at_most(2, formula->left));
}

}  // namespace

Facts Facts::of(Constant constant) {
  return {constant->element, to_dims(constant->shape), sizes_in(*constant), std::move(constant)};
}

Workspace::Workspace(const Model& model, const Options& options)
    : options_(options),
      opset_(version_of(model.opsets)),
      outer_(std::exchange(current_workspace, this)) {
  static const std::vector<Attribute> no_attributes;
  number_attributes(no_attributes);
}

Workspace::~Workspace() { current_workspace = outer_; }

Workspace& Workspace::current() { return *current_workspace; }

ir::Node* Workspace::add_node(const Op& op, std::span<const ir::Argument> arguments,
                              ir::Node* before, ir::Location location) {
  ir::Node* node =
      before->block()->insert(std::make_unique<ir::Node>(op, arguments, location), before);
  origins_[node] = {};
  return node;
}

Var* Workspace::add_result(ir::Node& node, std::string name) {
  Var* var = node.add_result(ir::Type::opaque());
  var->name = std::move(name);
  values_[var] = {};
  return var;
}

Var* Workspace::add_parameter(ir::Block& block, std::string name) {
  Var* var = block.add_parameter(ir::Type::opaque(), std::move(name));
  values_[var] = {};
  return var;
}

Var* Workspace::add_constant(Constant constant, ir::Node* before, std::string name) {
  Var* var = add_result(*add_node(initializer_op(), {}, before), std::move(name));
  set_facts(var, Facts::of(std::move(constant)));
  return var;
}

void Workspace::forget_all_but(const ir::Block& graph) {
  ir::Set<const Var*> live(graph.parameters().begin(), graph.parameters().end());
  ir::walk(graph, [&](const ir::Node& node) {
    live.insert(node.results().begin(), node.results().end());
    for (const auto& region : node.regions())
      live.insert(region->parameters().begin(), region->parameters().end());
  });
  std::erase_if(values_, [&](const auto& entry) { return !live.contains(entry.first); });
}

void Workspace::set_facts(Var* var, Facts facts) {
  const std::optional<DType> carrier = carrier_of(facts.element);
  var->type =
      facts.shape && carrier ? ir::Type::tensor(*facts.shape, *carrier) : ir::Type::opaque();
  values_.at(var).facts = std::move(facts);
}

void Workspace::pass_names(const Var* old, Var* made) {
  if (!made->name.empty() || made->node() == nullptr) return;
  made->name = old->name;
  declaration(made) = declaration(old);
  origin(*made->node()).name = origin(*old->node()).name;
}

int64_t Workspace::number_attributes(const std::vector<Attribute>& attributes) {
  const int64_t next = std::ssize(attributes_);
  std::string key = key_of(attributes);
  const int64_t number =
      key.empty() ? next : attribute_numbers_.try_emplace(std::move(key), next).first->second;
  if (number == next) attributes_.push_back(&attributes);
  return number;
}

Dim Workspace::named_size(const std::string& name) {
  const Dim size = Dim::symbol("onnx " + name);
  size_names_[size.bits()] = name;
  return size;
}

std::string Workspace::name_of(Dim size) const {
  const auto found = size_names_.find(size.bits());
  return found != size_names_.end() ? found->second : std::string();
}

// The symbol is named after the set of sizes in it, so their order and repetition do not matter.
Dim Workspace::broadcast(Dim a, Dim b) {
  if (a == b || b == 1) return a;
  if (a == 1 || b.is_int()) return b;
  if (a.is_int() || is_capped(b, a)) return a;
  if (is_capped(a, b)) return b;
  std::vector<int64_t> parts;
  for (const Dim size : {a, b}) {
    const auto& own =
        broadcast_parts_.try_emplace(size.bits(), std::vector{size.bits()}).first->second;
    parts.insert(parts.end(), own.begin(), own.end());
  }
  std::ranges::sort(parts);
  parts.erase(std::unique(parts.begin(), parts.end()), parts.end());
  if (std::ssize(parts) > kMaxSizes) return Dim::fresh_symbol();
  const Dim size = Dim::symbol(format("broadcast {}", parts));
  broadcast_parts_[size.bits()] = std::move(parts);
  return size;
}

ir::Location Workspace::place(std::string_view name) {
  places_.push_back(name);
  return {"onnx", static_cast<int>(places_.size()) - 1};
}

bool Workspace::runs(std::string_view optimization) const {
  return std::ranges::count(options_.skipped_optimizations, optimization) == 0;
}

bool Workspace::allows(std::string_view rewrite) const {
  return rewrite_count_ < options_.max_rewrites.value_or(INT64_MAX) && runs(rewrite) &&
         std::ranges::count(options_.skipped_patterns, rewrite) == 0;
}

void Workspace::note(std::string_view rewrite, ir::Location place) {
  ++rewrite_count_;
  if (options_.observer) options_.observer(rewrite, places_[place.line()]);
}

bool Workspace::begin(std::string_view rewrite, const ir::Node& node) {
  if (!allows(rewrite)) return false;
  note(rewrite, node.location);
  return true;
}

const Facts& facts_of(const Var* var) {
  static const Facts none;
  return var != nullptr ? Workspace::current().facts(var) : none;
}

bool is_yielded(const Var* var) {
  return std::ranges::any_of(
      var->uses(), [](const ir::Use& use) { return use.node == use.node->block()->yield(); });
}

bool is_float(Element element) {
  using enum Element;
  return element == kFloat32 || element == kFloat64 || element == kFloat16 || element == kBFloat16;
}

std::vector<Capture> captures_of(const ir::Node& node) {
  std::vector<Capture> all;
  if (node.regions().empty()) return all;
  Workspace& workspace = Workspace::current();
  int slot = static_cast<int>(workspace.origin(node).source->inputs.size());
  for (const auto& region : node.regions()) {
    const int first = static_cast<int>(fed_inputs(*workspace.source(*region)).size());
    for (int i = first; i < region->parameters().size(); ++i)
      all.push_back({region.get(), region->parameters()[i], slot++});
  }
  return all;
}

}  // namespace sculler::formats::onnx::slim
