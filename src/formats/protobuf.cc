#include "formats/protobuf.h"

#include <bit>
#include <cstring>

#include "sculler/error.h"

namespace sculler::formats::protobuf {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers are copied as they lie");

constexpr int kVarint = 0;
constexpr int kFixed64 = 1;
constexpr int kDelimited = 2;
constexpr int kFixed32 = 5;

uint64_t take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    if (rest.empty()) fail(ErrorKind::kFormat, "it is truncated or damaged: a number is cut short");
    const auto byte = static_cast<uint8_t>(rest.front());
    rest.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  fail(ErrorKind::kFormat, "it is damaged: a number is longer than ten bytes");
}

std::string_view take_bytes(std::string_view& rest, uint64_t count) {
  if (count > rest.size()) {
    fail(ErrorKind::kFormat, "it is truncated or damaged: a field needs {} bytes where {} are left",
         std::to_string(count), rest.size());
  }
  const std::string_view taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

template <class Float>
void each_fixed(std::string_view rest, FunctionRef<void(double)> take) {
  while (!rest.empty()) {
    Float value = 0;
    const std::string_view bytes = take_bytes(rest, sizeof value);
    std::memcpy(&value, bytes.data(), bytes.size());
    take(value);
  }
}

}  // namespace

bool Reader::next() {
  if (rest_.empty()) return false;
  encoded_ = rest_;
  const uint64_t tag = take_varint(rest_);
  field_ = static_cast<int64_t>(tag >> 3);
  wire_type_ = static_cast<int>(tag & 7);
  if (field_ == 0) fail(ErrorKind::kFormat, "it is damaged: a field has the number 0");
  switch (wire_type_) {
    case kVarint:
      varint_ = take_varint(rest_);
      break;
    case kFixed64:
    case kFixed32:
      payload_ = take_bytes(rest_, wire_type_ == kFixed64 ? 8 : 4);
      break;
    case kDelimited:
      payload_ = take_bytes(rest_, take_varint(rest_));
      break;
    default:
      fail(ErrorKind::kFormat, "it is damaged: field {} has the unknown wire type {}", field_,
           wire_type_);
  }
  encoded_.remove_suffix(rest_.size());
  return true;
}

void Reader::expect(int wire_type) const {
  if (wire_type_ == wire_type) return;
  fail(ErrorKind::kFormat, "it is damaged: field {} has wire type {}, not {}", field_, wire_type_,
       wire_type);
}

int64_t Reader::integer() const {
  expect(kVarint);
  return static_cast<int64_t>(varint_);
}

std::string_view Reader::bytes() const {
  expect(kDelimited);
  return payload_;
}

void Reader::each_integer(FunctionRef<void(int64_t)> take) const {
  if (wire_type_ != kDelimited) return take(integer());
  for (std::string_view rest = payload_; !rest.empty();) {
    take(static_cast<int64_t>(take_varint(rest)));
  }
}

std::string_view Reader::float_bytes(size_t width) const {
  if (wire_type_ != kDelimited) expect(width == sizeof(float) ? kFixed32 : kFixed64);
  return payload_;
}

void Reader::each_float32(FunctionRef<void(double)> take) const {
  each_fixed<float>(float_bytes(sizeof(float)), take);
}

void Reader::each_float64(FunctionRef<void(double)> take) const {
  each_fixed<double>(float_bytes(sizeof(double)), take);
}

void Writer::put_varint(uint64_t value) {
  for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
  bytes_ += static_cast<char>(value);
}

void Writer::put_tag(int field, int wire_type) { put_varint(int64_t{field} * 8 + wire_type); }

Writer& Writer::integer(int field, int64_t value) {
  put_tag(field, kVarint);
  put_varint(static_cast<uint64_t>(value));
  return *this;
}

Writer& Writer::float32(int field, float value) {
  put_tag(field, kFixed32);
  bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  return *this;
}

Writer& Writer::float64(int field, double value) {
  put_tag(field, kFixed64);
  bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  return *this;
}

Writer& Writer::bytes(int field, std::string_view value) {
  return header(field, value.size()).append(value);
}

Writer& Writer::header(int field, uint64_t length) {
  put_tag(field, kDelimited);
  put_varint(length);
  return *this;
}

Writer& Writer::append(std::string_view encoded_fields) {
  bytes_ += encoded_fields;
  return *this;
}

}  // namespace sculler::formats::protobuf
