#include "backends/cpu/conv/convolution.h"

#include <algorithm>
#include <limits>

#include "kernel_test.h"

namespace sculler::cpu {
namespace {

using enum ConvAlgorithm;

ConvAxis axis(int64_t in, int64_t kernel, int64_t stride = 1, int64_t before = 0, int64_t after = 0,
              int64_t dilation = 1) {
  const int64_t out = (in + before + after - (kernel - 1) * dilation - 1) / stride + 1;
  return {in, out, kernel, stride, dilation, before};
}

ConvAxis same(int64_t in, int64_t kernel) { return axis(in, kernel, 1, kernel / 2, kernel / 2); }

ConvShape conv2d(int64_t batch, int64_t in, int64_t out, ConvAxis rows, ConvAxis cols,
                 int64_t groups = 1, bool planar = false) {
  return {batch, in, out, groups, {rows, {}, cols}, planar};
}

// The input pixel that an output pixel reads at a tap, or -1 for padding.
int64_t source_pixel(const ConvShape& s, int64_t pixel, int64_t tap) {
  int64_t source = 0, stride = 1;
  for (int i = 2; i >= 0; --i) {
    const ConvAxis& a = s.axes[i];
    const int64_t position = pixel % a.out * a.stride + tap % a.kernel * a.dilation - a.pad;
    if (position < 0 || position >= a.in) return -1;
    source += position * stride;
    stride *= a.in;
    pixel /= a.out;
    tap /= a.kernel;
  }
  return source;
}

// Random operands, and all three results straight from the definition.
template <class T>
struct Reference {
  explicit Reference(const ConvShape& s)
      : x(random_values<T>(s.batch * s.in_pixels() * s.in_channels, 1)),
        w(random_values<T>(s.weight_count(), 2)),
        bias(random_values<T>(s.out_channels, 3)),
        dy(random_values<T>(s.batch * s.out_pixels() * s.out_channels, 4)),
        y(dy.size()),
        dx(x.size()),
        dw(w.size()) {
    for (size_t i = 0; i < y.size(); ++i) y[i] = bias[i % s.out_channels];
    for (int64_t pixel = 0; pixel < s.batch * s.out_pixels(); ++pixel) {
      for (int64_t tap = 0; tap < s.taps(); ++tap) {
        const int64_t source = source_pixel(s, pixel % s.out_pixels(), tap);
        if (source >= 0) add_tap(s, pixel, tap, source);
      }
    }
  }

  void add_tap(const ConvShape& s, int64_t pixel, int64_t tap, int64_t source) {
    const int64_t image = pixel / s.out_pixels(), in = s.group_in();
    for (int64_t k = 0; k < s.out_channels; ++k) {
      const int64_t first_channel = k / s.group_out() * in, at_y = pixel * s.out_channels + k;
      for (int64_t c = first_channel; c < first_channel + in; ++c) {
        const int64_t at_dx = (image * s.in_pixels() + source) * s.in_channels + c;
        const int64_t at_x =
            s.planar_input ? (image * s.in_channels + c) * s.in_pixels() + source : at_dx;
        const int64_t at_w = (k * in + c - first_channel) * s.taps() + tap;
        y[at_y] += double{x[at_x]} * w[at_w];
        dx[at_dx] += double{dy[at_y]} * w[at_w];
        dw[at_w] += double{dy[at_y]} * x[at_x];
      }
    }
  }

