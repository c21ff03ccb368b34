#include "codegen/portable/tile_loops.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/instruction_set.h"
#include "core/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codegen/portable/tile_loops.cc"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "backends/cpu/elementwise/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sculler::codegen::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
namespace lanes = cpu::HWY_NAMESPACE::lanes;
using enum Opcode;
using lanes::kLanes;
using lanes::Reals;
using lanes::Tag;
using lanes::Truths;

static_assert(kWidestVector % kLanes == 0);

HWY_INLINE Reals words(Truths truths) { return hn::VecFromMask(Tag(), truths.mask); }

// Highway's emulation of float16 does not keep infinities and NaN.
constexpr bool kConvertsFloat16 = HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2);

template <class Half>
HWY_INLINE Reals rounded_to(Reals x) {
  return hn::PromoteTo(Tag(), hn::DemoteTo(hn::Rebind<Half, Tag>(), x.v));
}

template <Opcode kOpcode>
HWY_INLINE Reals evaluate(Reals a, Reals b, Reals c) {
  if constexpr (kOpcode == kAdd || kOpcode == kSum) return a + b;
  if constexpr (kOpcode == kSubtract) return a - b;
  if constexpr (kOpcode == kMultiply) return a * b;
  if constexpr (kOpcode == kDivide) return a / b;
  if constexpr (kOpcode == kLarger) return where(a > b, a, b);
  if constexpr (kOpcode == kSmaller) return where(a < b, a, b);
  if constexpr (kOpcode == kMax) return where((a > b) | isnan(a), a, b);
  if constexpr (kOpcode == kMin) return where((a < b) | isnan(a), a, b);
  if constexpr (kOpcode == kSqrt) return sqrt(a);
  if constexpr (kOpcode == kNegate) return -a;
  if constexpr (kOpcode == kAbs) return abs(a);
  if constexpr (kOpcode == kRound) return round(a);
  if constexpr (kOpcode == kFloor) return floor(a);
  if constexpr (kOpcode == kCeil) return ceil(a);
  if constexpr (kOpcode == kTrunc) return trunc(a);
  if constexpr (kOpcode == kRoundToFloat16) return rounded_to<hwy::float16_t>(a);
  if constexpr (kOpcode == kRoundToBFloat16) return rounded_to<hwy::bfloat16_t>(a);
  if constexpr (kOpcode == kExp) return exp(a);
  if constexpr (kOpcode == kExpm1) return expm1(a);
  if constexpr (kOpcode == kLog) return log(a);
  if constexpr (kOpcode == kLog1p) return log1p(a);
  if constexpr (kOpcode == kTanh) return tanh(a);
  if constexpr (kOpcode == kErf) return erf(a);
  if constexpr (kOpcode == kSigmoidDivisor) return sigmoid_divisor(a);
  if constexpr (kOpcode == kNormalCdf) return normal_cdf(a);
  if constexpr (kOpcode == kNormalPdf) return normal_pdf(a);
  if constexpr (kOpcode == kSelect) return hn::IfVecThenElse(a.v, b.v, c.v);
  if constexpr (kOpcode == kEqual) return words(a == b);
  if constexpr (kOpcode == kNotEqual) return words(a != b);
  if constexpr (kOpcode == kLess) return words(a < b);
  if constexpr (kOpcode == kLessEqual) return words(a <= b);
  if constexpr (kOpcode == kAnd) return hn::And(a.v, b.v);
  if constexpr (kOpcode == kOr) return hn::Or(a.v, b.v);
  if constexpr (kOpcode == kXor) return hn::Xor(a.v, b.v);
  if constexpr (kOpcode == kNot) return hn::Not(a.v);
}

template <Opcode kOpcode>
HWY_FLATTEN void map_tile(float* result, const float* a, const float* b, const float* c,
                          int64_t count) {
  const auto step = [&]<bool kWhole>(int64_t i) HWY_ATTR {
    const auto at = [&](const float* tile)
                        HWY_ATTR { return Reals::load<kWhole>(tile, i, count - i); };
    evaluate<kOpcode>(at(a), at(b), at(c)).template store<kWhole>(result, i, count - i);
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) step.template operator()<true>(i);
  if (i < count) step.template operator()<false>(i);
}

[[maybe_unused]] void round_to_float16(float* result, const float* a, const float* /*b*/,
                                       const float* /*c*/, int64_t count) {
  for (int64_t i = 0; i < count; ++i) result[i] = static_cast<float>(Float16(a[i]));
}

template <Opcode kOpcode>
HWY_INLINE float fold_row(const float* values, int64_t count) {
  const Tag d;
  const auto combine = [](Reals a, Reals b) HWY_ATTR { return evaluate<kOpcode>(a, b, b); };
  const Reals identity = identity_of(kOpcode);
  Reals even = identity;
  Reals odd = identity;
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    even = combine(even, hn::LoadU(d, values + i));
    odd = combine(odd, hn::LoadU(d, values + i + kLanes));
  }
  for (; i < count; i += kLanes) {
    even = combine(even, hn::LoadNOr(identity.v, d, values + i, count - i));
  }
  const Reals all = combine(even, odd);
  if constexpr (kOpcode == kSum) return hn::ReduceSum(d, all.v);
  if (!hn::AllFalse(d, isnan(all).mask)) return NAN;
  return kOpcode == kMax ? hn::ReduceMax(d, all.v) : hn::ReduceMin(d, all.v);
}

