#include "api/data_type.h"

#include <array>

#include "sculler/error.h"

namespace sculler::api {
namespace {

// In the order of paddle_infer::DataType.
constexpr std::array kDTypes = {DType::kFloat32, DType::kInt64,   DType::kInt32,
                                DType::kUInt8,   DType::kInt8,    DType::kFloat16,
                                DType::kBool,    DType::kFloat64, DType::kBFloat16};

}  // namespace

DType dtype_of(paddle_infer::DataType type) {
  const auto index = static_cast<size_t>(type);
  if (index >= kDTypes.size()) fail(ErrorKind::kDType, "{} is no DataType", index);
  return kDTypes[index];
}

paddle_infer::DataType data_type_of(DType dtype) {
  for (size_t index = 0; index < kDTypes.size(); ++index) {
    if (kDTypes[index] == dtype) return static_cast<paddle_infer::DataType>(index);
  }
  fail(ErrorKind::kDType, "Paddle's API has no DataType for {}; use sculler::Predictor", dtype);
}

}  // namespace sculler::api

int paddle_infer::GetNumBytesOfDataType(DataType dtype) {
  return static_cast<int>(item_size(sculler::api::dtype_of(dtype)));
}
