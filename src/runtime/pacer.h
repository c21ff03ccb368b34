// Whether the pool's threads pay for themselves on one size of input. Where cores share no cache,
// or are busy, a small model is faster on one, and only the clock can tell.
#pragma once

#include <array>
#include <cstdint>

namespace sculler::runtime {

// It times a few runs each way, keeps to the faster, and tries again so rarely that the slower way
// takes under a hundredth of the time. The caller locks it.
class Pacer {
 public:
  bool runs_solo() const { return is_solo_; }
  void record(bool was_solo, double seconds);

 private:
  enum class Phase : uint8_t { kTimingUsual, kTimingOther, kSettled };

  void enter(Phase phase, int64_t runs);

  bool is_solo_ = false;
  Phase phase_ = Phase::kSettled;
  int64_t runs_left_ = 2;          // the first runs plan, and meet cold caches
  double solo_wait_ = 0;           // the runs between the last two trials, if solo
  std::array<double, 2> least_{};  // with the pool, and solo
};

}  // namespace sculler::runtime
