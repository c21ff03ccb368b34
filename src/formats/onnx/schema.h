// The numbers of the fields of ONNX's messages, for those that model.h has members for.
#pragma once

#include <cstdint>

#include "formats/onnx/model.h"

namespace sculler::formats::onnx::schema {

inline constexpr uint64_t kMaxFileBytes = INT32_MAX;  // protobuf's

namespace model {
inline constexpr int kIrVersion = 1, kProducerName = 2, kProducerVersion = 3, kGraph = 7,
                     kOpset = 8, kFunction = 25;
}
namespace opset {
inline constexpr int kDomain = 1, kVersion = 2;
}
namespace function {
inline constexpr int kName = 1, kInput = 4, kOutput = 5, kAttributeName = 6, kNode = 7, kOpset = 9,
                     kDomain = 10, kDefault = 11, kOverload = 13;
}
namespace graph {
inline constexpr int kNode = 1, kName = 2, kInitializer = 5, kInput = 11, kOutput = 12,
                     kValueInfo = 13, kSparseInitializer = 15;
}
namespace node {
inline constexpr int kInput = 1, kOutput = 2, kName = 3, kType = 4, kAttribute = 5, kDomain = 7,
                     kOverload = 8;
}
namespace attribute {
inline constexpr int kName = 1, kType = 20, kReference = 21;
// The field that holds the values, by Attribute::Type.
inline constexpr int kValues[] = {0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 22, 23, 14, 15};
}  // namespace attribute
namespace tensor {
inline constexpr int kShape = 1, kElement = 2, kSegment = 3, kFloats = 4, kInt32s = 5, kStrings = 6,
                     kInt64s = 7, kName = 8, kRaw = 9, kDoubles = 10, kUInt64s = 11, kExternal = 13,
                     kLocation = 14;
inline constexpr int kIsExternal = 1;  // a value of kLocation
}  // namespace tensor
namespace entry {
inline constexpr int kKey = 1, kValue = 2;
}
namespace sparse {
inline constexpr int kValues = 1, kIndices = 2, kShape = 3;
}
namespace value_info {
inline constexpr int kName = 1, kType = 2;
}
namespace type {
inline constexpr int kTensor = 1, kSequence = 4, kMap = 5, kOpaque = 7, kSparseTensor = 8,
                     kOptional = 9;
inline constexpr int kElement = 1, kShape = 2;  // in kTensor
inline constexpr int kContent = 1;              // in kSequence and kOptional
inline constexpr int kSize = 1;                 // in kShape
}  // namespace type
namespace size {
inline constexpr int kValue = 1, kName = 2;
}

// 0 for a type of a later version.
inline int values_field(Attribute::Type type) {
  return type <= Attribute::Type::kTypes ? attribute::kValues[static_cast<int>(type)] : 0;
}

}  // namespace sculler::formats::onnx::schema
