#include "core/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "core/os.h"
#include "core/os_cores.h"
#include "core/solo.h"
#include "sculler/error.h"

namespace sculler {
namespace {

using Job = FunctionRef<void(int part)>;

// Long enough to bridge the Python between two ops, short enough that an idle process is idle.
constexpr auto kSpinTime = std::chrono::microseconds(1000);
constexpr int kSpinsPerYield = 256;
// On a crowded machine the scheduler may have good reason to move a worker back.
constexpr auto kTimeBetweenMoves = std::chrono::milliseconds(4);
// While the cores are too few, they are counted this rarely, in case the process is given more.
constexpr int kRegionsPerCount = 1024;

thread_local bool in_region = false;
thread_local bool is_solo = false;
thread_local int thread_limit = kMaxThreads;

void pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Spins until `done` holds or kSpinTime has passed, and says which. Now and then it offers its
// core to other threads, if `yields` holds.
template <class Done, class Yields>
bool spin_until(const Done& done, const Yields& yields) {
  std::chrono::steady_clock::time_point deadline;
  for (bool first = true;; first = false) {
    for (int i = 0; i < kSpinsPerYield; ++i) {
      if (done()) return true;
      pause();
    }
    const auto now = std::chrono::steady_clock::now();
    if (first) deadline = now + kSpinTime;
    if (now > deadline) return false;
    if (yields()) os::yield_thread();
  }
}

// One worker's mailbox. Whoever moves it from kPosted to kClaimed runs the part, so the caller
// takes over from a worker that is asleep or has lost its core instead of waiting for it.
class alignas(128) Mailbox {
 public:
  void post(const Job& job, int part) {
    job_ = &job;
    part_ = part;
    caller_core_.store(os::current_core(), std::memory_order_relaxed);
    if (state_.exchange(kPosted) == kAsleep) os::wake(state_);
  }

  // Returns when the posted part has run, with its exception if it threw.
  std::exception_ptr finish() {
    run_if_posted();
    const auto done = [&] { return state_.load(std::memory_order_acquire) <= kAsleep; };
    // Any other thread that got the core would keep it for a time slice, and hold up the caller.
    const auto holds_up_runner = [&] {
      return runner_core_.load(std::memory_order_relaxed) == os::current_core();
    };
    if (!spin_until(done, holds_up_runner)) {
      uint32_t expected = kClaimed;
      state_.compare_exchange_strong(expected, kAwaited);
      while (!done()) os::sleep_while(state_, kAwaited);
    }
    return std::exchange(error_, nullptr);
  }

  [[noreturn]] void serve() {
    in_region = true;
    for (;;) {
      const auto is_posted = [&] { return state_.load(std::memory_order_relaxed) == kPosted; };
      // A worker had better lose its core here than in the middle of a part.
      if (!spin_until(is_posted, [] { return true; })) {
        uint32_t expected = kIdle;
        if (state_.compare_exchange_strong(expected, kAsleep)) {
          while (state_.load() == kAsleep) os::sleep_while(state_, kAsleep);
        }
      }
      avoid_callers_core();
      run_if_posted();
    }
  }

 private:
  enum State : uint8_t { kIdle, kAsleep, kPosted, kClaimed, kAwaited };

  // Linux often wakes a thread on its waker's core, and leaves both there for many time slices.
  void avoid_callers_core() {
    const int core = os::current_core();
    if (core < 0 || core != caller_core_.load(std::memory_order_relaxed)) return;
    const auto now = std::chrono::steady_clock::now();
    if (now < next_move_) return;
    next_move_ = now + kTimeBetweenMoves;
    os::leave_core(core);
  }

  void run_if_posted() {
    uint32_t expected = kPosted;
    if (!state_.compare_exchange_strong(expected, kClaimed)) return;
    runner_core_.store(os::current_core(), std::memory_order_relaxed);
    try {
      (*job_)(part_);
    } catch (...) {
      error_ = std::current_exception();
    }
    if (state_.exchange(kIdle) == kAwaited) os::wake(state_);
  }

  std::atomic<uint32_t> state_ = kIdle;
  const Job* job_ = nullptr;
  int part_ = 0;
  std::exception_ptr error_;
  std::atomic<int> caller_core_ = -1;
  std::atomic<int> runner_core_ = -1;
  std::chrono::steady_clock::time_point next_move_;
};

class Pool {
 public:
  // Never destroyed: workers may outlive main. A forked child has no workers, so it starts anew.
  static Pool& instance() {
    static Pool* pool = [] {
      os::on_fork(nullptr, nullptr, [] { pool = new Pool; });
      return new Pool;
    }();
    return *pool;
  }

