#include "backends/cpu/balancing.h"

#include <atomic>
#include <thread>

#include "core/os_cores.h"
#include "kernel_test.h"

namespace sculler::cpu {
namespace {

TEST(BalancingTest, VisitsEachItemOnce) {
  on_every_target([] {
    for (const int64_t count : {0, 1, 5, 64, 1001}) {
      for (const int64_t piece : {1, 7, 2000}) {
        std::vector<std::atomic<int>> visits(count);
        balanced_for(count, piece, [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) ++visits[i];
        });
        for (const auto& each : visits) EXPECT_EQ(each, 1);
      }
    }
  });
}

TEST(BalancingTest, OthersFinishTheShareOfAThreadThatIsHeldUp) {
  if (os::allowed_cores() < 2) GTEST_SKIP() << "the pool starts no thread without a core for it";
  constexpr int64_t kCount = 20;
  const int threads = num_threads();
  set_num_threads(2);
  std::atomic<int64_t> done = 0;
  balanced_for(kCount, 1, [&](int64_t begin, int64_t /*end*/) {
    while (begin == 0 && done < kCount - 1) std::this_thread::yield();
    ++done;
  });
  set_num_threads(threads);
  EXPECT_EQ(done, kCount);
}

}  // namespace
}  // namespace sculler::cpu
