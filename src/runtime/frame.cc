#include "runtime/frame.h"

#include <algorithm>

#include "core/allocator.h"
#include "ir/interpreter.h"
#include "ops/transfer.h"
#include "runtime/dynamic.h"
#include "runtime/step_work.h"

namespace sculler::runtime {
namespace {

using Origin = Buffer::Origin;

}  // namespace

Frame::Frame(const Program& program, std::shared_ptr<const Plan> plan)
    : program_(program), plan_(std::move(plan)), calls_(plan_->steps.size()) {
  if (Accelerator* gpu = as_cuda_device(program.device))
    replayer_ = std::make_unique<Replayer>(*gpu, *plan_);
  tensors_.reserve(plan_->slots.size());
  for (const Slot& slot : plan_->slots) {
    Tensor& tensor = tensors_.emplace_back(slot.like);
    if (!tensor.defined() || plan_->buffers[slot.buffer].origin == Origin::kConstant) continue;
    tensor = Tensor::over({}, slot.like.shape(), slot.like.dtype(), slot.like.impl().layout);
    tensor.impl().is_weak = slot.like.impl().is_weak;
  }
  for (const int index : program.updates) {
    const DType dtype = program.values[index].var->type.dtype();
    updated_inputs_.push_back(Tensor::over({}, {}, dtype, {}));
  }
  for (size_t i = 0; i < calls_.size(); ++i) {
    const Step& step = plan_->steps[i];
    if (step.kernel == nullptr) continue;
    calls_[i].args = arguments_of(*step.instruction->node, plan_->symbols,
                                  [&](int slot) { return tensors_[step.operands[slot]]; });
    for (const int slot : step.results)
      calls_[i].results.push_back(slot != kAbsent ? tensors_[slot] : Tensor());
  }
}

TensorList Frame::run(TensorList inputs, ir::SymbolBindings& symbols, RunContext& context) {
  const Plan& plan = *plan_;
  for (int i = 0; i < updated_inputs_.size(); ++i) {
    const TensorImpl& input = inputs[program_.updates[i]].impl();
    TensorImpl& own = updated_inputs_[i].impl();
    own.storage = input.storage;
    own.shape = input.shape;
    own.layout = input.layout;
  }
  for (int i = 0; i < inputs.size(); ++i) {
    if (plan.buffers[i].last != kAbsent) receive(i, std::move(inputs[i]));
  }
  inputs.clear();
  if (replayer_ && replayer_->begin_run()) [[unlikely]] {
    run_with_graphs(symbols, context);
    return finish();
  }
  // The allocator usually gives the same block again, and other work can use it between runs.
  const Storage arena(program_.device, std::max(plan.arena_bytes, kAlignment));
  if (arena.data() != arena_) move_arena(arena.data());
  context.expect_work(plan.elements);

  for (size_t i = 0; i < plan.steps.size(); ++i) run_step(i, symbols, context);
  return finish();
}

inline void Frame::run_step(size_t index, ir::SymbolBindings& symbols, RunContext& context) {
  const Step& step = plan_->steps[index];
  profiler::Scope event;
  if (profiler::is_recording()) [[unlikely]]
    describe(step, event);
  if (step.kind == Step::Kind::kDynamic) {
    run_dynamic(step, symbols, context);
  } else {
    run_planned(step, calls_[index]);
  }
}

// A segment is queued as a whole, so it holds all its buffers from its start to its end.
void Frame::run_with_graphs(ir::SymbolBindings& symbols, RunContext& context) {
  const std::vector<Step>& steps = plan_->steps;
  const Ref<Storage> arena = replayer_->arena();
  if (arena->data() != arena_) move_arena(arena->data());
  context.expect_work(plan_->elements);
  size_t next = 0;
  for (Replayer::Segment& segment : replayer_->segments()) {
    for (; next < segment.begin; ++next) run_step(next, symbols, context);
    for (size_t i = segment.begin; i < segment.end; ++i) {
      for (const int buffer : steps[i].acquires) acquire(plan_->buffers[buffer]);
    }
    replayer_->run(segment, tensors_, [&](size_t i) { run_planned(steps[i], calls_[i], false); });
    for (; next < segment.end; ++next) release(steps[next].releases);
  }
  for (; next < steps.size(); ++next) run_step(next, symbols, context);
}

void Frame::describe(const Step& step, profiler::Scope& event) const {
  event.open(profiler::Category::kCompiled,
             step.kind == Step::Kind::kCopy ? "copy" : step.instruction->name());
  if (profiler::wants_work()) count_work(*plan_, step, tensors_);
  if (!event.wants_shapes()) return;
  std::vector<Tensor> operands;
  for (const int slot : step.operands) {
    if (slot != kAbsent) operands.push_back(tensors_[slot]);
  }
  event.add_shapes(operands);
}

void Frame::move_arena(std::byte* address) {
  arena_ = address;
  const auto storage = Ref<Storage>::make(program_.device, address, Ref<RefCounted>());
  for (const Buffer& buffer : plan_->buffers) {
    if (buffer.origin != Origin::kArena) continue;
    const size_t item = item_size(tensors_[buffer.slots.front()].dtype());
    bind(buffer, storage, static_cast<int64_t>(buffer.arena_offset / item));
  }
}

void Frame::bind(const Buffer& buffer, const Ref<Storage>& storage, int64_t offset) {
  for (const int slot : buffer.slots) {
    TensorImpl& impl = tensors_[slot].impl();
    impl.storage = storage;
    impl.layout.offset = offset + plan_->slots[slot].offset;
  }
}

void Frame::receive(int slot, Tensor value) {
  const Buffer& buffer = plan_->buffers[plan_->slots[slot].buffer];
  if (buffer.origin == Origin::kLoose) {
    tensors_[slot] = std::move(value);
  } else {
    bind(buffer, value.impl().storage, value.impl().layout.offset);
  }
}

void Frame::acquire(const Buffer& buffer) {
  if (buffer.origin == Origin::kUpdated) {
    const TensorImpl& input = updated_inputs_[buffer.update].impl();
    bind(buffer, input.storage, input.layout.offset);
  } else if (buffer.donor == kAbsent || !take_from_donor(buffer)) {
    bind(buffer, Ref<Storage>::make(program_.device, buffer.bytes), 0);
  }
}

// A caller, a loop's history or another value may hold the donor's memory too.
bool Frame::take_from_donor(const Buffer& buffer) {
  const Buffer& donor = plan_->buffers[buffer.donor];
  const TensorImpl& whole = tensors_[donor.slots.front()].impl();
  const Ref<Storage> storage = whole.storage;
  const int64_t offset = whole.layout.offset;
  bind(donor, {}, 0);
  const bool is_ours = storage->has_one_owner() && !storage->is_foreign();
  bind(donor, storage, offset);
  if (is_ours) bind(buffer, storage, offset);
  return is_ours;
}

void Frame::release(const Indices& buffers) {
  for (const int index : buffers) {
    const Buffer& buffer = plan_->buffers[index];
    if (buffer.origin == Origin::kLoose) {
      tensors_[buffer.slots.front()] = {};
      continue;
    }
    for (const int slot : buffer.slots) tensors_[slot].impl().storage = {};
  }
}

// The frame's own tensors change from run to run, so nothing else may keep one.
Tensor Frame::hand_out(int slot) const {
  if (slot == kAbsent) return {};
  const Tensor& own = tensors_[slot];
  const Origin origin = plan_->buffers[plan_->slots[slot].buffer].origin;
  if (origin == Origin::kLoose || origin == Origin::kConstant) return own;
  Tensor tensor = own.alias();
  tensor.impl().is_weak = own.impl().is_weak;
  return tensor;
}

void Frame::run_planned(const Step& step, Call& call, bool manages_memory) try {
  if (manages_memory) {
    for (const int buffer : step.acquires) acquire(plan_->buffers[buffer]);
  }
  if (step.kernel != nullptr) {
    step.kernel->run(call.results, call.args);
  } else if (step.kind == Step::Kind::kFused) {
    run_fused(step);
  } else if (step.kind == Step::Kind::kCopy) {
    write_elements(tensors_[step.results.front()], tensors_[step.operands.front()]);
  }
  if (manages_memory) release(step.releases);
} catch (Error& error) {
  if (step.instruction == nullptr) throw;
  error.add_context(step.instruction->node->op().name());
  ir::add_location(error, step.instruction->node->location);
  throw;
}

void Frame::run_fused(const Step& step) {
  SmallVector<const std::byte*, 16> operands;
  SmallVector<std::byte*, 8> results;
  for (const int slot : step.operands) operands.push_back(tensors_[slot].bytes());
  for (const int slot : step.results)
    results.push_back(slot != kAbsent ? tensors_[slot].bytes() : nullptr);
  if (step.launch) step.launch->run(operands.data(), results.data(), results.back());
}

void Frame::run_dynamic(const Step& step, ir::SymbolBindings& symbols, RunContext& context) {
  const ir::Node& node = *step.instruction->node;
  TensorList operands;
  for (const int slot : step.operands) operands.push_back(hand_out(slot));
  release(step.releases);  // so that the step can free an operand, or overwrite it
  TensorList results = run_dynamic_step(*plan_, step, std::move(operands), symbols, context);
  for (int i = 0; i < step.results.size(); ++i) {
    if (step.results[i] != kAbsent && results[i].defined())
      symbols.bind(node.result(i)->type.shape(), results[i].shape());
  }
  ir::check_sizes(node, results, symbols);
  for (int i = 0; i < step.results.size(); ++i) {
    if (step.results[i] == kAbsent) continue;
    const Slot& slot = plan_->slots[step.results[i]];
    const Buffer& buffer = plan_->buffers[slot.buffer];
    if (buffer.last > buffer.first)
      receive(step.results[i], laid_out_like(std::move(results[i]), slot.like));
  }
}

TensorList Frame::finish() {
  const int first_update = plan_->results.size() - updated_inputs_.size();
  TensorList results;
  for (int i = 0; i < first_update; ++i) results.push_back(hand_out(plan_->results[i]));

  std::vector<std::pair<Tensor, Tensor>> writes;
  for (int i = 0; i < updated_inputs_.size(); ++i) {
    const Tensor& input = updated_inputs_[i];
    const Tensor& value = tensors_[plan_->results[first_update + i]];
    require(value.shape() == input.shape(), "the new value {} does not fit the input {}", value,
            input);
    if (value.bytes() != input.bytes() || &value.device() != &input.device() ||
        !value.has_strides(input.strides()))
      writes.emplace_back(input, value);
  }
  // What still reads an input, as in a swap, is copied before any input changes.
  if (!writes.empty()) {
    std::vector<const Storage*> written;
    written.reserve(writes.size());
    for (const auto& [input, value] : writes) written.push_back(input.impl().storage.get());
    std::ranges::sort(written);
    const auto protect = [&](Tensor& x) {
      if (std::ranges::binary_search(written, x.impl().storage.get())) x = copy_of(x);
    };
    for (Tensor& result : results) protect(result);
    for (auto& [input, value] : writes) protect(value);
    for (const auto& [input, value] : writes) write_elements(input, value);
  }
  release(plan_->live_at_end);
  for (const Tensor& input : updated_inputs_) input.impl().storage = {};
  return results;
}

}  // namespace sculler::runtime
