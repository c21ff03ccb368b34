#include "codegen/epilogue_kernel.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/caches.h"
#include "backends/cpu/gemm/microkernels.h"
#include "codegen/epilogues.h"
#include "core/allocator.h"
#include "ops/rules.h"

namespace sculler::codegen {
namespace {

using cpu::Interval;

int64_t item_bytes(const ir::Var* var) {
  return static_cast<int64_t>(item_size(var->type.dtype()));
}

Tensor tensor_at(const std::byte* data, const TensorLayout& layout, DType dtype) {
  return Tensor::over(
      Ref<Storage>::make(cpu_device(), const_cast<std::byte*>(data), Ref<RefCounted>()),
      layout.shape, dtype, {layout.strides});
}

// The stride along an axis of a result of rank `rank`, to which the layout is broadcast.
int64_t broadcast_stride(const TensorLayout& layout, int axis, int rank) {
  const int own = axis - (rank - layout.shape.size());
  return own < 0 || layout.shape[own] == 1 ? 0 : layout.strides[own];
}

// A streamed block takes a few cache lines of each row, a pattern that no hardware foresees.
void fetch_rows(const std::byte* first, int64_t row_stride, int64_t rows, int64_t bytes) {
  for (int64_t i = 0; i < rows; ++i, first += row_stride) {
    for (int64_t at = 0; at < bytes; at += cpu::kCacheLineBytes)
      __builtin_prefetch(first + at, 0, 2);
  }
}

// Copies a block to `to`, densely. Strides are in bytes.
void gather(BlockOperand from, int64_t column_stride, int64_t size, int64_t rows, int64_t cols,
            std::byte* to) {
  if (size == sizeof(float) && from.row_stride == size) {
    return cpu::micro_kernels<float>().transpose(static_cast<const float*>(from.data),
                                                 column_stride / size, cols, rows,
                                                 reinterpret_cast<float*>(to), cols);
  }
  const auto copy = [&](auto fixed_size) {
    for (int64_t i = 0; i < rows; ++i) {
      const std::byte* row = static_cast<const std::byte*>(from.data) + i * from.row_stride;
      for (int64_t j = 0; j < cols; ++j, to += size)
        std::memcpy(to, row + j * column_stride, fixed_size);
    }
  };
  size == sizeof(float) ? copy(std::integral_constant<size_t, sizeof(float)>()) : copy(size);
}

}  // namespace

EpilogueKernel::EpilogueKernel(const ir::Node& node, std::string_view emitter)
    : anchor_(anchor_for(*node.region().first())),
      product_type_(node.region().first()->result()->type),
      arguments_(node.region().first()->values([](int) { return Tensor(); })) {
  const ir::Block& region = node.region();
  for (const ir::Argument& argument : region.first()->arguments()) {
    const ir::Var* var = argument.vars.empty() ? nullptr : argument.vars[0];
    argument_operands_.push_back(var != nullptr ? var->index() : -1);
  }
  for (const ir::Var* parameter : region.parameters()) operand_types_.push_back(parameter->type);

  std::vector<BlockInput> inputs;
  std::vector<const ir::Var*> outputs;
  add_inputs(region, inputs);
  add_outputs(region, outputs);
  if (!outputs.empty()) routine_.emplace(inputs, outputs, emitter);
}

void EpilogueKernel::add_inputs(const ir::Block& region, std::vector<BlockInput>& inputs) {
  const ir::Node* anchor = region.first();
  const Dims& shape = product_type_.shape();
  inputs.push_back({anchor->result()});
  ports_.push_back({Port::Source::kProduct, 0, item_bytes(anchor->result())});
  for (const ir::Var* var : region.parameters()) {
    if (std::ranges::all_of(var->uses(), [&](ir::Use use) { return use.node == anchor; })) continue;
    const Dims& own = var->type.shape();
    require(own.size() <= shape.size(), "the operand {} does not broadcast to the result {} of {}",
            own, shape, anchor->op().name());
    // A result of one column is run as a row, along which only a single element is uniform.
    const int axis = column_axis() - (shape.size() - own.size());
    const bool is_uniform =
        shape[column_axis()] == 1 ? numel(own) == 1 : axis < 0 || own[axis] == 1;
    inputs.push_back({var, is_uniform});
    ports_.push_back({Port::Source::kOperand, var->index(), item_bytes(var), is_uniform});
  }
}

void EpilogueKernel::add_outputs(const ir::Block& region, std::vector<const ir::Var*>& outputs) {
  const ir::Var* product = region.first()->result();
  const ir::Vars& results = region.results();
  auto holder = std::ranges::find(results, product);
  if (holder == results.end()) holder = std::ranges::find(results, item_bytes(product), item_bytes);
  if (holder != results.end() && !anchor_->stream)
    product_result_ = static_cast<int>(holder - results.begin());
  for (int i = 0; i < results.size(); ++i) {
    require(results[i]->type.shape() == product_type_.shape(),
            "a result {} of the epilogue of {} must have its shape {}", results[i]->type.shape(),
            anchor_->op, product_type_.shape());
    if (i == product_result_ && results[i] == product) continue;
    outputs.push_back(results[i]);
    ports_.push_back({Port::Source::kResult, i, item_bytes(results[i])});
  }
}

EpilogueLaunch::EpilogueLaunch(std::shared_ptr<const EpilogueKernel> kernel,
                               std::span<const TensorLayout> operands,
                               const ir::SymbolBindings& symbols)
    : kernel_(std::move(kernel)),
      operands_(operands.begin(), operands.end()),
      arguments_(kernel_->arguments_) {
  require(operands.size() == kernel_->operand_types_.size(),
          "a fused kernel takes {} operands, not {}", kernel_->operand_types_.size(),
          operands.size());
  ir::SymbolBindings bound = symbols;
  for (size_t i = 0; i < operands.size(); ++i)
    bound.bind(kernel_->operand_types_[i].shape(), operands[i].shape);
  for (Value& argument : arguments_) {
    if (argument.is_symbolic()) argument = bound.apply(argument);
  }
  const Dims shape = bound.apply(kernel_->product_type_.shape());

  // A guard on a size that depends on data may have broken, and no dispatcher checks this call.
  ValueList checked = arguments_;
  for (int i = 0; i < checked.size(); ++i) {
    if (const int operand = kernel_->argument_operands_[i]; operand >= 0) {
      checked[i] =
          Tensor::storageless(operands[operand].shape, kernel_->operand_types_[operand].dtype());
    }
  }
  const Dims actual = op_table().at(kernel_->anchor_->op).shape(checked)[0].shape;
  require(actual == shape, "{} gives the shape {}, where the graph has {}", kernel_->anchor_->op,
          actual, shape);

  result_layout_ = {shape, kernel_->anchor_->is_channels_last ? channels_last_strides(shape)
                                                              : contiguous_strides(shape)};
  columns_ = shape[kernel_->column_axis()].value();
  plan_walks();
}

void EpilogueLaunch::plan_walks() {
  const std::vector<EpilogueKernel::Port>& ports = kernel_->ports_;
  const Dims& shape = result_layout_.shape;
  const auto layout_of = [&](size_t port) -> const TensorLayout& {
    const bool is_operand = ports[port].source == EpilogueKernel::Port::Source::kOperand;
    return is_operand ? operands_[ports[port].index] : result_layout_;
  };
  const auto stride = [&](size_t port, int axis) {
    return broadcast_stride(layout_of(port), axis, shape.size()) * ports[port].item_size;
  };

  walks_.resize(ports.size());
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (axis == kernel_->column_axis() || shape[axis] == 1) continue;
    bool merges = !row_sizes_.empty();
    for (size_t i = 0; merges && i < ports.size(); ++i) {
      merges = stride(i, axis) == walks_[i].row_strides.back() * row_sizes_.back();
    }
    if (merges) {
      row_sizes_.back() *= shape[axis].value();
      continue;
    }
    row_sizes_.push_back(shape[axis].value());
    for (size_t i = 0; i < ports.size(); ++i) walks_[i].row_strides.push_back(stride(i, axis));
  }
  const bool has_one_row = row_sizes_.empty();
  if (has_one_row) row_sizes_.push_back(1);

