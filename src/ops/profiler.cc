#include "ops/profiler.h"

#include <chrono>
#include <memory>
#include <mutex>
#include <utility>

namespace sculler::profiler {
namespace {

struct Recorder {
  std::mutex mutex;
  Recording recording;
  size_t capacity = 0;
  std::atomic<uint64_t> session = 0;  // changes with each start and stop
  std::atomic<bool> records_shapes = false;
  std::atomic<bool> counts_work = false;
};

Recorder& recorder() {
  static auto* const instance = new Recorder;
  return *instance;
}

int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

int thread_number() {
  static std::atomic<int> count = 0;
  thread_local const int number = count++;
  return number;
}

thread_local Work* innermost_work = nullptr;

}  // namespace

std::atomic<bool> recording_flag = false;

void start(Details details, size_t capacity) {
  Recorder& state = recorder();
  const std::scoped_lock lock(state.mutex);
  if (is_recording()) fail(ErrorKind::kRuntime, "another profiler is recording; stop it first");
  state.capacity = capacity;
  state.records_shapes = details.shapes;
  state.counts_work = details.work;
  ++state.session;
  recording_flag = true;
}

Recording stop() {
  Recorder& state = recorder();
  const std::scoped_lock lock(state.mutex);
  recording_flag = false;
  ++state.session;
  return std::exchange(state.recording, {});
}

bool wants_work() { return innermost_work != nullptr; }

void add_work(const Work& work) {
  if (wants_work()) *innermost_work += work;
}

struct Scope::Pending {
  Event event;
  uint64_t session;
  Work* outer_work = nullptr;
};

void Scope::open(Category category, std::string_view name) {
  close();
  pending_ = new Pending{{std::string(name), {}, category, thread_number()}, recorder().session};
  wants_shapes_ = recorder().records_shapes;
  // Users' scopes need not nest, or end on the thread that began them.
  if (recorder().counts_work && (category == Category::kOp || category == Category::kCompiled))
    pending_->outer_work = std::exchange(innermost_work, &pending_->event.work);
  pending_->event.start = now();
}

void Scope::add_shapes(std::span<const Tensor> tensors) {
  if (!wants_shapes_) return;
  std::string& shapes = pending_->event.shapes;
  for (const Tensor& tensor : tensors) {
    if (tensor.defined()) shapes.append(shapes.empty() ? "" : ", ").append(to_string(tensor));
  }
  pending_->event.start = now();
}

void Scope::close() noexcept {
  const std::unique_ptr<Pending> pending(std::exchange(pending_, nullptr));
  wants_shapes_ = false;
  if (!pending) return;
  pending->event.end = now();
  if (innermost_work == &pending->event.work) innermost_work = pending->outer_work;
  Recorder& state = recorder();
  const std::scoped_lock lock(state.mutex);
  if (!is_recording() || pending->session != state.session) return;
  try {
    if (state.recording.events.size() < state.capacity)
      return state.recording.events.push_back(std::move(pending->event));
  } catch (const std::bad_alloc&) {
    state.capacity = 0;
  }
  ++state.recording.dropped;
}

}  // namespace sculler::profiler
