// Elements of up to 64 bits in a stream of bytes, the lowest bits first, as `raw_data` has them.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace sculler::formats::onnx {

// `width` is below 8, or a multiple of it.
inline uint64_t unpack(std::string_view bytes, uint64_t index, int width) {
  const uint64_t first_bit = index * width;
  uint64_t bits = 0;
  std::memcpy(&bits, bytes.data() + first_bit / 8, (first_bit % 8 + width + 7) / 8);
  return (bits >> first_bit % 8) & (UINT64_MAX >> (64 - width));
}

class Packer {
 public:
  explicit Packer(int width) : width_(width) {}

  // Its higher bits are dropped.
  void add(uint64_t code) {
    code = (code & (UINT64_MAX >> (64 - width_))) << used_bits_;
    const int end = used_bits_ + width_;
    if (used_bits_ > 0) {
      code |= static_cast<uint8_t>(bytes_.back());
      bytes_.pop_back();
    }
    bytes_.append(reinterpret_cast<const char*>(&code), (end + 7) / 8);
    used_bits_ = end % 8;
  }

  std::string finish() { return std::move(bytes_); }

 private:
  int width_;
  int used_bits_ = 0;  // of the last byte
  std::string bytes_;
};

}  // namespace sculler::formats::onnx
