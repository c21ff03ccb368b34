#include "backends/cpu/caches.h"

#include <algorithm>
#include <optional>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace sculler::cpu {
namespace {

std::optional<int64_t> reported_l2_bytes() {
#ifdef __x86_64__
  // Its answer would depend on the core that asks first, and with it the order of sums.
  constexpr unsigned kFeatureLeaf = 7, kHasUnlikeCores = 1U << 15;
  unsigned eax = 0, ebx = 0, ecx = 0, features = 0;
  __get_cpuid_count(kFeatureLeaf, 0, &eax, &ebx, &ecx, &features);
  if ((features & kHasUnlikeCores) != 0) return std::nullopt;

  // Intel and AMD list their caches alike, under different leaves.
  constexpr unsigned kIntelLeaf = 4, kAmdLeaf = 0x8000001D, kMostCaches = 8;
  for (const unsigned leaf : {kIntelLeaf, kAmdLeaf}) {
    for (unsigned index = 0; index < kMostCaches; ++index) {
      unsigned kind = 0, shape = 0, sets = 0, flags = 0;
      if (__get_cpuid_count(leaf, index, &kind, &shape, &sets, &flags) == 0 || kind == 0) break;
      if (const unsigned level = kind >> 5 & 7; level != 2) continue;
      const int64_t ways = (shape >> 22) + 1, partitions = (shape >> 12 & 0x3FF) + 1;
      const int64_t line_bytes = (shape & 0xFFF) + 1;
      return ways * partitions * line_bytes * (int64_t{sets} + 1);
    }
  }
#endif
  return std::nullopt;
}

}  // namespace

int64_t l2_cache_bytes() {
  static const int64_t bytes =
      std::clamp<int64_t>(reported_l2_bytes().value_or(1 << 20), 256 << 10, 2 << 20);
  return bytes;
}

}  // namespace sculler::cpu
