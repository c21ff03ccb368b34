#include "ir/storage.h"

#include <mutex>
#include <unordered_map>

namespace sculler::ir {
namespace {

// The bytes that tell one value from all others of its C++ type.
class Key {
 public:
  template <class T>
  Key& add(const T& item) {
    if constexpr (requires { item.begin(); }) {
      for (const auto& element : item) add(element);
    } else {
      bytes_.append(reinterpret_cast<const char*>(&item), sizeof item);
    }
    return *this;
  }
  Key& add(const Scalar& number) {
    add(number.dtype());
    return kIntegral.contains(number.dtype())
               ? add(number.is_symbolic())
                     .add(number.is_symbolic() ? number.to_dim().bits() : number.to_int())
               : add(number.real()).add(number.imag());
  }

  template <class T>
  const T* intern(const T& value) const {
    static std::mutex mutex;
    static auto* const values = new std::unordered_map<std::string, T>;
    const std::scoped_lock lock(mutex);
    return &values->try_emplace(bytes_, value).first->second;
  }

 private:
  std::string bytes_;
};

template <class... Types>
Key key_of(const Value& value) {
  Key key;
  char tag = 0;
  const auto add_if_held = [&](const auto* held) {
    ++tag;
    if (held != nullptr) key.add(tag).add(*held);
  };
  (add_if_held(value.get_if<Types>()), ...);
  return key;
}

}  // namespace

Type::Type(const Data& data)
    : data_(Key().add(data.kind).add(data.dtype).add(data.shape).intern(data)) {}

Type Type::tensor(const Dims& shape, DType dtype) { return Type({Kind::kTensor, dtype, shape}); }

Type Type::number(DType dtype) { return Type({Kind::kNumber, dtype, {}}); }

Type Type::list() { return Type({Kind::kList, DType::kInt64, {}}); }

Type Type::opaque() { return Type({Kind::kOpaque, DType::kInt64, {}}); }

Type Type::of(const Tensor& tensor) {
  return tensor.impl().is_weak ? number(tensor.dtype())
                               : Type::tensor(tensor.shape(), tensor.dtype());
}

Tensor Type::storageless() const {
  Tensor tensor = Tensor::storageless(shape(), dtype());
  tensor.impl().is_weak = kind() == Kind::kNumber;
  return tensor;
}

Attribute::Attribute(const Value& value) {
  require(value.tensors().empty(), "an attribute cannot hold a tensor");
  value_ = key_of<bool, int64_t, double, Dim, Scalar, DType, Ints, Dims, Floats, std::string>(value)
               .intern(value);
}

Location::Location(std::string_view file, int line)
    : file_(Key().add(file).intern(std::string(file))), line_(line) {}

std::string to_string(Type type) {
  if (type.kind() == Type::Kind::kList) return "list";
  if (type.kind() == Type::Kind::kOpaque) return "opaque";
  return type.kind() == Type::Kind::kNumber ? format("number<{}>", type.dtype())
                                            : format("{}{}", type.dtype(), type.shape());
}

std::string to_string(Location location) {
  return location.is_known() ? format("{}:{}", location.file(), location.line())
                             : "an unknown line";
}

}  // namespace sculler::ir
