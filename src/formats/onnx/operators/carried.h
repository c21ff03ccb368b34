// Arithmetic on the element types that another dtype carries, and conversion between any two types.
#pragma once

#include "formats/onnx/elements.h"

namespace sculler::formats::onnx::operands {

bool is_integer(Element element);
bool is_unsigned(Element element);

// The values of an integer type. Those of uint64 are given as its carrier holds them.
int64_t least_of(Element element);
int64_t most_of(Element element);

// Integers of any width as that type, without their higher bits. Others are only cast.
Tensor wrapped(const Tensor& x, Element element);

// A tensor whose order is that of the elements, which differs for uint64. It is its own inverse.
Tensor ordered(const Tensor& x, Element element);

// uint64 shifted right by one bit.
Tensor unsigned_half(const Tensor& x);

// How a value becomes a float of 8 bits.
struct Rounding {
  enum class Direction : uint8_t { kUp, kDown, kNearest };

  bool saturates = true;
  bool saturates_infinity = true;        // for the types without a negative zero
  Direction direction = Direction::kUp;  // for float8_e8m0
};

Tensor converted(const Tensor& x, Element from, Element to, const Rounding& rounding = {});

}  // namespace sculler::formats::onnx::operands
