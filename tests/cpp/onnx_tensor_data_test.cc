#include <gtest/gtest.h>

#include <cmath>

#include "formats/onnx/model.h"

namespace sculler::formats::onnx {
namespace {

// tests/python/test_onnx_files.py holds the reading to ml_dtypes' values.
TEST(OnnxTensorData, WritesEveryCarriedValueAsItReadsIt) {
  std::string bytes;
  for (int i = 0; i < 3 * 256; ++i) bytes += static_cast<char>(i);
  for (int code = 0; code <= static_cast<int>(Element::kFloat6E3M2); ++code) {
    const auto element = static_cast<Element>(code);
    if (!is_carried(element)) continue;
    const Tensor values =
        to_tensor({"x", element, {3 * 256 * 8 / bit_width(element)}, Bytes::of(bytes)});
    const TensorData written = to_data("x", values, element);
    if (values.dtype() != DType::kFloat32) {
      EXPECT_EQ(written.raw.view, bytes) << to_string(element);
      continue;
    }
    const Tensor again = to_tensor(written);  // a type may have several NaNs
    for (int64_t i = 0; i < values.numel(); ++i) {
      const float a = values.data<float>()[i], b = again.data<float>()[i];
      EXPECT_TRUE(std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b))
          << to_string(element) << " " << a;
    }
  }
}

TEST(OnnxTensorData, RefusesValuesThatTheTypeLacks) {
  EXPECT_THROW(to_data("x", Tensor::from_scalar(8, DType::kInt8), Element::kInt4), Error);
  EXPECT_THROW(to_data("x", Tensor::from_scalar(-1, DType::kInt64), Element::kUInt32), Error);
  EXPECT_THROW(to_data("x", Tensor::from_scalar(0.3, DType::kFloat32), Element::kFloat8E5M2),
               Error);
  EXPECT_THROW(to_data("x", Tensor::from_scalar(1, DType::kInt32), Element::kInt4), Error);
}

TEST(OnnxTensorData, WritesAViewInItsOwnOrder) {
  const Tensor x = Tensor::from_data("\1\2\3\4\5\6", {2, 3}, DType::kUInt8);
  EXPECT_EQ(to_data("x", x.alias({3, 2}, {1, 3})).raw.view, "\1\4\2\5\3\6");
}

}  // namespace
}  // namespace sculler::formats::onnx
