// The process's one thread pool. It survives fork, and an idle pool sleeps.
#pragma once

#include <cstdint>

#include "core/function_ref.h"

namespace sculler {

inline constexpr int kMaxThreads = 1024;

// How many threads a parallel region started here would use: 1 inside a region, where nested calls
// run inline. The default is SCULLER_NUM_THREADS, else OMP_NUM_THREADS, else the usable cores.
int num_threads();
void set_num_threads(int count);

// Caps num_threads() on this thread while it lives. 0 sets no cap.
class ThreadLimit {
 public:
  explicit ThreadLimit(int count);
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit();

 private:
  int outer_;
};

// Splits [0, count) into at most num_threads() contiguous ranges of about `grain` or more. The
// ranges depend only on the arguments and the thread count. They may run one after another, so a
// body must not wait for another. An exception from a body is rethrown here.
void parallel_for(int64_t count, int64_t grain, FunctionRef<void(int64_t begin, int64_t end)> body);

// Hands out tasks as threads become free. No two running tasks share a `worker` (< num_threads()),
// which suits scratch memory; which worker gets a task varies, so sums must not be keyed by it.
void parallel_tasks(int64_t count, FunctionRef<void(int64_t task, int worker)> body);

}  // namespace sculler
