// The numbers of ProgramDesc's fields and enums, and the one message that weights files share.
#pragma once

#include <array>

#include "formats/paddle/program.h"
#include "formats/protobuf.h"

namespace sculler::formats::paddle::desc {

// A struct per message, a constant per field.
struct ProgramField {
  static constexpr int kBlocks = 1, kVersion = 4, kOperatorVersions = 5;
};
struct VersionField {
  static constexpr int kNumber = 1;
};
struct VersionMapField {
  static constexpr int kPairs = 1;
};
struct PairField {
  static constexpr int kOperator = 1, kVersion = 2;
};
struct BlockField {
  static constexpr int kIndex = 1, kParent = 2, kVariables = 3, kOperations = 4;
};
struct VariableField {
  static constexpr int kName = 1, kType = 2, kPersistable = 3, kCheckFeed = 4, kParameter = 5,
                       kStopGradient = 6;
};
struct TypeField {
  static constexpr int kKind = 1, kTensor = 3, kTensorArray = 4;
};
struct DenseField {
  static constexpr int kTensor = 1, kLodLevel = 2;
};
struct TensorField {
  static constexpr int kElementType = 1, kSizes = 2;
};
struct OperationField {
  static constexpr int kInputs = 1, kOutputs = 2, kType = 3, kAttributes = 4;
};
struct SlotField {
  static constexpr int kName = 1, kVariables = 2;
};
struct AttributeField {
  static constexpr int kName = 1, kType = 2;  // the value's is in its Encoding
};
struct ScalarField {
  static constexpr int kType = 1, kBool = 2, kInteger = 3, kReal = 4, kComplex = 5;
};
struct ComplexField {
  static constexpr int kReal = 1, kImaginary = 2;
};

struct VariableKind {
  static constexpr int kTensor = 7, kFeed = 9, kFetch = 10, kStepScopes = 11, kTensorArray = 13;
};

// How one type of attribute is stored.
struct Encoding {
  enum class Holds : uint8_t { kValues, kBlocks, kVariables };

  int field;
  bool is_list;
  Attribute::Type type;
  Holds holds = Holds::kValues;
};

// By the type's code.
inline constexpr std::array<Encoding, 18> kEncodings = {{
    {3, false, Attribute::Type::kInt32},
    {4, false, Attribute::Type::kFloat32},
    {5, false, Attribute::Type::kString},
    {6, true, Attribute::Type::kInt32},
    {7, true, Attribute::Type::kFloat32},
    {8, true, Attribute::Type::kString},
    {10, false, Attribute::Type::kBool},
    {11, true, Attribute::Type::kBool},
    {12, false, Attribute::Type::kInt32, Encoding::Holds::kBlocks},
    {13, false, Attribute::Type::kInt64},
    {14, true, Attribute::Type::kInt32, Encoding::Holds::kBlocks},
    {15, true, Attribute::Type::kInt64},
    {16, true, Attribute::Type::kFloat64},
    {17, false, Attribute::Type::kString, Encoding::Holds::kVariables},
    {18, true, Attribute::Type::kString, Encoding::Holds::kVariables},
    {19, false, Attribute::Type::kFloat64},
    {20, false, Attribute::Type::kScalar},
    {21, true, Attribute::Type::kScalar},
}};

struct TensorDescription {
  int64_t element_type = -1;
  Ints shape;  // -1 for an unknown size
};

TensorDescription read_tensor_description(protobuf::Reader message);
protobuf::Writer write_tensor_description(DType dtype, const Ints& shape);

}  // namespace sculler::formats::paddle::desc
