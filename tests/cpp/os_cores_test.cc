#include "core/os_cores.h"

#include <gtest/gtest.h>

namespace sculler::os {
namespace {

TEST(Cores, AThreadLeavesItsCoreAndKeepsItsMask) {
  const int cores = allowed_cores();
  int moves = 0;
  for (int i = 0; i < 100; ++i) {
    const int core = current_core();
    leave_core(core);
    moves += current_core() != core ? 1 : 0;
  }
  EXPECT_EQ(allowed_cores(), cores);
  EXPECT_EQ(moves > 50, cores > 1);  // the scheduler may undo a few
}

}  // namespace
}  // namespace sculler::os
