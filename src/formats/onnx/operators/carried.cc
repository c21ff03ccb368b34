#include "formats/onnx/operators/carried.h"

#include <cmath>
#include <limits>

#include "ops/rules.h"

namespace sculler::formats::onnx::operands {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct SmallFloat {
  enum class Special : uint8_t { kNone, kNan, kNanForNegativeZero, kNanAndInfinity };

  Element element;
  int fraction_bits;
  int least_exponent;  // of a normal number
  double most;
  Special special;
};

using Special = SmallFloat::Special;

constexpr SmallFloat kSmallFloats[] = {
    {Element::kFloat8E4M3Fn, 3, -6, 448, Special::kNan},
    {Element::kFloat8E4M3Fnuz, 3, -7, 240, Special::kNanForNegativeZero},
    {Element::kFloat8E5M2, 2, -14, 57344, Special::kNanAndInfinity},
    {Element::kFloat8E5M2Fnuz, 2, -15, 57344, Special::kNanForNegativeZero},
    {Element::kFloat6E2M3, 3, 0, 7.5, Special::kNone},
    {Element::kFloat6E3M2, 2, -2, 28, Special::kNone},
    {Element::kFloat4E2M1, 1, 0, 6, Special::kNone},
};

// The logarithm may be off by one beside a power of two, but both spacings round to that power.
Tensor rounded_to(const SmallFloat& type, const Tensor& x, const Rounding& rounding) {
  const Tensor size = clip(abs(detach(x)), std::ldexp(1.0, type.least_exponent), type.most);
  const Tensor spacing = pow(2.0, floor(log2(size)) - type.fraction_bits);
  Tensor y = round(x / spacing) * spacing;
  if (type.special == Special::kNone) return where(isnan(x), -0.0, clip(y, -type.most, type.most));
  if (type.special == Special::kNanForNegativeZero) {
    y = where(equal(y, 0), 0.0, y);
    if (!rounding.saturates_infinity) y = where(isinf(x), kNan, y);
  }
  if (rounding.saturates) return clip(y, -type.most, type.most);
  const double overflow = type.special == Special::kNanAndInfinity ? kInfinity : kNan;
  return where(abs(y) > type.most, y * overflow, y);
}

Tensor rounded_to_power_of_two(const Tensor& x, const Rounding& rounding) {
  using Direction = Rounding::Direction;
  constexpr double kLeast = 0x1p-127, kMost = 0x1p127;
  const Tensor size = clip(abs(x), kLeast, kMost);
  const Tensor nearby = pow(2.0, round(log2(size)));
  Tensor y = where(nearby > size, nearby * 0.5, nearby);
  if (rounding.direction != Direction::kDown) {
    y = where(rounding.direction == Direction::kUp ? size > y : size >= y * 1.5, y * 2.0, y);
  }
  return rounding.saturates ? y : where(equal(size, abs(x)), y, kNan);
}

// The lowest bit stays, so that halving does not turn a value into a tie.
Tensor float_of_uint64(const Tensor& x, DType dtype) {
  const DType wide = dtype == DType::kFloat64 ? dtype : DType::kFloat32;
  return as_dtype(where(x < 0, cast(unsigned_half(x) | (x & 1), wide) * 2.0, cast(x, wide)), dtype);
}

Tensor uint64_of_float(const Tensor& x) {
  const Tensor wide = as_dtype(x, DType::kFloat64);
  return cast(where(wide >= 0x1p63, wide - 0x1p64, wide), DType::kInt64);
}

DType dtype_for(Element element) {
  const std::optional<DType> dtype = carrier_of(element);
  if (!dtype) fail(ErrorKind::kNotImplemented, "tensors of type {} are not supported", element);
  return *dtype;
}

}  // namespace

bool is_integer(Element element) { return kInteger.contains(dtype_for(element)); }

bool is_unsigned(Element element) {
  return dtype_for(element) == DType::kUInt8 || element == Element::kUInt16 ||
         element == Element::kUInt32 || element == Element::kUInt64;
}

int64_t least_of(Element element) { return is_unsigned(element) ? 0 : -1 - most_of(element); }

int64_t most_of(Element element) {
  const int unused = 64 - bit_width(element) + (is_unsigned(element) ? 0 : 1);
  return static_cast<int64_t>(UINT64_MAX >> unused);
}

Tensor wrapped(const Tensor& x, Element element) {
  Tensor y = as_dtype(x, dtype_for(element));
  if (!is_carried(element) || !is_integer(element) || element == Element::kUInt64) return y;
  const int64_t least = least_of(element), most = most_of(element);
  return least == 0 ? y & most : ((y - least) & (most - least)) + least;
}

Tensor ordered(const Tensor& x, Element element) {
  return element == Element::kUInt64 ? bitwise_xor(x, INT64_MIN) : x;
}

Tensor unsigned_half(const Tensor& x) { return floor_divide(x, 2) & INT64_MAX; }

Tensor converted(const Tensor& x, Element from, Element to, const Rounding& rounding) {
  if (from == to) return x;
  const DType dtype = dtype_for(to);
  if (from == Element::kUInt64 && kFloating.contains(dtype)) {
    return converted(float_of_uint64(x, dtype), element_of(dtype), to, rounding);
  }
  if (to == Element::kUInt64 && kFloating.contains(x.dtype())) return uint64_of_float(x);
  // A float beyond an integer type is undefined. For those within a byte, ml_dtypes gives 0.
  if (kFloating.contains(x.dtype()) && is_integer(to) && bit_width(to) < 8)
    return cast(where((x > least_of(to) - 1) & (x < most_of(to) + 1), x, 0), dtype);
  if (to == Element::kFloat8E8M0)
    return cast(rounded_to_power_of_two(as_dtype(x, DType::kFloat64), rounding), dtype);
  for (const SmallFloat& type : kSmallFloats) {
    if (type.element == to)
      return cast(rounded_to(type, as_dtype(x, DType::kFloat64), rounding), dtype);
  }
  return wrapped(x, to);
}

}  // namespace sculler::formats::onnx::operands
