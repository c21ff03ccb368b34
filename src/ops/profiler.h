// Timed events of all threads, for paddle.profiler. While nothing records, a scope costs one load:
//
//   profiler::Scope scope(profiler::Category::kCompiled, "fused");
//   if (scope.wants_shapes()) scope.add_shapes(inputs);
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sculler/tensor.h"

namespace sculler::profiler {

enum class Category : uint8_t {
  kOp,        // an eager call
  kGradient,  // a node of the tape
  kCompiled,  // a step of a compiled graph
  kUser,
  kStep,  // an iteration of the user's loop
};

struct Work {
  double flops = 0;  // two for each multiply-add of a product, done the plain way
  // The same by the thriftiest algorithm, such as Winograd's, so that it bounds the time.
  double least_flops = 0;
  double bytes = 0;  // of the operands and the results

  Work& operator+=(const Work& other) {
    flops += other.flops;
    least_flops += other.least_flops;
    bytes += other.bytes;
    return *this;
  }
};

struct Event {
  std::string name;
  std::string shapes;  // such as "float32[2, 3], int64[2]"
  Category category = Category::kOp;
  int thread = 0;     // numbered as they first record
  int64_t start = 0;  // nanoseconds of a steady clock
  int64_t end = 0;
  Work work = {};  // its own, without that of the events inside it
};

struct Recording {
  std::vector<Event> events;  // in the order that they ended
  int64_t dropped = 0;        // those beyond the capacity
};

inline constexpr size_t kDefaultCapacity = size_t{1} << 21;

struct Details {
  bool shapes = false;
  bool work = false;
};

// One recording at a time: raises if there is another.
void start(Details details, size_t capacity = kDefaultCapacity);
// Scopes that are still open are left out.
Recording stop();

extern std::atomic<bool> recording_flag;
inline bool is_recording() { return recording_flag.load(std::memory_order_relaxed); }

// These concern the innermost op or compiled step that this thread has open.
bool wants_work();
void add_work(const Work& work);

// Records its own life as an event.
class Scope {
 public:
  Scope() = default;  // for a name that is costly to make: `if (is_recording()) scope.open(...)`
  Scope(Category category, std::string_view name) {
    if (is_recording()) [[unlikely]]
      open(category, name);
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() {
    if (pending_ != nullptr) [[unlikely]]
      close();
  }

  void open(Category category, std::string_view name);
  void close() noexcept;
  bool wants_shapes() const { return wants_shapes_; }
  void add_shapes(std::span<const Tensor> tensors);

 private:
  struct Pending;
  Pending* pending_ = nullptr;
  bool wants_shapes_ = false;
};

}  // namespace sculler::profiler
