#include "runtime/sliced_batch.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "backends/cpu/gemm/blocking.h"
#include "core/thread_pool.h"
#include "ir/dead_code.h"
#include "ops/slots.h"
#include "ops/transfer.h"
#include "runtime/node_traits.h"
#include "runtime/sample_flow.h"

namespace sculler::runtime {
namespace {

using ir::Node;
using ir::Var;

// Every slice reads the head's weights, so they must stay in the cache that the cores share.
constexpr double kMostWeightBytes = 8 << 20;
// The head's results are copied into whole tensors, which pays if it makes this many times as much.
constexpr double kCopyCost = 4;
// On less than this, a step's fixed costs show.
constexpr double kLeastStepBytes = 64 << 10;
// The threads' share of the time that they may idle behind the last slices.
constexpr double kMostIdleShare = 0.1;

// A packed weight comes with the plain one, which is not read.
double weight_bytes_of(const Node& node, const SampleFlow& flow) {
  double most = 0;
  for (const Var* var : node.operands()) {
    if (var != nullptr && !flow.holds_samples(var)) most = std::max(most, estimated_bytes(*var));
  }
  return most;
}

bool makes_samples(const Node& node, const SampleFlow& flow) {
  return !is_alias(node) && !node.results().empty() && flow.holds_samples(node.result());
}

// The head is the nodes that make the most, for the least that is left to copy after them.
size_t head_length(const std::vector<Node*>& nodes, SampleFlow& flow) {
  ir::Map<const Var*, size_t> unread;
  double weights = 0, gain = 0, best_gain = 0;
  size_t best = 0;
  for (size_t i = 0; i < nodes.size() && flow.pass(*nodes[i]); ++i) {
    const Node& node = *nodes[i];
    if (makes_samples(node, flow)) weights += weight_bytes_of(node, flow);
    if (weights > kMostWeightBytes) break;
    for (const Var* var : node.operands()) {
      const auto found = unread.find(var);
      if (found != unread.end() && --found->second == 0) gain += kCopyCost * estimated_bytes(*var);
    }
    for (const Var* var : node.results()) {
      if (!flow.holds_samples(var) || var->uses().empty()) continue;
      unread[var] = var->uses().size();
      gain += ((is_alias(node) ? 0 : 1) - kCopyCost) * estimated_bytes(*var);
    }
    if (gain > best_gain) best_gain = gain, best = i + 1;
  }
  return best;
}

Tensor samples_of(const Tensor& x, cpu::Interval samples) {
  Dims shape = x.shape();
  shape[0] = samples.size();
  return x.alias(shape, x.strides(), samples.begin * x.stride(0));
}

// Memory for `batch` samples, each laid out as in `part` if it has them one after another.
Tensor whole_like(const Tensor& part, int64_t batch) {
  Dims shape = part.shape();
  shape[0] = batch;
  const bool is_last = part.rank() > 2 && part.has_strides(channels_last_strides(part.shape()));
  return Tensor::empty(shape, part.dtype(),
                       is_last ? channels_last_strides(shape) : contiguous_strides(shape),
                       cpu_device());
}

}  // namespace

SlicedBatch::SlicedBatch(const ir::Graph& graph) {
  std::unique_ptr<ir::Graph> head = ir::clone(graph), tail = ir::clone(graph);
  const std::vector<Node*> nodes = head->body.nodes(), twins = tail->body.nodes();
  SampleFlow flow(head->body, graph.body.parameters()[0]->type.shape()[0]);
  const size_t length = head_length(nodes, flow);
  if (length == 0) return;

  ir::Set<const Node*> in_head(nodes.begin(), nodes.begin() + static_cast<ptrdiff_t>(length));
  const auto is_in_tail = [&](const ir::Use& use) { return !in_head.contains(use.node); };
  ir::Vars results;
  for (size_t i = 0; i < length; ++i) {
    const bool is_step = makes_samples(*nodes[i], flow);
    if (is_step) ++step_count_, weight_bytes_ += weight_bytes_of(*nodes[i], flow);
    for (Var* var : nodes[i]->results()) {
      if (!flow.holds_samples(var)) continue;
      if (is_step) add(made_, var->type);
      if (std::ranges::none_of(var->uses(), is_in_tail)) continue;
      add(results_, var->type);
      results.push_back(var);
      twins[i]->result(var->index())->replace_uses_with(tail->body.add_parameter(var->type));
    }
  }
  flow.resize(Dim::symbol("slice"));
  while (!head->body.results().empty()) head->body.yield()->erase_operand(0);
  for (size_t i = nodes.size(); i > length; --i) head->body.erase(nodes[i - 1]);
  for (Var* result : results) head->body.add_result(result);
  ir::remove_dead_code(head->body);
  ir::remove_dead_code(tail->body);
  head_ = std::make_unique<Executable>(std::move(head), CompileOptions());
  tail_ = std::make_unique<Executable>(std::move(tail), CompileOptions());
}

void SlicedBatch::add(std::vector<Values>& values, ir::Type type) {
  const auto found = std::ranges::find(values, type, &Values::type);
  found == values.end() ? values.push_back({type, 1}) : void(++found->count);
}

double SlicedBatch::bytes_of(const std::vector<Values>& values, const ir::SymbolBindings& symbols) {
  double bytes = 0;
  for (const auto& [type, count] : values) {
    bytes += estimated_elements(symbols.apply(type.shape())) * count *
             static_cast<double>(item_size(type.dtype()));
  }
  return bytes;
}

bool SlicedBatch::is_batch(const TensorList& inputs) {
  return !inputs.empty() && inputs[0].rank() > 0 && inputs[0].size(0) >= std::max(num_threads(), 2);
}

int64_t SlicedBatch::samples_per_slice(int64_t batch, const ir::SymbolBindings& symbols) const {
  const double made = bytes_of(made_, symbols);
  if (made <= kCopyCost * bytes_of(results_, symbols)) return 0;
  const double wanted = std::max(weight_bytes_, step_count_ * kLeastStepBytes);
  const int64_t threads = num_threads();
  // Each thread gets a slice in each round.
  const double most_rounds = std::min<double>(made / wanted, batch) / static_cast<double>(threads);
  for (auto rounds = static_cast<int64_t>(most_rounds); rounds > 0; rounds /= 2) {
    const int64_t slice = cpu::ceil_div(batch, rounds * threads);
    const int64_t busiest = cpu::ceil_div(batch, slice * threads) * slice;
    if (slice < batch && (1 - kMostIdleShare) * static_cast<double>(busiest * threads) <= batch)
      return slice;
  }
  return 0;
}

TensorList SlicedBatch::run_head(const TensorList& inputs, int64_t slice,
                                 const ir::SymbolBindings& symbols) const {
  const ir::Vars &own = head_->graph().body.parameters(), &whole = tail_->graph().body.parameters();
  const int64_t batch = inputs[0].size(0);
  TensorList results;
  std::mutex allocating;
  const InterpreterReleased released;
  parallel_tasks(cpu::ceil_div(batch, slice), [&](int64_t index, int /*worker*/) {
    const cpu::Interval samples = cpu::block_at(index, slice, batch);
    TensorList given;
    for (int i = 0; i < inputs.size(); ++i) {
      given.push_back(own[i]->type == whole[i]->type ? inputs[i].alias()
                                                     : samples_of(inputs[i], samples));
    }
    ir::SymbolBindings bound = symbols;
    const TensorList parts = head_->run(std::move(given), bound);
    std::unique_lock lock(allocating);
    while (results.size() < parts.size())
      results.push_back(whole_like(parts[results.size()], batch));
    lock.unlock();
    for (int i = 0; i < parts.size(); ++i)
      write_elements(samples_of(results[i], samples), parts[i]);
  });
  return results;
}

std::optional<TensorList> SlicedBatch::run(const TensorList& inputs) const {
  if (!head_) return std::nullopt;
  ir::SymbolBindings symbols;
  for (int i = 0; i < inputs.size(); ++i)
    symbols.bind(tail_->graph().body.parameters()[i]->type.shape(), inputs[i].shape());
  const int64_t slice = samples_per_slice(inputs[0].size(0), symbols);
  if (slice == 0) return std::nullopt;
  TensorList given = inputs;
  for (Tensor& result : run_head(inputs, slice, symbols)) given.push_back(std::move(result));
  return tail_->run(std::move(given), symbols);
}

void SlicedBatch::forget_plans() const {
  if (!head_) return;
  head_->forget_plans();
  tail_->forget_plans();
}

}  // namespace sculler::runtime
