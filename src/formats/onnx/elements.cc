#include "formats/onnx/elements.h"

#include <iterator>

namespace sculler::formats::onnx {
namespace {

struct Traits {
  std::string_view name;
  int bits = 0;
  std::optional<DType> carrier;
  bool is_carried = false;
};

// By code.
constexpr Traits kTraits[] = {
    {"undefined"},
    {"float32", 32, DType::kFloat32},
    {"uint8", 8, DType::kUInt8},
    {"int8", 8, DType::kInt8},
    {"uint16", 16, DType::kInt32, true},
    {"int16", 16, DType::kInt16},
    {"int32", 32, DType::kInt32},
    {"int64", 64, DType::kInt64},
    {"string"},
    {"bool", 8, DType::kBool},
    {"float16", 16, DType::kFloat16},
    {"float64", 64, DType::kFloat64},
    {"uint32", 32, DType::kInt64, true},
    {"uint64", 64, DType::kInt64, true},
    {"complex64", 64, DType::kComplex64},
    {"complex128", 128, DType::kComplex128},
    {"bfloat16", 16, DType::kBFloat16},
    {"float8_e4m3fn", 8, DType::kFloat32, true},
    {"float8_e4m3fnuz", 8, DType::kFloat32, true},
    {"float8_e5m2", 8, DType::kFloat32, true},
    {"float8_e5m2fnuz", 8, DType::kFloat32, true},
    {"uint4", 4, DType::kUInt8, true},
    {"int4", 4, DType::kInt8, true},
    {"float4_e2m1fn", 4, DType::kFloat32, true},
    {"float8_e8m0fnu", 8, DType::kFloat32, true},
    {"uint2", 2, DType::kUInt8, true},
    {"int2", 2, DType::kInt8, true},
    {"float6_e2m3fn", 6, DType::kFloat32, true},
    {"float6_e3m2fn", 6, DType::kFloat32, true},
};
static_assert(std::size(kTraits) == static_cast<size_t>(Element::kFloat6E3M2) + 1);

Traits traits_of(Element element) {
  const auto code = static_cast<size_t>(element);
  return code < std::size(kTraits) ? kTraits[code] : Traits();
}

}  // namespace

Element element_of(DType dtype) {
  for (size_t code = 0; code < std::size(kTraits); ++code) {
    if (kTraits[code].carrier == dtype && !kTraits[code].is_carried) {
      return static_cast<Element>(code);
    }
  }
  fail(ErrorKind::kDType, "ONNX has no element type for {}", dtype);
}

std::optional<DType> carrier_of(Element element) { return traits_of(element).carrier; }

bool is_carried(Element element) { return traits_of(element).is_carried; }

int bit_width(Element element) { return traits_of(element).bits; }

std::string to_string(Element element) {
  const std::string_view name = traits_of(element).name;
  return name.empty() ? format("type {}", static_cast<int>(element)) : std::string(name);
}

}  // namespace sculler::formats::onnx
