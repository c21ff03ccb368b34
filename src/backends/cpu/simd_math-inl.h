// The functions of math_formulas-inl.h, for Highway's vectors of float32.
#if defined(SCULLER_SIMD_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SCULLER_SIMD_MATH_INL_H_
#undef SCULLER_SIMD_MATH_INL_H_
#else
#define SCULLER_SIMD_MATH_INL_H_
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sculler::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
constexpr bool HasScaleInstruction(D /*unused*/) {
  return HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;
}

// These keep NaN, which Min and Max do only on x86, and only from their second operand.
template <class D, class V>
HWY_INLINE V AtMost(D d, V x, float bound) {
  const V bounds = hn::Set(d, bound);
  return HWY_ARCH_X86 ? hn::Min(bounds, x) : hn::IfThenElse(hn::Gt(x, bounds), bounds, x);
}

template <class D, class V>
HWY_INLINE V AtLeast(D d, V x, float bound) {
  const V bounds = hn::Set(d, bound);
  return HWY_ARCH_X86 ? hn::Max(bounds, x) : hn::IfThenElse(hn::Lt(x, bounds), bounds, x);
}

#include "backends/cpu/math_formulas-inl.h"

}  // namespace sculler::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