void* row_of(BlockOperand operand, int64_t row) {
  return static_cast<std::byte*>(const_cast<void*>(operand.data)) + row * operand.row_stride;
}

template <Opcode kOpcode>
HWY_FLATTEN void fold_tile(BlockOperand to, const float* tile, int64_t rows, int64_t columns,
                           bool starts) {
  for (int64_t row = 0; row < rows; ++row, tile += columns) {
    float& total = *static_cast<float*>(row_of(to, row));
    const float part = fold_row<kOpcode>(tile, columns);
    total = starts ? part : hn::GetLane(evaluate<kOpcode>(total, part, part).v);
  }
}

template <int kIndex>
constexpr TileLoops::Map loop_at() {
  constexpr auto kOpcode = static_cast<Opcode>(kIndex);
  if constexpr (kOpcode == kLoad || kOpcode == kConstant) {
    return nullptr;
  } else if constexpr (kOpcode == kRoundToFloat16 && !kConvertsFloat16) {
    return round_to_float16;
  } else {
    return map_tile<kOpcode>;
  }
}

template <int... kIndex>
constexpr auto all_loops(std::integer_sequence<int, kIndex...> /*unused*/) {
  return std::array{loop_at<kIndex>()...};
}

TileLoops::Map find_map(Opcode opcode) {
  static constexpr auto kLoops =
      all_loops(std::make_integer_sequence<int, static_cast<int>(kMin) + 1>());
  return kLoops.at(static_cast<size_t>(opcode));
}

TileLoops::Fold find_fold(Opcode reduction) {
  if (reduction == kSum) return fold_tile<kSum>;
  return reduction == kMax ? fold_tile<kMax> : fold_tile<kMin>;
}

HWY_INLINE Reals words(Reals values) { return values; }

template <class Lanes>
HWY_FLATTEN void load_rows(float* tile, BlockOperand from, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, tile += columns) {
    const void* data = row_of(from, row);
    int64_t i = 0;
    for (; i + kLanes <= columns; i += kLanes) {
      hn::StoreU(words(Lanes::template load<true>(data, i, kLanes)).v, Tag(), tile + i);
    }
    if (i < columns)
      hn::StoreU(words(Lanes::template load<false>(data, i, columns - i)).v, Tag(), tile + i);
  }
}

template <class Level>
void load_levels(float* HWY_RESTRICT tile, BlockOperand from, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, tile += columns)
    std::copy_n(static_cast<const Level*>(row_of(from, row)), columns, tile);
}

template <class Level>
void store_levels(BlockOperand to, const float* HWY_RESTRICT tile, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, tile += columns)
    std::copy_n(tile, columns, static_cast<Level*>(row_of(to, row)));
}

template <class Element, bool kIsMask = false>
void load_uniform(float* tile, BlockOperand from, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, tile += columns) {
    Reals value = hn::Set(Tag(), *static_cast<const Element*>(row_of(from, row)));
    if constexpr (kIsMask) value = words(value != 0.0);
    for (int64_t i = 0; i < columns; i += kLanes) hn::StoreU(value.v, Tag(), tile + i);
  }
}

template <bool kIsMask>
HWY_FLATTEN void store_rows(BlockOperand to, const float* tile, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, tile += columns) {
    const auto at = [&](int64_t i) HWY_ATTR {
      const auto values = hn::LoadU(Tag(), tile + i);
      if constexpr (kIsMask) {
        return Truths{hn::MaskFromVec(values)};
      } else {
        return Reals(values);
      }
    };
    void* data = row_of(to, row);
    int64_t i = 0;
    for (; i + kLanes <= columns; i += kLanes) at(i).template store<true>(data, i, kLanes);
    if (i < columns) at(i).template store<false>(data, i, columns - i);
  }
}

TileLoops::Load find_load(Access access) {
  const bool is_bool = access.dtype == DType::kBool;
  const bool is_uniform = (access.axes & kColumns) == 0;
  if (access.dtype == DType::kInt8) return is_uniform ? load_uniform<int8_t> : load_levels<int8_t>;
  if (access.dtype == DType::kUInt8)
    return is_uniform ? load_uniform<uint8_t> : load_levels<uint8_t>;
  if (is_uniform) return is_bool ? load_uniform<uint8_t, true> : load_uniform<float>;
  return is_bool ? load_rows<Truths> : load_rows<Reals>;
}

TileLoops::Store find_store(DType dtype) {
  if (dtype == DType::kInt8) return store_levels<int8_t>;
  if (dtype == DType::kUInt8) return store_levels<uint8_t>;
  return dtype == DType::kBool ? store_rows<true> : store_rows<false>;
}

const TileLoops* table() {
  static const TileLoops loops = {hwy::TargetName(HWY_TARGET), find_map, find_fold, find_load,
                                  find_store};
  return &loops;
}

}  // namespace
}  // namespace sculler::codegen::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sculler::codegen {

HWY_EXPORT(table);

const TileLoops& tile_loops() {
  // Applies SCULLER_ISA, in case no kernel has run yet.
  [[maybe_unused]] static const bool is_chosen = !cpu::instruction_set().empty();
  return *HWY_DYNAMIC_DISPATCH(table)();
}

}  // namespace sculler::codegen
#endif