  void run(int parts, const Job& job) {
    std::unique_lock lock(mutex_, std::defer_lock);
    if (is_solo || !lock.try_lock()) return run_alone(parts, job);
    const int threads = threads_for(parts);
    if (threads == parts) return run_on_threads(parts, job);
    run_on_threads(threads, [&](int thread) {
      const int end = parts * (thread + 1) / threads;
      for (int part = parts * thread / threads; part < end; ++part) job(part);
    });
  }

 private:
  // Threads beyond the cores would only take turns, so fewer of them run the same parts.
  int threads_for(int parts) {
    if (std::cmp_less(mailboxes_.size() + 1, parts) && --regions_until_count_ <= 0) {
      const int cores = os::allowed_cores();
      while (std::cmp_less(mailboxes_.size() + 1, std::min(parts, cores))) add_worker();
      regions_until_count_ = cores < parts ? kRegionsPerCount : 0;
    }
    return std::min(parts, static_cast<int>(mailboxes_.size()) + 1);
  }

  void run_on_threads(int parts, const Job& job) {
    for (int part = 1; part < parts; ++part) mailboxes_[part - 1]->post(job, part);
    std::exception_ptr error;
    in_region = true;
    try {
      job(0);
    } catch (...) {
      error = std::current_exception();
    }
    for (int part = 1; part < parts; ++part) {
      const std::exception_ptr thrown = mailboxes_[part - 1]->finish();
      if (!error) error = thrown;
    }
    in_region = false;
    if (error) std::rethrow_exception(error);
  }

  // Also while the workers serve another caller.
  static void run_alone(int parts, const Job& job) {
    in_region = true;
    try {
      for (int part = 0; part < parts; ++part) job(part);
    } catch (...) {
      in_region = false;
      throw;
    }
    in_region = false;
  }

  // If the system refuses a thread, callers run that mailbox's parts themselves.
  void add_worker() {
    mailboxes_.push_back(std::make_unique<Mailbox>());
    os::start_thread([](void* mailbox) -> void* { static_cast<Mailbox*>(mailbox)->serve(); },
                     mailboxes_.back().get());
  }

  std::mutex mutex_;
  int regions_until_count_ = 0;
  std::vector<std::unique_ptr<Mailbox>> mailboxes_;
};

int default_thread_count() {
  if (const auto count = os::environment_number("SCULLER_NUM_THREADS", 1, kMaxThreads)) {
    return static_cast<int>(*count);
  }
  // This variable belongs to OpenMP, whose other forms ("4,2") are no error of ours.
  const char* shared = os::environment_text("OMP_NUM_THREADS");
  const int64_t count = shared != nullptr ? std::strtol(shared, nullptr, 10) : 0;
  return static_cast<int>(std::min<int64_t>(count > 0 ? count : os::usable_cores(), kMaxThreads));
}

std::atomic<int>& thread_count() {
  static std::atomic<int> count = default_thread_count();
  return count;
}

}  // namespace

int num_threads() {
  return in_region ? 1 : std::min(thread_limit, thread_count().load(std::memory_order_relaxed));
}

ThreadLimit::ThreadLimit(int count) : outer_(thread_limit) {
  if (count > 0) thread_limit = std::min(thread_limit, count);
}

ThreadLimit::~ThreadLimit() { thread_limit = outer_; }

Solo::Solo(bool is_on) : outer_(is_solo) { is_solo |= is_on; }

Solo::~Solo() { is_solo = outer_; }

void set_num_threads(int count) {
  require(count >= 1 && count <= kMaxThreads, "the thread count must be from 1 to {}, not {}",
          kMaxThreads, count);
  thread_count() = count;
}

void parallel_for(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  grain = std::max<int64_t>(grain, 1);
  const int64_t parts =
      count <= grain ? 1 : std::min<int64_t>(num_threads(), (count - 1) / grain + 1);
  if (parts == 1) return body(0, count);
  const auto start = [&](int64_t part) {
    return count / parts * part + std::min(part, count % parts);
  };
  Pool::instance().run(static_cast<int>(parts),
                       [&](int part) { body(start(part), start(part + 1)); });
}

void parallel_tasks(int64_t count, FunctionRef<void(int64_t, int)> body) {
  const int workers = static_cast<int>(std::min<int64_t>(num_threads(), count));
  std::atomic<int64_t> next = 0;
  const auto drain = [&](int worker) {
    for (int64_t task = next++; task < count; task = next++) body(task, worker);
  };
  if (workers <= 1) return drain(0);
  Pool::instance().run(workers, drain);
}

}  // namespace sculler