  for (size_t i = 0; i < ports.size(); ++i) {
    require(broadcasts_to(layout_of(i).shape, shape), "the operand {} does not broadcast to {}",
            layout_of(i).shape, shape);
    Walk& walk = walks_[i];
    if (has_one_row) walk.row_strides.push_back(0);
    walk.column_stride = stride(i, kernel_->column_axis());
    walk.is_gathered =
        !ports[i].is_uniform && columns_ > 1 && walk.column_stride != ports[i].item_size;
    const int64_t joined_stride = ports[i].is_uniform ? 0 : columns_ * ports[i].item_size;
    rows_join_ &= walk.is_gathered || walk.row_strides[0] == joined_stride;
  }
}

// A streamed product leaves the results to the routine, which reads each residual before it writes.
bool EpilogueLaunch::may_overwrite(int result, int operand) const {
  const EpilogueKernel& kernel = *kernel_;
  const auto is_alike = [&](const EpilogueKernel::Port& port) {
    return port.source == EpilogueKernel::Port::Source::kResult && port.index == result &&
           std::cmp_equal(port.item_size, item_size(kernel.operand_types_[operand].dtype()));
  };
  return kernel.anchor_->stream && std::ranges::count(kernel.argument_operands_, operand) == 0 &&
         operands_[operand].shape == result_layout_.shape &&
         operands_[operand].strides == result_layout_.strides &&
         std::ranges::any_of(kernel.ports_, is_alike);
}

size_t EpilogueLaunch::scratch_bytes() const {
  if (kernel_->product_result_ >= 0 || kernel_->anchor_->stream) return 0;
  return checked_bytes(numel(result_layout_.shape).value(),
                       item_size(kernel_->product_type_.dtype()));
}

