#include "runtime/pacer.h"

#include <algorithm>
#include <limits>

namespace sculler::runtime {
namespace {

constexpr int64_t kTrialRuns = 3;
constexpr double kLeastRunsBetweenTrials = 50;
constexpr double kFirstSoloWait = 4;
constexpr double kTrialShare = 0.01;
// Longer runs have steps large enough for any machine's threads.
constexpr double kLongestRun = 0.010;

}  // namespace

void Pacer::enter(Phase phase, int64_t runs) {
  phase_ = phase;
  runs_left_ = runs;
  if (phase != Phase::kSettled) least_.at(is_solo_ ? 1 : 0) = std::numeric_limits<double>::max();
}

void Pacer::record(bool was_solo, double seconds) {
  if (was_solo != is_solo_) return;  // it began before another thread's run ended a phase
  double& least = least_.at(is_solo_ ? 1 : 0);
  least = std::min(least, seconds);
  if (--runs_left_ > 0) return;
  if (phase_ == Phase::kSettled) return enter(Phase::kTimingUsual, kTrialRuns);
  if (phase_ == Phase::kTimingUsual) {
    if (!is_solo_ && least > kLongestRun) return enter(Phase::kTimingUsual, kTrialRuns);
    is_solo_ = !is_solo_;
    return enter(Phase::kTimingOther, kTrialRuns);
  }
  is_solo_ = least_[1] < least_[0];
  const auto [faster, slower] = std::minmax(least_[0], least_[1]);
  // One freak measurement must not settle the matter for long.
  const double loss = std::min(slower / std::max(faster, 1e-9) - 1, 10.0);
  const double wait = std::max(kLeastRunsBetweenTrials, kTrialRuns * loss / kTrialShare);
  // A busy moment makes the pool look slow, so going without it must prove right several times.
  solo_wait_ = is_solo_ ? std::min(wait, std::max(2 * solo_wait_, kFirstSoloWait)) : 0;
  enter(Phase::kSettled, static_cast<int64_t>(is_solo_ ? solo_wait_ : wait));
}

}  // namespace sculler::runtime
