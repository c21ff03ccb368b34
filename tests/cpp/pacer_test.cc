#include "runtime/pacer.h"

#include <gtest/gtest.h>

namespace sculler::runtime {
namespace {

// How many of the runs that take these times are solo.
int solo_runs(Pacer& pacer, double pooled_seconds, double solo_seconds, int runs = 10000) {
  int count = 0;
  for (int run = 0; run < runs; ++run) {
    const bool is_solo = pacer.runs_solo();
    count += is_solo ? 1 : 0;
    pacer.record(is_solo, is_solo ? solo_seconds : pooled_seconds);
  }
  return count;
}

TEST(Pacer, KeepsToTheFasterWayAndFollowsAChange) {
  Pacer pacer;
  EXPECT_GT(solo_runs(pacer, 0.002, 0.001), 9850);
  EXPECT_LT(solo_runs(pacer, 0.001, 0.002), 450);
  EXPECT_LT(solo_runs(pacer, 0.001, 0.008), 350);
}

TEST(Pacer, SoonTakesBackTheVerdictOfABusyMoment) {
  Pacer pacer;
  solo_runs(pacer, 0.009, 0.002, 8);
  ASSERT_TRUE(pacer.runs_solo());
  EXPECT_LT(solo_runs(pacer, 0.001, 0.002, 100), 10);
}

TEST(Pacer, NeverTriesALongRunSolo) {
  Pacer pacer;
  EXPECT_EQ(solo_runs(pacer, 0.05, 0.01), 0);
}

}  // namespace
}  // namespace sculler::runtime
