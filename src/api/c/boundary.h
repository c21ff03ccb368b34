// What the C functions share: their objects, their arguments' checks, and the guard that keeps
// exceptions in.
#pragma once

#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "paddle_inference_api.h"
#include "sculler/c_api.h"
#include "sculler/error.h"

// NOLINTBEGIN(readability-identifier-naming): Paddle's names
struct PD_Config {
  paddle_infer::Config object;
};
struct PD_Predictor {
  std::unique_ptr<paddle_infer::Predictor> object;
};
struct PD_Tensor {
  std::unique_ptr<paddle_infer::Tensor> object;
};
// NOLINTEND(readability-identifier-naming)

namespace sculler::api {

// Records the exception that is being handled as the thread's last error.
void report_exception(const char* function) noexcept;

// The body's result or, if it throws, zero.
template <class Body>
auto guarded(const char* function, const Body& body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (...) {
    report_exception(function);
    return decltype(body())();
  }
}

template <class T>
T* not_null(T* pointer, const char* what) {
  require(pointer != nullptr, "the {} is null", what);
  return pointer;
}

inline paddle_infer::Config& the(PD_Config* config) { return not_null(config, "config")->object; }
inline const paddle_infer::Config& the(const PD_Config* config) {
  return not_null(config, "config")->object;
}
inline paddle_infer::Predictor& the(PD_Predictor* predictor) {
  return *not_null(predictor, "predictor")->object;
}
inline paddle_infer::Tensor& the(PD_Tensor* tensor) { return *not_null(tensor, "tensor")->object; }

PD_DataType code_of(paddle_infer::DataType type);
paddle_infer::DataType data_type_from(PD_DataType code);

// Results, which the caller destroys.
PD_Cstr* to_c(const std::string& text);
PD_OneDimArrayInt32* to_c(const std::vector<int32_t>& numbers);
PD_OneDimArrayCstr* to_c(const std::vector<std::string>& texts);
PD_TwoDimArraySize* to_c(const std::vector<std::vector<size_t>>& levels);
PD_IOInfos* to_c(const std::vector<std::string>& names,
                 const std::map<std::string, std::vector<int64_t>>& shapes,
                 const std::map<std::string, paddle_infer::DataType>& types);

}  // namespace sculler::api
