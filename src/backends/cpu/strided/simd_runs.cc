#include "backends/cpu/strided/simd_runs.h"

#include "core/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/strided/simd_runs.cc"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sculler::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
constexpr int64_t kLanes = hn::MaxLanes(Tag());

// Highway's emulation of float16 does not keep infinities and NaN.
constexpr bool kConvertsFloat16 = HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2);

void fill(uint32_t* to, uint32_t value, int64_t count) {
  const hn::RebindToUnsigned<Tag> d;
  const auto values = hn::Set(d, value);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) hn::StoreU(values, d, to + i);
  if (i < count) hn::StoreN(values, d, to + i, count - i);
}

void stream(uint32_t* to, const uint32_t* from, int64_t count, uintptr_t upcoming) {
  const hn::RebindToUnsigned<Tag> d;
  // Only whole cache lines go past the caches: a part of one would be slow to write.
  constexpr int64_t kLine = 16;
  int64_t i = 0;
  for (; i < count && reinterpret_cast<uintptr_t>(to + i) % (kLine * sizeof(*to)) != 0; ++i)
    to[i] = from[i];
  for (; i + kLine <= count; i += kLine) {
    __builtin_prefetch(reinterpret_cast<const void*>(upcoming + i * sizeof(*to)), 0, 2);
    for (int64_t j = i; j < i + kLine; j += kLanes) hn::Stream(hn::LoadU(d, from + j), d, to + j);
  }
  for (; i < count; ++i) to[i] = from[i];
}

void flush_stream() { hwy::FlushStream(); }

template <class Half, class Lane, bool kIsVectorised>
void widen(void* to, const void* from, int64_t count) {
  auto* target = static_cast<float*>(to);
  int64_t i = 0;
  if constexpr (kIsVectorised) {
    for (; i + kLanes <= count; i += kLanes) {
      // The next tile arrives while the caller computes on this one.
      constexpr uintptr_t kBytesAhead = 4096;
      hwy::Prefetch(reinterpret_cast<const Lane*>(reinterpret_cast<uintptr_t>(from) +
                                                  i * sizeof(Lane) + kBytesAhead));
      const auto halves = hn::LoadU(hn::Rebind<Lane, Tag>(), static_cast<const Lane*>(from) + i);
      hn::StoreU(hn::PromoteTo(Tag(), halves), Tag(), target + i);
    }
  }
  for (; i < count; ++i) target[i] = static_cast<float>(static_cast<const Half*>(from)[i]);
}

template <class Half, class Lane, bool kIsVectorised>
void narrow(void* to, const void* from, int64_t count) {
  const auto* source = static_cast<const float*>(from);
  int64_t i = 0;
  if constexpr (kIsVectorised) {
    const hn::Rebind<Lane, Tag> d;
    for (; i + kLanes <= count; i += kLanes) {
      hn::StoreU(hn::DemoteTo(d, hn::LoadU(Tag(), source + i)), d, static_cast<Lane*>(to) + i);
    }
  }
  for (; i < count; ++i) static_cast<Half*>(to)[i] = Half(source[i]);
}

constexpr SimdRuns kTable = {fill,
                             stream,
                             flush_stream,
                             widen<Float16, hwy::float16_t, kConvertsFloat16>,
                             narrow<Float16, hwy::float16_t, kConvertsFloat16>,
                             widen<BFloat16, hwy::bfloat16_t, true>,
                             narrow<BFloat16, hwy::bfloat16_t, true>};

const SimdRuns* table() { return &kTable; }

}  // namespace
}  // namespace sculler::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sculler::cpu {

HWY_EXPORT(table);

const SimdRuns& simd_runs() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace sculler::cpu
#endif
