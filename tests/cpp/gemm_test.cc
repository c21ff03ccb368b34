#include "backends/cpu/gemm/gemm.h"

#include <array>
#include <limits>

#include "kernel_test.h"

namespace sculler::cpu {
namespace {

// The first three leave gaps between the rows or columns.
enum class Order { kRows, kColumns, kNeither, kDenseRows, kDenseColumns };

// A random matrix in a buffer that ends with its last element.
template <class T>
struct Operand {
  Operand(int64_t rows, int64_t cols, Order order, unsigned seed) {
    view.row_stride = order == Order::kColumns ? 1 : order == Order::kRows ? cols + 3 : 2 * cols;
    view.col_stride = order == Order::kRows ? 1 : order == Order::kColumns ? rows + 1 : 2;
    if (order == Order::kDenseRows) view = {nullptr, cols, 1};
    if (order == Order::kDenseColumns) view = {nullptr, 1, rows};
    const int64_t last = (rows - 1) * view.row_stride + (cols - 1) * view.col_stride;
    values = random_values<T>(rows * cols == 0 ? 0 : last + 1, seed);
    view.data = values.data();
  }

  std::vector<T> values;
  MatrixView<T> view;
};

template <class T>
void check_product(std::array<int64_t, 3> size, Order a_order, Order b_order, int variant) {
  const auto [m, n, k] = size;
  SCOPED_TRACE(testing::Message() << m << "x" << n << "x" << k << ", orders " << int(a_order)
                                  << int(b_order) << ", variant " << variant);
  const Operand<T> a(m, k, a_order, 1), b(k, n, b_order, 2);
  const std::vector<T> bias = random_values<T>(n, 3);
  Gemm<T> p{.m = m, .n = n, .k = k, .a = a.view, .b = b.view, .ldc = n + variant % 3};
  p.alpha = variant % 5 == 0 ? 1 : -0.5;
  p.accumulate = variant & 1;
  p.bias = variant & 2 ? bias.data() : nullptr;

  std::vector<T> before = random_values<T>(m * p.ldc, 4);
  std::vector<double> expected(before.begin(), before.end());
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      double sum = 0;
      for (int64_t l = 0; l < k; ++l) sum += double{*p.a.from(i, l).data} * *p.b.from(l, j).data;
      T& old = before[i * p.ldc + j];
      expected[i * p.ldc + j] = p.alpha * sum + (p.bias ? bias[j] : 0) + (p.accumulate ? old : 0);
      if (!p.accumulate) old = std::numeric_limits<T>::quiet_NaN();
    }
  }
  on_every_target([&] {
    std::vector<T> c = before;
    p.c = c.data();
    gemm(p);
    EXPECT_TRUE(all_near(c, expected, (k + 8) * std::numeric_limits<T>::epsilon()));
  });
}

template <class T>
class GemmTest : public testing::Test {};
using Types = testing::Types<float, double>;
TYPED_TEST_SUITE(GemmTest, Types);

TYPED_TEST(GemmTest, EveryRegisterTile) {
  int variant = 0;
  for (int64_t m = 1; m <= 9; ++m) {
    for (const int64_t n : {1, 3, 4, 8, 16, 23, 32, 41, 48, 64, 67}) {
      check_product<TypeParam>({m, n, 5}, Order::kRows, Order::kRows, variant++);
    }
  }
}

TYPED_TEST(GemmTest, EveryOrderOnOddShapes) {
  const std::array<int64_t, 3> sizes[] = {
      {0, 3, 2},    {3, 0, 2},    {4, 5, 0},      {1, 1, 77},     {150, 1, 301}, {1, 333, 130},
      {7, 530, 90}, {53, 71, 37}, {101, 35, 801}, {20, 19, 2500}, {25, 700, 200}};
  int variant = 0;
  for (const auto& size : sizes) {
    for (const Order a : {Order::kRows, Order::kColumns, Order::kNeither}) {
      for (const Order b : {Order::kRows, Order::kColumns, Order::kNeither}) {
        check_product<TypeParam>(size, a, b, variant++);
      }
    }
  }
}

TEST(OuterProductsTest, CoverEveryTileAndSplit) {
  constexpr int kStores = 0, kAccumulates = 5;  // the variants with neither a scale nor a bias
  for (const int variant : {kStores, kAccumulates}) {
    for (const int64_t n : {2, 16, 23, 40, 64, 72, 131}) {
      check_product<float>({8 + n % 11, n, 300}, Order::kDenseColumns, Order::kDenseRows, variant);
    }
    check_product<float>({24, 21, 20011}, Order::kDenseColumns, Order::kDenseRows, variant);
    check_product<float>({101, 97, 1300}, Order::kColumns, Order::kRows, variant);
  }
  check_product<float>({401, 770, 257}, Order::kDenseColumns, Order::kRows, kAccumulates);
}

TEST(RowProductTest, CoversEveryLayoutAndSplit) {
  const std::array<int64_t, 2> sizes[] = {{32, 1},    {33, 35},   {5, 47},     {70, 4},
                                          {301, 403}, {9001, 70}, {130, 17003}};
  int variant = 0;
  for (const auto& [n, k] : sizes) {
    for (const Order b : {Order::kRows, Order::kColumns, Order::kDenseRows}) {
      check_product<float>({1, n, k}, Order::kRows, b, variant++);
    }
  }
}

TEST(RowProductTest, TakesAFewRowsOfALargeMatrix) {
  int variant = 0;
  for (const int64_t m : {2, 7, 12}) {
    check_product<float>({m, 1040, 1001 + m}, Order::kRows, Order::kRows, variant++);
    check_product<float>({m, 128, 4099}, Order::kColumns, Order::kDenseRows, variant++);
  }
}

