// DequantizePacked: GGUF's blocks of quantized weights. They are constants, and are decoded once.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/element.h"
#include "formats/onnx/operators/operands.h"

namespace sculler::formats::onnx {
namespace {

using namespace operands;

// Offsets count bytes from the start of the block.
class Block {
 public:
  explicit Block(const uint8_t* bytes) : bytes_(bytes) {}

  int byte(int offset) const { return bytes_[offset]; }
  int signed_byte(int offset) const { return static_cast<int8_t>(bytes_[offset]); }
  template <class T>
  float real(int offset) const {
    T value;
    std::memcpy(&value, bytes_ + offset, sizeof(T));
    return static_cast<float>(value);
  }
  float half(int offset) const { return real<Float16>(offset); }

  // Field `i` of an array in which each run of `lanes` bytes holds consecutive fields in its lowest
  // bits, then more in the next bits, and so on.
  int field(int offset, int bits, int lanes, int i) const {
    const int per_run = lanes * 8 / bits;
    const int shift = i % per_run / lanes * bits;
    return (byte(offset + i / per_run * lanes + i % lanes) >> shift) & ((1 << bits) - 1);
  }

 private:
  const uint8_t* bytes_;
};

float nonlinear(int code) {
  constexpr int8_t kLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                1,    13,   25,  38,  53,  69,  89,  113};
  return kLevels[code];
}

// Twice the value of a float4, whose scale is halved so that the largest stays finite.
float doubled_float4(int code) {
  constexpr int kSizes[] = {0, 1, 2, 3, 4, 6, 8, 12};
  return static_cast<float>(code < 8 ? kSizes[code] : -kSizes[code - 8]);
}

int five_bits(Block b, int offset, int i) {
  return b.field(offset + 4, 4, 16, i) + 16 * b.field(offset, 1, 1, i);
}

float q2_k(Block b, int i) {
  return b.half(80) * b.field(0, 4, 16, i / 16) * b.field(16, 2, 32, i) -
         b.half(82) * b.field(0, 4, 16, 16 + i / 16);
}

float q3_k(Block b, int i) {
  const int scale = b.field(96, 4, 8, i / 16) + 16 * b.field(104, 2, 4, i / 16) - 32;
  return b.half(108) * scale * (b.field(32, 2, 32, i) + 4 * b.field(0, 1, 32, i) - 4);
}

// Q4_K and Q5_K keep eight scales and eight minima of 6 bits in 12 bytes.
float with_six_bit_scales(Block b, int i, int code) {
  const int part = i / 32;
  const auto six_bits = [&](int row) {
    const int shared = b.byte(4 + 4 * row + part % 4);
    return part < 4 ? shared % 64 : b.field(12, 4, 4, 4 * row + part % 4) + shared / 64 * 16;
  };
  return b.half(0) * six_bits(0) * code - b.half(2) * six_bits(1);
}

float q6_k(Block b, int i) {
  return b.half(208) * b.signed_byte(192 + i / 16) *
         (b.field(0, 4, 64, i) + 16 * b.field(128, 2, 32, i) - 32);
}

float iq4_xs(Block b, int i) {
  const int scale = b.field(4, 4, 1, i / 32) + 16 * b.field(2, 2, 1, i / 32) - 32;
  return b.half(0) * scale * nonlinear(b.field(8, 4, 16, i));
}

// A byte is a fraction in base 3. Runs of 32, 16 and 4 bytes hold 160, 80 and 16 digits.
float tq1_0(Block b, int i) {
  const int first = i < 160 ? 0 : (i < 240 ? 160 : 240);
  const int lanes = i < 160 ? 32 : (i < 240 ? 16 : 4);
  int fraction = b.byte(first / 5 + (i - first) % lanes);
  for (int place = (i - first) / lanes; place > 0; --place) fraction = fraction * 3 % 256;
  const int digit = fraction * 3 / 256;
  return b.half(52) * (digit - 1);
}

float nvfp4(Block b, int i) {
  const int code = b.byte(i / 16), exponent = code / 8 % 16;
  const int significand = code == 127 ? 0 : code % 8 + (exponent > 0 ? 8 : 0);
  return std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - 11) *
         doubled_float4(b.field(4, 4, 8, i));
}

struct BlockFormat {
  std::string_view name;
  int elements;
  int bytes;
  float (*element)(Block, int);  // null where it takes a codebook
};

