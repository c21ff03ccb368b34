#include "codegen/prepacking.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "backends/cpu/conv/convolution.h"
#include "backends/cpu/int8/kernels.h"
#include "backends/cpu/int8/winograd.h"
#include "backends/cpu/packed_weights.h"
#include "ir/builder.h"
#include "ir/structure.h"
#include "ir/symbols.h"
#include "ir/weight_ledger.h"
#include "sculler/ops/packing.h"
#include "sculler/ops/quantized_products.h"

namespace sculler::codegen {
namespace {

using ir::Node;
using ir::Var;

// Transformed filters are four times the size. More than this many no longer stay in the cache.
constexpr int64_t kMaxWinogradFilters = int64_t{256} * 256;

constexpr int64_t kLeastStreamedElements = int64_t{1} << 16;

bool is_fixed(const Dims& sizes) { return std::ranges::all_of(sizes, &Dim::is_int); }

// The call at a typical size, where the graph leaves one open. The kernel chooses again each time.
cpu::ConvShape typical_shape(const Node& conv, int weight_slot = 1) {
  constexpr int64_t kBatch = 1, kSide = 32;
  constexpr int64_t kLargest = 1024;  // larger sizes choose alike, and could overflow the costs
  const Dims &x = conv.operand(0)->type.shape(), &weight = conv.operand(weight_slot)->type.shape();
  const Dims& y = conv.result()->type.shape();
  const auto size = [&](Dim dim, int64_t typical) {
    return dim.is_int() ? std::min(dim.value(), kLargest) : typical;
  };
  const Ints stride = conv.attribute("stride").as<Ints>();
  const Ints dilation = conv.attribute("dilation").as<Ints>();
  const int64_t groups = conv.attribute("groups").as<int64_t>();
  cpu::ConvShape s{size(x[0], kBatch), weight[1].value() * groups, weight[0].value(), groups};
  for (int i = 0; i < stride.size(); ++i) {
    s.axes[cpu::conv_axis_index(i, stride.size())] = {.in = size(x[i + 2], kSide),
                                                      .out = size(y[i + 2], kSide),
                                                      .kernel = weight[i + 2].value(),
                                                      .stride = stride[i],
                                                      .dilation = dilation[i]};
  }
  return s;
}

// Nothing if the filters are best left as they are.
std::optional<std::string> form_of_filters(const Node& conv) {
  const cpu::ConvShape s = typical_shape(conv);
  if (s.batch == 0 || s.weight_count() == 0) return {};
  const bool may_transform =
      conv.operand(1)->type.rank() == 4 && s.in_channels * s.out_channels <= kMaxWinogradFilters;
  switch (cpu::choose_algorithm<float>(s, {.panels = true, .winograd = may_transform})) {
    case cpu::ConvAlgorithm::kDepthwise:
      return "taps";
    case cpu::ConvAlgorithm::kPointwise:  // a single filter is read in place
      return s.out_channels == 1 ? std::nullopt : std::optional("rows");
    case cpu::ConvAlgorithm::kWinograd:
      if (may_transform) return "winograd";
      [[fallthrough]];
    case cpu::ConvAlgorithm::kFoldedWinograd: {
      // A larger batch would choose alike. Images of an open size may be small, as is usual under
      // such large filters, and there implicit GEMM is the quicker.
      const Dims& y = conv.result()->type.shape();
      return is_fixed({y.begin() + 2, y.end()}) ? std::nullopt : std::optional("rows");
    }
    default:
      return "rows";
  }
}

class Prepacker {
 public:
  explicit Prepacker(ir::Set<const Var*> weights) : derived_(std::move(weights)) {}

  void run(const ir::Block& block) {
    for (Node* node : block.nodes()) visit(*node);
  }

 private:
  // A region's own weights are those that it is given, and that a loop passes on unchanged.
  void enter(const Node& node) const {
    for (const auto& region : node.regions()) {
      ir::Set<const Var*> weights;
      for (int i = 0; i < region->parameters().size(); ++i) {
        if (derived_.contains(node.operand(i + 1)) &&
            (node.is(ir::if_op()) || ir::is_invariant(node, i))) {
          weights.insert(region->parameters()[i]);
        }
      }
      Prepacker(std::move(weights)).run(*region);
    }
  }

  void visit(Node& node) {
    if (node.is(ir::if_op()) || node.is(ir::while_op())) return enter(node);
    if (is_same_each_run(node)) {
      const auto is_derived = [&](const Var* var) { return derived_.contains(var); };
      auto& kind = std::ranges::any_of(node.operands(), is_derived) ? derived_ : constants_;
      for (const Var* result : node.results()) {
        if (result != nullptr) kind.insert(result);
      }
      return;
    }
    const std::string& op = node.op().name();
    if (op == "quantized_conv" || op == "quantized_matmul") return pack_quantized(node);
    if (op != "conv" && op != "matmul" && op != "linear") return;
    if (!can_pack(*node.operand(1)) || node.operand(1)->type.dtype() != DType::kFloat32) return;
    op == "conv" ? pack_convolution(node) : pack_product(node);
  }

  static bool is_constant(const Var& var) {
    return var.node() && var.node()->is(ir::constant_op());
  }

  bool can_pack(const Var& weight) const {
    return (derived_.contains(&weight) || is_constant(weight)) && is_fixed(weight.type.shape());
  }

  bool is_same_each_run(const Node& node) const {
    const auto is_known = [&](const Var* var) {
      return var == nullptr || derived_.contains(var) || constants_.contains(var);
    };
    const auto has_fixed_shape = [](const Var* var) { return !var || is_fixed(var->type.shape()); };
    if (!std::ranges::all_of(node.operands(), is_known) || node.has_effect()) return false;
    Dims symbols;
    ir::collect_named_symbols(node, symbols);
    return node.regions().empty() && symbols.empty() &&
           std::ranges::all_of(node.results(), has_fixed_shape);
  }

