// Names for Highway's vectors in kernels that hold arrays of them in registers.
#if defined(SCULLER_GEMM_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SCULLER_GEMM_VECTORS_INL_H_
#undef SCULLER_GEMM_VECTORS_INL_H_
#else
#define SCULLER_GEMM_VECTORS_INL_H_
#endif

#include <hwy/highway.h>

// An array of vectors stays in registers only if every loop over it is unrolled.
#define SCULLER_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace sculler::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vec = hn::Vec<Tag<T>>;
template <class T>
constexpr int64_t kLanes = hn::MaxLanes(Tag<T>());

// hn::StoreN for fewer than a vector's elements. AVX2's masked store takes AMD's cores a dozen
// cycles, so there it goes in pieces.
template <class D>
HWY_INLINE void store_first(hn::Vec<D> v, D d, hn::TFromD<D>* to, size_t count) {
  if constexpr (HWY_TARGET != HWY_AVX2) {
    hn::StoreN(v, d, to, count);
  } else if constexpr (constexpr size_t kHalf = hn::MaxLanes(D()) / 2; kHalf > 0) {
    const hn::Half<D> half;
    auto rest = hn::LowerHalf(half, v);
    if ((count & kHalf) != 0) {
      hn::StoreU(rest, half, to);
      rest = hn::UpperHalf(half, v);
      to += kHalf;
    }
    store_first(rest, half, to, count);
  }
}

// Hides a value from the compiler, which would otherwise keep every multiple of a stride, on the
// stack, in place of one running sum.
HWY_INLINE int64_t opaque(int64_t value) {
  asm("" : "+r"(value));
  return value;
}

}  // namespace
}  // namespace sculler::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