void EpilogueLaunch::run(const std::byte* const* operands, std::byte* const* results,
                         std::byte* scratch) const {
  if (numel(result_layout_.shape) == 0) return;
  const EpilogueKernel& kernel = *kernel_;
  std::byte* product = kernel.product_result_ >= 0 ? results[kernel.product_result_] : scratch;
  Addresses ports;
  for (const EpilogueKernel::Port& port : kernel.ports_) {
    using enum EpilogueKernel::Port::Source;
    if (port.source == kProduct) ports.push_back(product);
    if (port.source == kOperand) ports.push_back(operands[port.index]);
    if (port.source == kResult) ports.push_back(results[port.index]);
  }
  ValueList arguments = arguments_;
  for (int i = 0; i < arguments.size(); ++i) {
    if (const int operand = kernel.argument_operands_[i]; operand >= 0) {
      arguments[i] =
          tensor_at(operands[operand], operands_[operand], kernel.operand_types_[operand].dtype());
    }
  }
  if (kernel.anchor_->stream) {
    const auto take = [&](Interval rows, Interval cols, const float* block, int64_t stride) {
      const BlockOperand streamed = {block, stride * static_cast<int64_t>(sizeof(float))};
      finish(ports, rows, cols, &streamed);
    };
    return kernel.anchor_->stream(result_layout_.shape, take, arguments);
  }
  const auto finish_block = [&](Interval rows, Interval cols) { finish(ports, rows, cols); };
  const cpu::Epilogue::Body body = finish_block;
  // Matrices that lie beyond the L2 cache are fetched behind the product's arithmetic.
  SmallVector<cpu::Epilogue::Stream, cpu::Epilogue::kMostStreams> streams;
  constexpr int64_t kFloatBytes = sizeof(float);
  const bool is_large =
      row_sizes_.size() == 1 && row_sizes_[0] * columns_ * kFloatBytes > cpu::l2_cache_bytes();
  for (int i = 1; is_large && i < ports.size() && streams.size() < cpu::Epilogue::kMostStreams;
       ++i) {
    if (walks_[i].column_stride != kFloatBytes || walks_[i].row_strides[0] == 0) continue;
    streams.push_back(
        {reinterpret_cast<const float*>(ports[i]), walks_[i].row_strides[0] / kFloatBytes});
  }
  kernel.anchor_->run(
      tensor_at(product, result_layout_, kernel.product_type_.dtype()),
      kernel.routine_ ? cpu::Epilogue(&body, {streams.data(), static_cast<size_t>(streams.size())})
                      : cpu::Epilogue(),
      arguments);
}

void EpilogueLaunch::finish(const Addresses& ports, Interval rows, Interval cols,
                            const BlockOperand* streamed) const {
  const int64_t run = row_sizes_[0];
  const auto gathered_bytes = [&](int port) {
    const int64_t bytes =
        std::min(rows.size(), run) * cols.size() * kernel_->ports_[port].item_size;
    return walks_[port].is_gathered ? cpu::round_up(bytes, kAlignment) : 0;
  };
  int64_t buffer_bytes = 0;
  for (int i = 0; i < ports.size(); ++i) buffer_bytes += gathered_bytes(i);
  std::optional<Scratch<std::byte>> buffers;
  if (buffer_bytes > 0) buffers.emplace(buffer_bytes);

  SmallVector<BlockOperand, 8> blocks(ports.size());
  // Rows are evenly spaced only along the innermost of their axes.
  for (int64_t row = rows.begin, count = 0; row < rows.end; row += count) {
    count = std::min(rows.end - row, run - row % run);
    Ints position;
    for (int64_t rest = row; const int64_t size : row_sizes_) {
      position.push_back(rest % size);
      rest /= size;
    }
    std::byte* buffer = buffers ? buffers->data() : nullptr;
    if (streamed != nullptr) {
      const int64_t offset = (row - rows.begin) * streamed->row_stride;
      blocks[0] = {static_cast<const std::byte*>(streamed->data) + offset, streamed->row_stride};
    }
    for (int i = streamed != nullptr ? 1 : 0; i < ports.size(); ++i) {
      const Walk& walk = walks_[i];
      const std::byte* start = ports[i] + cols.begin * walk.column_stride;
      for (int axis = 0; axis < position.size(); ++axis)
        start += position[axis] * walk.row_strides[axis];
      blocks[i] = {start, walk.row_strides[0]};
      if (streamed != nullptr && !walk.is_gathered && walk.row_strides[0] != 0) {
        const int64_t next = std::min(cols.size(), columns_ - cols.end);
        fetch_rows(start + cols.size() * walk.column_stride, walk.row_strides[0], count,
                   next * walk.column_stride);
      }
      if (!walk.is_gathered) continue;
      const int64_t size = kernel_->ports_[i].item_size;
      gather(blocks[i], walk.column_stride, size, count, cols.size(), buffer);
      blocks[i] = {buffer, cols.size() * size};
      buffer += gathered_bytes(i);
    }
    const bool joins =
        rows_join_ && cols.size() == columns_ &&
        (streamed == nullptr || streamed->row_stride == columns_ * kernel_->ports_[0].item_size);
    (*kernel_->routine_)(joins ? 1 : count, joins ? count * columns_ : cols.size(), blocks.data());
  }
}

}  // namespace sculler::codegen
