// ONNX's element types, and the dtypes that carry them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "sculler/tensor.h"

namespace sculler::formats::onnx {

// The codes are the file's. A later version's code is kept as it is.
enum class Element : uint8_t {
  kUndefined,
  kFloat32,
  kUInt8,
  kInt8,
  kUInt16,
  kInt16,
  kInt32,
  kInt64,
  kString,
  kBool,
  kFloat16,
  kFloat64,
  kUInt32,
  kUInt64,
  kComplex64,
  kComplex128,
  kBFloat16,
  kFloat8E4M3Fn,
  kFloat8E4M3Fnuz,
  kFloat8E5M2,
  kFloat8E5M2Fnuz,
  kUInt4,
  kInt4,
  kFloat4E2M1,
  kFloat8E8M0,
  kUInt2,
  kInt2,
  kFloat6E2M3,
  kFloat6E3M2,
};

Element element_of(DType dtype);

// The dtype whose tensors hold it. Where Sculler has no such dtype, a wider one holds the exact
// values: int32 for uint16, int64 for uint32, int8 or uint8 for narrower integers, and float32 for
// floats of 8 bits or fewer. int64 holds the bits of uint64. Nothing for strings and unknown codes.
std::optional<DType> carrier_of(Element element);
// Whether that dtype is another type.
bool is_carried(Element element);

// In a file; 0 for strings and unknown codes.
int bit_width(Element element);

// NumPy's or ml_dtypes' name, such as "float32" and "float8_e4m3fn".
std::string to_string(Element element);

}  // namespace sculler::formats::onnx
