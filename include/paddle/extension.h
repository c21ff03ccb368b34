// paddle::Tensor, as far as a predictor's Run and hooks need it. Valid C++11.
#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

namespace sculler {
class Tensor;
}

namespace paddle_infer {

enum DataType { FLOAT32, INT64, INT32, UINT8, INT8, FLOAT16, BOOL, FLOAT64, BFLOAT16 };

int GetNumBytesOfDataType(DataType dtype);

template <class T>
constexpr DataType DataTypeOf() {
  static_assert(std::is_arithmetic<T>::value && sizeof(T) != 2 && sizeof(T) <= 8 &&
                    (std::is_signed<T>::value || sizeof(T) == 1),
                "elements are float, double, bool, uint8_t, int8_t, int32_t or int64_t");
  return std::is_floating_point<T>::value ? sizeof(T) == 4 ? FLOAT32 : FLOAT64
         : std::is_same<typename std::remove_cv<T>::type, bool>::value ? BOOL
         : sizeof(T) == 8                                              ? INT64
         : sizeof(T) == 4                                              ? INT32
         : std::is_signed<T>::value                                    ? INT8
                                                                       : UINT8;
}

}  // namespace paddle_infer

namespace paddle {

using DataType = paddle_infer::DataType;

struct CPUPlace {};

// A shared handle to elements in C order.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(const sculler::Tensor& value);

  bool defined() const { return value_ != nullptr; }
  bool initialized() const { return defined(); }
  bool is_cpu() const { return true; }
  bool is_gpu() const { return false; }
  CPUPlace place() const { return {}; }

  std::vector<int64_t> shape() const;
  int64_t numel() const;
  int64_t size() const { return numel(); }
  DataType dtype() const;
  DataType type() const { return dtype(); }

  // Throws unless T is the element type.
  template <class T>
  T* data() const {
    return static_cast<T*>(elements(paddle_infer::DataTypeOf<T>()));
  }
  void* data() const { return elements(dtype()); }
  Tensor copy_to(CPUPlace place, bool blocking) const;

  // A Sculler addition: the same elements, for sculler/sculler.h.
  const sculler::Tensor& value() const;

 private:
  void* elements(DataType dtype) const;

  std::shared_ptr<const sculler::Tensor> value_;
};

Tensor empty(const std::vector<int64_t>& shape, DataType dtype = DataType::FLOAT32,
             CPUPlace place = {});
Tensor full(const std::vector<int64_t>& shape, double value, DataType dtype = DataType::FLOAT32,
            CPUPlace place = {});
// Over the caller's memory, which must outlive the tensor.
Tensor from_blob(void* data, const std::vector<int64_t>& shape, DataType dtype);

}  // namespace paddle