  // A weight that several nodes use is packed once.
  Var* packed_weight_of(Node& node, Var* weight, const std::string& form, int64_t groups) {
    Var*& packed = packed_[{weight, form, groups}];
    if (packed != nullptr) return packed;
    ir::Builder builder(&node);
    const bool packs_now = is_constant(*weight);
    const Tracing tracing(packs_now ? nullptr : &builder);
    const Tensor source = packs_now ? weight->node()->data : builder.tensor_for(weight);
    const Tensor result = source.dtype() == DType::kFloat32 ? pack_weight(source, form, groups)
                                                            : pack_levels(source, form, groups);
    packed = builder.var_for(packs_now && ledger_ != nullptr ? ledger_->shared(result) : result);
    return packed;
  }

  // Once all its readers have panels, a constant gives up its elements.
  void note_packed_reader(Var* weight, const std::string& form, int64_t groups) {
    if (ledger_ == nullptr || !is_constant(*weight)) return;
    Tensor& plain = weight->node()->data;
    const Tensor& packed = packed_.at({weight, form, groups})->node()->data;
    if (!cpu::can_unpack(packed, plain, form, groups) ||
        ++packed_readers_[weight] < weight->uses().size())
      return;
    const Tensor stand_in = cpu::stand_in_for(plain);
    ledger_->exchange(plain, packed, [stand_in, form, groups](const Tensor& held) {
      return cpu::plain_weight(held, stand_in, form, groups);
    });
    plain = stand_in;
  }

  // Puts `op(the packed weight, arguments...)` in the node's place.
  void replace(Node& node, std::string_view op, const std::string& form, int64_t groups,
               std::vector<ir::Argument> arguments) {
    Var* weight = node.operand(1);
    arguments.insert(arguments.begin(), packed_weight_of(node, weight, form, groups));
    Node* call = node.block()->insert(
        std::make_unique<Node>(op_table().at(op), arguments, node.location), &node);
    node.result()->replace_uses_with(call->add_result(node.result()->type));
    node.block()->erase(&node);
    note_packed_reader(weight, form, groups);
  }

  void pack_product(Node& node) {
    const Dims& weight = node.operand(1)->type.shape();
    if (weight.size() != 2) return;
    std::vector<ir::Argument> arguments = node.arguments();
    if (node.op().name() == "linear") {
      if (const Var* bias = node.operand(2); bias && bias->type.shape() != Dims{weight[1]}) return;
      arguments.insert(arguments.end(), 2, ir::Attribute(false));
    } else {
      arguments.insert(arguments.begin() + 2, static_cast<Var*>(nullptr));
    }
    const bool is_transposed = arguments.back().attribute.as<bool>();
    // A single column is read in place.
    if (weight[is_transposed ? 0 : 1] == 1) return;
    // One row streams a large matrix as fast as it lies, and its owner keeps that form anyway.
    const Dims& x = node.operand(0)->type.shape();
    if (!is_constant(*node.operand(1)) && !x.empty() && numel(x) == x.back() &&
        numel(weight).value() >= kLeastStreamedElements)
      return;
    replace(node, "packed_matmul", is_transposed ? "rows" : "columns", 1, std::move(arguments));
  }

  void pack_convolution(Node& node) {
    if (const std::optional<std::string> form = form_of_filters(node)) {
      const int64_t groups = *form == "rows" ? node.attribute("groups").as<int64_t>() : 1;
      replace(node, "packed_conv", *form, groups, node.arguments());
    }
  }

  void pack_quantized(Node& node) {
    constexpr int kWeight = 3, kZeroPoint = 5, kPacked = 7;
    Var* weight = node.operand(kWeight);
    if (!can_pack(*weight) || node.operand(kPacked) != nullptr) return;
    const Dims& shape = weight->type.shape();
    const bool is_conv = node.op().name() == "quantized_conv";
    const int64_t groups = is_conv ? node.attribute("groups").as<int64_t>() : 1;
    if (is_conv ? cpu::int8::runs_in_floats(shape, groups) : shape.size() != 2) return;
    const bool has_rows = is_conv || node.attribute("transpose_y").as<bool>();
    const bool transforms = is_conv && shape.size() == 4 && node.operand(kZeroPoint) == nullptr &&
                            weight->type.dtype() == DType::kInt8 &&
                            cpu::int8::suits_winograd(typical_shape(node, kWeight));
    const char* plain = has_rows ? "rows" : "columns";
    const char* form = transforms ? "winograd" : plain;
    node.set_operand(kPacked, packed_weight_of(node, weight, form, groups));
    // A call that the kernel does not take runs the decomposition, on the plain levels.
    const ValueList call = node.storageless_values();
    if (is_conv ? cpu::int8::takes_conv(call) : cpu::int8::takes_matmul(call[0].as<Tensor>()))
      note_packed_reader(weight, form, groups);
  }

  ir::Set<const Var*> derived_;  // the weights, and what they and constants give
  ir::Set<const Var*> constants_;
  std::map<std::tuple<const Var*, std::string, int64_t>, Var*> packed_;
  ir::Map<const Var*, size_t> packed_readers_;
  ir::WeightLedger* ledger_ = ir::WeightLedger::current();
};

}  // namespace

void prepack_weights(ir::Block& block, std::span<const int> frozen) {
  ir::Set<const Var*> weights;
  for (const int index : frozen) weights.insert(block.parameters()[index]);
  Prepacker(std::move(weights)).run(block);
}

}  // namespace sculler::codegen