constexpr BlockFormat kFormats[] = {
    {"gguf:q4_0", 32, 18, [](Block b, int i) { return b.half(0) * (b.field(2, 4, 16, i) - 8); }},
    {"gguf:q4_1", 32, 20,
     [](Block b, int i) { return b.half(0) * b.field(4, 4, 16, i) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](Block b, int i) { return b.half(0) * (five_bits(b, 2, i) - 16); }},
    {"gguf:q5_1", 32, 24,
     [](Block b, int i) { return b.half(0) * five_bits(b, 4, i) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](Block b, int i) { return b.half(0) * b.signed_byte(2 + i); }},
    {"gguf:q8_1", 32, 36, [](Block b, int i) { return b.half(0) * b.signed_byte(4 + i); }},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144,
     [](Block b, int i) { return with_six_bit_scales(b, i, b.field(16, 4, 32, i)); }},
    {"gguf:q5_k", 256, 176,
     [](Block b, int i) {
       return with_six_bit_scales(b, i, b.field(48, 4, 32, i) + 16 * b.field(16, 1, 32, i));
     }},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_k", 256, 292, [](Block b, int i) { return b.real<float>(0) * b.signed_byte(4 + i); }},
    {"gguf:iq4_nl", 32, 18,
     [](Block b, int i) { return b.half(0) * nonlinear(b.field(2, 4, 16, i)); }},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq1_0", 256, 54, tq1_0},
    {"gguf:tq2_0", 256, 66, [](Block b, int i) { return b.half(64) * (b.field(0, 2, 32, i) - 1); }},
    {"gguf:mxfp4", 32, 17,
     [](Block b, int i) {
       return std::ldexp(1.0F, b.byte(0) - 128) * doubled_float4(b.field(1, 4, 16, i));
     }},
    {"gguf:nvfp4", 64, 36, nvfp4},
    {"gguf:q1_0", 128, 18,
     [](Block b, int i) { return b.half(0) * (2 * b.field(2, 1, 1, i) - 1); }},
    {"gguf:q2_0", 64, 18, [](Block b, int i) { return b.half(0) * (b.field(2, 2, 1, i) - 1); }},
    {"gguf:iq1_s", 256, 50, nullptr},
    {"gguf:iq1_m", 256, 56, nullptr},
    {"gguf:iq2_xxs", 256, 66, nullptr},
    {"gguf:iq2_xs", 256, 74, nullptr},
    {"gguf:iq2_s", 256, 82, nullptr},
    {"gguf:iq3_xxs", 256, 98, nullptr},
    {"gguf:iq3_s", 256, 110, nullptr},
};

const BlockFormat& format_named(const std::string& name) {
  const auto* found = std::ranges::find(kFormats, name, &BlockFormat::name);
  require(found != std::end(kFormats), "the format '{}' is unknown", name);
  if (found->element == nullptr)
    fail(ErrorKind::kNotImplemented, "the format '{}' is not supported", name);
  return *found;
}

Tensor decoded(Of call, In x) {
  const BlockFormat& layout = format_named(call.text("format"));
  const Element to = call.element_named("output_dtype", Element::kFloat32);
  if (is_carried(to) || !carrier_of(to) || !kFloating.contains(*carrier_of(to)))
    fail(ErrorKind::kDType, "output_dtype must be a float type, not {}", to);
  const Ints sizes = call.integers("shape");
  require(!sizes.empty() && std::ranges::min(sizes) >= 0 && sizes.back() % layout.elements == 0,
          "the shape {} must have no negative size, and end in a multiple of {}", sizes,
          layout.elements);
  const Dims shape = to_dims(sizes);
  const int64_t blocks = numel(shape).value() / layout.elements;
  require_dtype("x", x, DType::kUInt8);
  require_shape("x", x, {Dim(blocks) * layout.bytes});
  const Tensor bytes = on_host(call, 0), values = Tensor::empty(shape, DType::kFloat32);
  auto* out = values.data<float>();
  for (int64_t n = 0; n < blocks; ++n) {
    const Block block(bytes.data<uint8_t>() + n * layout.bytes);
    for (int i = 0; i < layout.elements; ++i) *out++ = layout.element(block, i);
  }
  return as_dtype(literal(values), *carrier_of(to));
}

void register_packed_blocks(OperatorTable& table) {
  add_function(table, "DequantizePacked", decoded);
}

const OperatorFamily family(register_packed_blocks);

}  // namespace
}  // namespace sculler::formats::onnx
