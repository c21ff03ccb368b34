// The float32 functions against the C library's float64 ones, over the whole range of float32.
#include <algorithm>
#include <bit>
#include <limits>
#include <numbers>

#include "backends/cpu/elementwise/scalar_math.h"
#include "backends/cpu/elementwise/simd_loops.h"
#include "backends/cpu/instruction_set.h"
#include "backends/cpu/kernels.h"
#include "core/element.h"
#include "kernel_test.h"

namespace sculler::cpu {
namespace {

using Limits = std::numeric_limits<float>;

template <class Check>
void on_every_instruction_set(Check check) {
  for (const std::string& name : instruction_sets()) {
    SCOPED_TRACE(name);
    set_instruction_set(name);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

// Bit patterns at an odd step, and the values at which functions change their method.
std::vector<float> spread_of_floats() {
  std::vector<float> values;
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 8191) {
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  for (const float edge : {0.0F, 0.625F, 1.0F, 4.0F, 10.0F, 87.33655F, 88.72284F, 103.97208F,
                           Limits::min(), Limits::max(), Limits::infinity()}) {
    for (const float x : {std::nextafter(edge, 0.0F), edge, std::nextafter(edge, Limits::max())}) {
      values.insert(values.end(), {x, -x});
    }
  }
  return values;
}

double error_in_ulp(float actual, double expected) {
  const auto rounded = static_cast<float>(expected);
  if (std::isnan(expected) && std::isnan(actual)) return 0;
  if (actual == rounded) return std::signbit(actual) == std::signbit(rounded) ? 0 : INFINITY;
  if (!std::isfinite(actual) || !std::isfinite(rounded)) return INFINITY;
  const int exponent = std::max(std::ilogb(rounded), Limits::min_exponent - 1);
  return std::abs(actual - expected) / std::ldexp(1.0, exponent - 23);
}

std::vector<float> run(std::string_view op, const std::vector<float>& x,
                       const std::vector<float>& y) {
  const auto entry = std::ranges::find_if(
      simd_loops(), [&](const SimdLoop& loop) { return loop.op == op && !loop.constant; });
  std::vector<float> result(x.size());
  const void* operands[] = {x.data(), y.data()};
  entry->loop.run(result.data(), operands, std::ssize(x));
  return result;
}

template <class Reference>
void expect_accurate(std::string_view op, double allowed_ulp, const std::vector<float>& x,
                     const std::vector<float>& y, Reference reference) {
  std::vector<double> expected(x.size());
  std::ranges::transform(x, y, expected.begin(), reference);
  on_every_instruction_set([&] {
    const std::vector<float> actual = run(op, x, y);
    std::vector<double> errors(x.size());
    std::ranges::transform(actual, expected, errors.begin(), error_in_ulp);
    const auto worst = std::ranges::max_element(errors) - errors.begin();
    EXPECT_LE(errors[worst], allowed_ulp)
        << op << " of " << x[worst] << ", " << y[worst] << " gave " << actual[worst];
  });
}

void expect_accurate(std::string_view op, double allowed_ulp, double (*reference)(double)) {
  static const std::vector<float> values = spread_of_floats();
  expect_accurate(op, allowed_ulp, values, values, [&](double x, double) { return reference(x); });
}

TEST(SimdMath, Exp) { expect_accurate("exp", 1.5, std::exp); }
TEST(SimdMath, Expm1) { expect_accurate("expm1", 2, std::expm1); }
TEST(SimdMath, Log) { expect_accurate("log", 1.5, std::log); }
TEST(SimdMath, Log1p) { expect_accurate("log1p", 2, std::log1p); }
TEST(SimdMath, Tanh) { expect_accurate("tanh", 1.5, std::tanh); }
TEST(SimdMath, Erf) { expect_accurate("erf", 1.5, std::erf); }
TEST(SimdMath, Sin) { expect_accurate("sin", 3, std::sin); }
TEST(SimdMath, Cos) { expect_accurate("cos", 3, std::cos); }

TEST(SimdMath, Rounding) {
  expect_accurate("floor", 0, std::floor);
  expect_accurate("ceil", 0, std::ceil);
  expect_accurate("trunc", 0, std::trunc);
  expect_accurate("round", 0, std::nearbyint);
}

TEST(SimdMath, Pow) {
  const std::vector<float> exponents = {0, 1, -3, 0.3F, 7.25F, -40.5F, 1e6F, INFINITY, NAN};
  const std::vector<float> spread = spread_of_floats();
  std::vector<float> x;
  std::vector<float> y;
  for (size_t i = 0; i < spread.size(); i += i + 100 < spread.size() ? 17 : 1) {
    x.insert(x.end(), exponents.size(), spread[i]);
    y.insert(y.end(), exponents.begin(), exponents.end());
  }
  expect_accurate("pow", 1, x, y, [](double base, double power) { return std::pow(base, power); });
}

// Dividends at and beside whole multiples, where a rounded quotient is off by one.
TEST(SimdMath, DivisionRoundsDown) {
  std::vector<float> x;
  std::vector<float> y;
  for (const float divisor : {0.1F, -0.1F, 3.0F, -7.3F, 1e-40F, 1e30F, 0.0F, INFINITY}) {
    for (const float times : {0.0F, 1e-9F, 0.5F, 1.0F, 3.0F, 10.0F, 12345.0F, 8388607.0F, 1e9F}) {
      const float multiple = std::isfinite(divisor) ? times * divisor : times;
      for (const float near : {std::nextafter(multiple, 0.0F), multiple, multiple * 1.0000001F}) {
        x.insert(x.end(), {near, -near});
        y.insert(y.end(), 2, divisor);
      }
    }
  }
  expect_accurate("remainder", 0, x, y, [](double a, double b) { return scalar::remainder(a, b); });
  expect_accurate("floor_divide", 0, x, y,
                  [](double a, double b) { return scalar::floor_divide(a, b); });
}

TEST(SimdMath, Sigmoid) {
  constexpr float kVanishing = -88.3F;  // below this the result is subnormal, or 0 in its place
  std::vector<float> x = spread_of_floats();
  const auto low = std::ranges::partition(x, [](float value) { return !(value < kVanishing); });
  const std::vector<float> rest(low.begin(), low.end());
  x.erase(low.begin(), low.end());
  expect_accurate("sigmoid", 4, x, x, [](double at, double) { return 1 / (1 + std::exp(-at)); });
  on_every_instruction_set([&] {
    for (const float y : run("sigmoid", rest, rest)) ASSERT_TRUE(y >= 0 && y < 5e-39F) << y;
  });
}

// Absolute errors matter here: the results are added to values near 1.
TEST(SimdMath, Gelu) {
  std::vector<float> x = spread_of_floats();
  std::erase_if(x, [](float value) { return !std::isfinite(value); });
  const std::vector<float> ones(x.size(), 1);
  on_every_instruction_set([&] {
    const std::vector<float> values = run("gelu", x, x);
    const std::vector<float> slopes = run("gelu_backward", ones, x);
    for (size_t i = 0; i < x.size(); ++i) {
      const double at = x[i];
      const double cdf = std::erfc(-at / std::numbers::sqrt2) / 2;
      const double pdf = std::exp(-at * at / 2) / std::sqrt(2 * std::numbers::pi);
      const double scale = at > 0 ? at : std::min(-at, 1.0);
      ASSERT_NEAR(values[i], at * cdf, 2e-7 * scale + Limits::denorm_min()) << at;
      ASSERT_NEAR(slopes[i], cdf + at * pdf, 2e-7) << at;
    }
  });
}

template <class Half>
void expect_conversions_match_the_scalar_ones() {
  // Every half value, the ties between neighbours, and the floats beside those.
  std::vector<Half> halves(1 << 16);
  std::vector<float> floats = spread_of_floats();
  for (int bits = 0; bits < std::ssize(halves); ++bits) {
    halves[bits].bits = static_cast<uint16_t>(bits);
    if (bits == 0) continue;
    const float tie =
        static_cast<float>(halves[bits]) / 2 + static_cast<float>(halves[bits - 1]) / 2;
    floats.insert(floats.end(), {std::nextafter(tie, 0.0F), tie, std::nextafter(tie, 2 * tie)});
  }
  const Tensor narrow = Tensor::from_data(halves.data(), {std::ssize(halves)}, kDTypeOf<Half>);
  const Tensor wide = Tensor::from_data(floats.data(), {std::ssize(floats)}, DType::kFloat32);
  on_every_instruction_set([&] {
    const Tensor widened = in_dtype(narrow, DType::kFloat32);
    for (size_t i = 0; i < halves.size(); ++i) {
      ASSERT_EQ(error_in_ulp(widened.data<float>()[i], static_cast<float>(halves[i])), 0) << i;
    }
    const Tensor narrowed = in_dtype(wide, kDTypeOf<Half>);
    for (size_t i = 0; i < floats.size(); ++i) {
      const auto actual = static_cast<float>(narrowed.data<Half>()[i]);
      ASSERT_EQ(error_in_ulp(actual, static_cast<float>(Half(floats[i]))), 0) << floats[i];
    }
  });
}

TEST(HalfConversion, Float16) { expect_conversions_match_the_scalar_ones<Float16>(); }
TEST(HalfConversion, BFloat16) { expect_conversions_match_the_scalar_ones<BFloat16>(); }

TEST(InstructionSet, FollowsTheChoiceAndRefusesOthers) {
  const size_t count = instruction_sets().size();
  for (const std::string& name : instruction_sets()) {
    set_instruction_set(name);
    EXPECT_EQ(instruction_set(), name);
    EXPECT_EQ(instruction_sets().size(), count);
  }
  EXPECT_THROW(set_instruction_set("mmx"), Error);
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace sculler::cpu
