// Types, attributes and source locations. A storage manager interns them for the life of the
// process, from any thread, so they are cheap to copy and equal exactly when their pointers are.
#pragma once

#include <string>
#include <string_view>

#include "ops/value.h"

namespace sculler::ir {

class Type {
 public:
  enum class Kind : uint8_t {
    kTensor,
    kNumber,  // a 0-D tensor that is weak in promotion
    kList,    // the values that a loop keeps for its gradient; see history.h
    kOpaque,  // a value of a model file whose rank or element type the IR cannot express
  };

  static Type tensor(const Dims& shape, DType dtype);
  static Type number(DType dtype);
  static Type list();
  static Type opaque();
  static Type of(const Tensor& tensor);

  Kind kind() const { return data_->kind; }
  DType dtype() const { return data_->dtype; }
  const Dims& shape() const { return data_->shape; }
  int rank() const { return shape().size(); }
  // A tensor of this type without storage, for calling an op's rules.
  Tensor storageless() const;

  bool operator==(const Type& other) const = default;
  const void* identity() const { return data_; }

 private:
  struct Data {
    Kind kind;
    DType dtype;
    Dims shape;
  };
  explicit Type(const Data& data);

  const Data* data_;
};

// An argument that holds no tensor. Floats are equal if their bits are.
class Attribute {
 public:
  explicit Attribute(const Value& value = {});

  const Value& value() const { return *value_; }
  template <class T>
  decltype(auto) as() const {
    return value_->as<T>();
  }

  bool operator==(const Attribute& other) const = default;
  const void* identity() const { return value_; }

 private:
  const Value* value_;
};

// The line of the user's program that a node came from.
class Location {
 public:
  Location() = default;  // unknown
  Location(std::string_view file, int line);

  bool is_known() const { return file_ != nullptr; }
  std::string_view file() const { return is_known() ? *file_ : std::string_view(); }
  int line() const { return line_; }

  bool operator==(const Location& other) const = default;

 private:
  const std::string* file_ = nullptr;
  int line_ = 0;
};

// Such as "float32[n, 3]", "number<int64>" and "list".
std::string to_string(Type type);
// Such as "model.py:12".
std::string to_string(Location location);

}  // namespace sculler::ir
