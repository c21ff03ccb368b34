// The shapes of the register tiles of a matrix product.
#if defined(SCULLER_GEMM_TILES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SCULLER_GEMM_TILES_INL_H_
#undef SCULLER_GEMM_TILES_INL_H_
#else
#define SCULLER_GEMM_TILES_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>

HWY_BEFORE_NAMESPACE();
namespace sculler::cpu::HWY_NAMESPACE {

inline constexpr int kRegisters =
    HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) ? 32 : 16;
inline constexpr int kPanelVectors = kRegisters / 8;
inline constexpr int kMaxVectors = HWY_TARGET == HWY_AVX2 ? 3 : kPanelVectors;

// A tile keeps its sums and a row of b in registers, and one scalar of a: on Arm, one for each row.
constexpr int tile_rows(int vectors) {
  // A browser's compiler loads all of a step's scalars first, and would spill more than eight sums.
  if (HWY_ARCH_WASM) return 8 / vectors;
  const int spare = kRegisters - vectors;
  return std::min(8, HWY_ARCH_ARM_A64 ? spare / (vectors + 1) : (spare - 1) / vectors);
}

// AVX2's tiles are so small that loop counters, offsets and prefetches would be a quarter of their
// instructions, which a core that runs two threads has no slots for.
inline constexpr int kUnrolledSteps = HWY_TARGET == HWY_AVX2 ? 4 : 1;

// Given MulAdd, GCC moves an unrolled tile's sums from register to register.
template <class V>
HWY_INLINE void add_product(V x, V y, V& sum) {
#if HWY_TARGET == HWY_AVX2
  static_assert(hwy::IsSame<hwy::HWY_NAMESPACE::TFromV<V>, float>());
  auto raw = sum.raw;  // an operand inside an array would keep that in memory
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(raw) : "x"(x.raw), "x"(y.raw));
  sum = V{raw};
#else
  sum = hwy::HWY_NAMESPACE::MulAdd(x, y, sum);
#endif
}

}  // namespace sculler::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