  std::vector<T> x, w, bias, dy;
  std::vector<double> y, dx, dw;
};

template <class T>
void check(ConvAlgorithm algorithm, const std::vector<ConvShape>& shapes) {
  // Relative to the largest result.
  const bool transforms = algorithm == kWinograd || algorithm == kFoldedWinograd;
  const double tolerance = (transforms ? 64 : 32) * std::numeric_limits<T>::epsilon();
  const auto matches = [&](const std::vector<double>& expected, auto pass) {
    std::vector<T> actual(expected.size(), std::numeric_limits<T>::quiet_NaN());
    pass(actual.data());
    const auto [least, most] = std::ranges::minmax(expected);
    return all_near(actual, expected, tolerance * std::max(-least, most));
  };
  for (size_t i = 0; i < shapes.size(); ++i) {
    SCOPED_TRACE("shape " + std::to_string(i));
    const ConvShape& s = shapes[i];
    const Reference<T> r(s);
    const T *x = r.x.data(), *w = r.w.data(), *bias = r.bias.data(), *dy = r.dy.data();
    on_every_target([&] {
      ASSERT_TRUE(supports<T>(algorithm, s));
      EXPECT_TRUE(matches(r.y, [&](T* y) { conv_forward<T>(algorithm, s, x, {w, bias}, y); }));
      EXPECT_TRUE(matches(r.dx, [&](T* dx) { conv_backward_data(algorithm, s, dy, w, dx); }));
      EXPECT_TRUE(matches(r.dw, [&](T* dw) { conv_backward_weights(algorithm, s, x, dy, dw); }));
    });
  }
}

template <class T>
class ConvolutionTest : public testing::Test {};
using Types = testing::Types<float, double>;
TYPED_TEST_SUITE(ConvolutionTest, Types);

TYPED_TEST(ConvolutionTest, ImplicitGemm) {
  check<TypeParam>(
      kImplicitGemm,
      {
          conv2d(1, 1, 1, axis(1, 1), axis(1, 1)),
          conv2d(9, 1, 6, same(28, 3), same(28, 3)),
          conv2d(23, 6, 16, axis(14, 5), axis(14, 5)),
          conv2d(2, 3, 20, axis(75, 7, 2, 3, 3), axis(70, 7, 2, 3, 3), 1, true),
          conv2d(3, 3, 70, axis(33, 8, 8), axis(35, 8, 8), 1, true),
          conv2d(3, 96, 131, axis(9, 3, 2, 1, 1), axis(8, 3, 2, 1, 1)),
          conv2d(2, 32, 33, axis(45, 1, 2), axis(61, 1, 2)),
          conv2d(2, 128, 33, axis(10, 3, 2), axis(8, 3, 2)),  // copied, though unpadded
          conv2d(2, 6, 9, axis(11, 3, 2, 0, 3, 2), axis(13, 2, 3, 4, 1, 3), 3),
          conv2d(2, 40, 140, same(7, 3), same(6, 3), 2),
          conv2d(2, 5, 10, axis(3, 2, 1, 5, 6), axis(2, 3, 1, 4, 4), 5, true),
          conv2d(2, 19, 21, axis(10, 2, 2), axis(50, 2, 2)),
          conv2d(3, 1, 21, axis(10, 2, 2), axis(62, 2, 2)),
          conv2d(1, 2, 7, axis(3, 1), axis(50, 2, 2)),
          conv2d(1, 600, 40, axis(5, 1, 2), axis(6, 1, 2)),
          conv2d(1, 150, 20, axis(5, 2), axis(6, 2)),
          conv2d(1, 8, 64, same(66, 3), same(63, 3)),
          conv2d(1, 1, 24, axis(9, 3, 3), axis(124, 4, 4)),
          {3, 7, 18, 1, {axis(2500, 4, 2, 1, 2)}},
          {2, 4, 6, 2, {axis(9, 2, 2, 1), axis(15, 3, 1, 2, 1, 2), same(17, 3)}},
      });
}

TYPED_TEST(ConvolutionTest, ImplicitGemmWithOneVectorOfOutputs) {
  check<TypeParam>(kImplicitGemm, {
                                      conv2d(2, 3, 5, same(40, 3), same(53, 3), 1, true),
                                      conv2d(3, 7, 16, axis(9, 2, 2, 1), same(23, 5)),
                                      conv2d(2, 8, 12, axis(6, 3, 1, 0, 0, 2), axis(17, 3), 4),
                                      conv2d(1, 5, 1, axis(3, 1), axis(12, 5)),
                                      conv2d(1, 2, 3, axis(3, 1), axis(11, 3)),
                                      {2, 4, 6, 2, {axis(5, 2), same(4, 3), same(12, 5)}},
                                  });
}

TEST(ThinConvolutionTest, MatchesTheDefinitionWithAnyFewChannels) {
  std::vector<ConvShape> shapes;
  for (int64_t in = 2; in <= 11; ++in) {
    const int64_t out = in - 1, width = 8 + 3 * in;
    shapes.push_back(conv2d(1 + in % 3, in, out, same(4, 3), same(width, 3)));
    shapes.push_back(conv2d(1, in, out, axis(5, 2, 2), axis(width + 4, 5, 1 + in % 2)));
  }
  check<float>(kImplicitGemm, shapes);
}

TYPED_TEST(ConvolutionTest, Pointwise) {
  check<TypeParam>(kPointwise, {
                                   conv2d(3, 37, 70, axis(9, 1), axis(11, 1)),
                                   conv2d(3, 37, 20, axis(40, 1, 2), axis(31, 1, 3)),
                                   conv2d(2, 5, 3, axis(2, 1, 2), axis(4, 1)),
                                   {2, 4, 6, 1, {axis(5, 1, 2), axis(6, 1, 4), axis(3, 1, 2)}},
                               });
}

TYPED_TEST(ConvolutionTest, Depthwise) {
  check<TypeParam>(kDepthwise,
                   {
                       conv2d(2, 3, 3, axis(5, 2), axis(4, 3), 3),
                       conv2d(3, 37, 37, same(41, 3), same(30, 3), 37),
                       conv2d(5, 64, 64, axis(15, 5, 2, 2, 1), axis(14, 5, 1, 3, 4, 2), 64),
                       {2, 19, 19, 19, {same(5, 3), axis(6, 2, 2), same(7, 3)}},
                   });
}

TEST(DepthwiseTilesTest, MatchTheDefinitionAtEveryWidthAndPadding) {
  std::vector<ConvShape> shapes;
  for (const int64_t taps : {3, 5, 7}) {
    for (int64_t width = 3; width < 20; ++width) {
      const int64_t channels = 16 + width % 5, half = taps / 2;
      const ConvAxis rows = axis(4, 3, 1 + width % 2, width % 7, 4, 1 + width % 3);
      for (const ConvAxis& cols : {same(width, taps), axis(2 * width + 1, taps, 2, half, half),
                                   axis(2 * width, taps, 2, half - 1, half), axis(width + 6, taps),
                                   axis(width, taps, 1, half + 1, half)}) {
        shapes.push_back(conv2d(2, channels, channels, rows, cols, channels));
      }
    }
  }
  // Lines that no output reads, and enough work for several parts to a thread.
  shapes.push_back(conv2d(2, 21, 21, axis(12, 2, 3, 1, 0), axis(18, 5, 2), 21));
  shapes.push_back(conv2d(12, 40, 40, axis(64, 5, 2, 2, 2), axis(70, 5, 2, 2, 2), 40));
  check<float>(kDepthwise, shapes);
}

TEST(WinogradTest, MatchesTheDefinition) {
  check<float>(kWinograd, {
                              conv2d(1, 16, 16, same(1, 3), same(1, 3)),
                              conv2d(3, 32, 80, same(27, 3), same(22, 3)),
                              conv2d(2, 112, 144, same(7, 3), same(9, 3)),
                              conv2d(2, 16, 48, axis(13, 3), axis(30, 3, 1, 4, 3)),
                              conv2d(40, 16, 176, same(5, 3), same(5, 3)),
                          });
}

TEST(WinogradTest, LeavesOutOnlyThePointsThatShortTilesDoNotNeed) {
  std::vector<ConvShape> shapes;
  for (int64_t height = 1; height <= 15; ++height) {
    shapes.push_back(conv2d(3, 16, 16, same(height, 3), same(17 - height, 3)));
    shapes.push_back(conv2d(1, 16, 48, same(height, 3), axis(height + 2, 3)));
  }
  // Several pieces to a thread, each of several blocks.
  shapes.push_back(conv2d(25, 16, 16, same(22, 3), same(21, 3)));
  check<float>(kWinograd, shapes);
}

TEST(FoldedWinogradTest, MatchesTheDefinition) {
  check<float>(kFoldedWinograd,
               {
                   conv2d(2, 3, 32, axis(75, 7, 2, 3, 3), axis(70, 7, 2, 3, 3), 1, true),
                   conv2d(1, 3, 16, same(45, 7), same(230, 7), 1, true),
                   conv2d(7, 5, 16, same(30, 5), axis(29, 4, 1, 6, 0)),
                   conv2d(2, 2, 48, axis(60, 11, 4, 2, 2), axis(9, 3)),
                   conv2d(1, 1, 16, axis(4, 4), axis(1, 5, 2, 4, 0)),
               });
}

TEST(ChooseAlgorithmTest, TakesWinogradOnlyWhereItsTransformsAreRepaid) {
  EXPECT_EQ(choose_algorithm<float>(conv2d(16, 64, 64, same(56, 3), same(56, 3))), kWinograd);
  EXPECT_EQ(choose_algorithm<float>(conv2d(1, 512, 512, same(2, 3), same(2, 3))), kImplicitGemm);
  const ConvAxis stem = axis(224, 7, 2, 3, 3), patches = axis(224, 16, 16);
  EXPECT_EQ(choose_algorithm<float>(conv2d(1, 3, 64, stem, stem, 1, true)), kFoldedWinograd);
  EXPECT_EQ(choose_algorithm<float>(conv2d(1, 3, 64, patches, patches, 1, true)), kImplicitGemm);
  EXPECT_EQ(choose_algorithm<float>(conv2d(64, 6, 16, axis(14, 5), axis(14, 5))), kImplicitGemm);
  EXPECT_EQ(choose_algorithm<double>(conv2d(16, 64, 64, same(56, 3), same(56, 3))), kImplicitGemm);
}

}  // namespace
}  // namespace sculler::cpu
