// Protocol Buffers' wire format, without schemas. Faults in the bytes raise kFormat.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/function_ref.h"

namespace sculler::formats::protobuf {

// Walks the fields of one message. It copies nothing, and never looks past the message's end.
class Reader {
 public:
  explicit Reader(std::string_view message) : rest_(message) {}

  // Moves to the next field, if there is one. A field that nobody asks about is thereby skipped.
  bool next();
  int64_t field() const { return field_; }
  // The whole field as it lies in the message, with its tag.
  std::string_view encoded() const { return encoded_; }

  // The field's value. Each raises if it has another wire type.
  int64_t integer() const;
  int32_t int32() const { return static_cast<int32_t>(integer()); }
  std::string_view bytes() const;
  Reader message() const { return Reader(bytes()); }

  // The values that this occurrence of a repeated field holds, whether it is packed or not.
  void each_integer(FunctionRef<void(int64_t)> take) const;
  void each_float32(FunctionRef<void(double)> take) const;
  void each_float64(FunctionRef<void(double)> take) const;
  // The same as they lie, for floats of `width` bytes.
  std::string_view float_bytes(size_t width) const;

 private:
  void expect(int wire_type) const;

  std::string_view rest_;
  std::string_view encoded_;
  int64_t field_ = 0;
  int wire_type_ = 0;
  uint64_t varint_ = 0;
  std::string_view payload_;
};

// Builds one message. A repeated field is written once per value.
class Writer {
 public:
  Writer& integer(int field, int64_t value);
  Writer& float32(int field, float value);
  Writer& float64(int field, double value);
  Writer& bytes(int field, std::string_view value);
  Writer& message(int field, const Writer& value) { return bytes(field, value.bytes_); }
  // Only the start of a field of `length` bytes, which the caller supplies.
  Writer& header(int field, uint64_t length);
  Writer& append(std::string_view encoded_fields);

  const std::string& encoded() const { return bytes_; }

 private:
  void put_tag(int field, int wire_type);
  void put_varint(uint64_t value);

  std::string bytes_;
};

}  // namespace sculler::formats::protobuf