TEST(RowProductTest, ReadsAnyNumberOfPanels) {
  constexpr int64_t kDepth = 37;
  for (const int64_t n : {1, 7, 16, 24, 41, 65, 130, 333, 4500, 9001}) {
    const Operand<float> a(1, kDepth, Order::kRows, 1), b(kDepth, n, Order::kRows, 2);
    std::vector<double> expected(n);
    for (int64_t i = 0; i < kDepth * n; ++i) {
      expected[i % n] += double{a.values[i / n]} * *b.view.from(i / n, i % n).data;
    }
    on_every_target([&] {
      const int64_t width = packed_width<float>(n);
      std::vector<float> panels(kDepth * ((n + width - 1) / width * width)), c(n);
      pack_matrix(b.view, kDepth, n, panels.data());
      Gemm<float> p = {1, n, kDepth, a.view, b.view, c.data(), n};
      p.packed_b = {panels.data(), width, kDepth};
      gemm(p);
      EXPECT_TRUE(all_near(c, expected, 1e-5)) << n;
    });
  }
}

TEST(PackedProductTest, NeverReadsThePlainOperand) {
  for (int sizes = 0; sizes < 27; ++sizes) {
    constexpr std::array<int64_t, 3> kSizes = {1, 2, 40};
    const int64_t m = kSizes[sizes % 3], n = kSizes[sizes / 3 % 3], k = kSizes[sizes / 9];
    const std::vector<float> ones(m * k + k * n, 1), decoy(k * n, 2);
    on_every_target([&] {
      const int64_t width = packed_width<float>(n);
      std::vector<float> panels(k * round_up(n, width)), c(m * n);
      pack_matrix<float>({ones.data(), 1, k}, k, n, panels.data());
      Gemm<float> p = {m, n, k, {ones.data(), k, 1}, {decoy.data(), 1, k}, c.data(), n};
      p.packed_b = {panels.data(), width, k};
      gemm(p);
      EXPECT_EQ(c, std::vector<float>(m * n, k)) << m << "x" << n << "x" << k;
    });
  }
}

TYPED_TEST(GemmTest, TallOperandInManyPieces) {
  check_product<TypeParam>({20011, 41, 48}, Order::kDenseRows, Order::kColumns, 2);
  check_product<TypeParam>({2503, 83, 33}, Order::kDenseRows, Order::kRows, 1);
}

TYPED_TEST(GemmTest, WidePanelsAtEveryDepthOfTheUnrolling) {
  int variant = 0;
  for (const int64_t k : {1, 3, 4, 6, 9, 259}) {
    for (const int64_t n : {96, 112, 293, 296}) {
      for (const Order a : {Order::kRows, Order::kNeither}) {
        check_product<TypeParam>({31 + k % 4, n, k}, a, Order::kRows, variant++);
      }
    }
  }
}

TEST(TransposedOperandTest, IsPackedOnceForAllColumns) {
  check_product<float>({203, 500, 530}, Order::kColumns, Order::kRows, 2);
  check_product<float>({1601, 41, 70}, Order::kDenseColumns, Order::kColumns, 1);
}

// Few rows stay in the cache and many pass through it. Either way threads cut their shares
// unevenly.
TEST(PackedProductTest, ReportsEachFinishedResultOnce) {
  const std::array<int64_t, 3> sizes[] = {{19, 1009, 790}, {131, 410, 401}, {1303, 100, 810}};
  for (const auto& size : sizes) {
    const int64_t m = size[0], n = size[1], k = size[2];
    const Operand<float> a(m, k, Order::kRows, 1), b(k, n, Order::kDenseRows, 2);
    std::vector<double> expected(m * n);
    for (int64_t i = 0; i < m; ++i) {
      for (int64_t l = 0; l < k; ++l) {
        const double twice = 2.0 * *a.view.from(i, l).data;
        for (int64_t j = 0; j < n; ++j) expected[i * n + j] += twice * b.values[l * n + j];
      }
    }
    on_every_target([&] {
      const int64_t width = packed_width<float>(n);
      std::vector<float> panels(k * round_up(n, width)), c(m * n);
      pack_matrix(b.view, k, n, panels.data());
      const auto twice = [&](Interval rows, Interval cols) {
        for (int64_t i = rows.begin; i < rows.end; ++i) {
          for (int64_t j = cols.begin; j < cols.end; ++j) c[i * n + j] *= 2;
        }
      };
      const Epilogue::Body body = twice;
      Gemm<float> p{m, n, k, a.view, b.view, c.data(), n};
      p.packed_b = {panels.data(), width, k};
      p.epilogue = Epilogue(&body);
      gemm(p);
      EXPECT_TRUE(all_near(c, expected, (k + 8) * std::numeric_limits<float>::epsilon()));
    });
  }
}

TYPED_TEST(GemmTest, BatchGivesEachProduct) {
  using T = TypeParam;
  for (const int64_t n : {3, 31, 70}) {
    const int64_t count = n == 31 ? 401 : 7;
    const std::vector<T> a = random_values<T>(count * n * n, 1), b = random_values<T>(n * n, 2);
    std::vector<T> stacked(a.size());
    gemm<T>({count * n, n, n, {a.data(), n}, {b.data(), n}, stacked.data(), n});
    on_every_target([&] {
      std::vector<T> c(a.size());
      gemm_batched<T>(count, [&](int64_t i) {
        return Gemm<T>{n, n, n, {&a[i * n * n], n}, {b.data(), n}, &c[i * n * n], n};
      });
      EXPECT_TRUE(all_near(c, {stacked.begin(), stacked.end()}, 1e-5));
    });
  }
}

}  // namespace
}  // namespace sculler::cpu
