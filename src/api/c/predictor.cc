// The PD_Predictor and PD_Tensor functions.
#include <algorithm>

#include "api/c/boundary.h"
#include "sculler/tensor.h"

using namespace sculler::api;
using paddle_infer::PlaceType;

const char* PD_GetVersion() {
  return guarded(__func__, [] {
    static const std::string version = paddle_infer::GetVersion();
    return version.c_str();
  });
}

PD_Predictor* PD_PredictorCreate(PD_Config* config) {
  const std::unique_ptr<PD_Config> taken(config);
  return guarded(__func__, [&] {
    return new PD_Predictor{std::make_unique<paddle_infer::Predictor>(the(config))};
  });
}

PD_Predictor* PD_PredictorClone(PD_Predictor* predictor) {
  return guarded(__func__, [&] { return new PD_Predictor{the(predictor).Clone()}; });
}

void PD_PredictorDestroy(PD_Predictor* predictor) { delete predictor; }

size_t PD_PredictorGetInputNum(PD_Predictor* predictor) {
  return guarded(__func__, [&] { return the(predictor).GetInputNames().size(); });
}

size_t PD_PredictorGetOutputNum(PD_Predictor* predictor) {
  return guarded(__func__, [&] { return the(predictor).GetOutputNames().size(); });
}

PD_OneDimArrayCstr* PD_PredictorGetInputNames(PD_Predictor* predictor) {
  return guarded(__func__, [&] { return to_c(the(predictor).GetInputNames()); });
}

PD_OneDimArrayCstr* PD_PredictorGetOutputNames(PD_Predictor* predictor) {
  return guarded(__func__, [&] { return to_c(the(predictor).GetOutputNames()); });
}

PD_IOInfos* PD_PredictorGetInputInfos(PD_Predictor* predictor) {
  return guarded(__func__, [&] {
    const auto& model = the(predictor);
    return to_c(model.GetInputNames(), model.GetInputTensorShape(), model.GetInputTypes());
  });
}

PD_IOInfos* PD_PredictorGetOutputInfos(PD_Predictor* predictor) {
  return guarded(__func__, [&] {
    const auto& model = the(predictor);
    return to_c(model.GetOutputNames(), model.GetOutputTensorShape(), model.GetOutputTypes());
  });
}

PD_Tensor* PD_PredictorGetInputHandle(PD_Predictor* predictor, const char* name) {
  return guarded(__func__, [&] {
    return new PD_Tensor{the(predictor).GetInputHandle(not_null(name, "name"))};
  });
}

PD_Tensor* PD_PredictorGetOutputHandle(PD_Predictor* predictor, const char* name) {
  return guarded(__func__, [&] {
    return new PD_Tensor{the(predictor).GetOutputHandle(not_null(name, "name"))};
  });
}

PD_Bool PD_PredictorRun(PD_Predictor* predictor) {
  return guarded(__func__, [&] { return the(predictor).Run(); });
}

void PD_PredictorClearIntermediateTensor(PD_Predictor* predictor) {
  guarded(__func__, [&] { the(predictor).ClearIntermediateTensor(); });
}

uint64_t PD_PredictorTryShrinkMemory(PD_Predictor* predictor) {
  return guarded(__func__, [&] { return the(predictor).TryShrinkMemory(); });
}

namespace {

// Paddle's programs cannot see a write fail, so their next run has to, rather than use old data.
template <class Body>
auto guarded_write(const char* function, PD_Tensor* tensor, const Body& body) noexcept {
  return guarded(function, [&] {
    paddle_infer::Tensor& handle = the(tensor);
    try {
      return body(handle);
    } catch (...) {
      handle.Clear();
      throw;
    }
  });
}

template <class T>
std::vector<T> vector_of(const T* items, size_t count, const char* what) {
  return count == 0 ? std::vector<T>() : std::vector<T>(not_null(items, what), items + count);
}

int64_t stated(size_t count) { return static_cast<int64_t>(std::min<size_t>(count, INT64_MAX)); }

template <class T>
T* elements(const char* function, PD_Tensor* tensor, PD_PlaceType* place, int32_t* size) {
  return guarded(function, [&] {
    *not_null(size, "size") = 0;
    *not_null(place, "place") = PD_PLACE_CPU;
    return the(tensor).data<T>(nullptr, size);
  });
}

}  // namespace

void PD_TensorDestroy(PD_Tensor* tensor) { delete tensor; }

const char* PD_TensorGetName(PD_Tensor* tensor) {
  return guarded(__func__, [&] { return the(tensor).name().c_str(); });
}

PD_DataType PD_TensorGetDataType(PD_Tensor* tensor) {
  PD_DataType code = PD_DATA_UNK;
  guarded(__func__, [&] { code = code_of(the(tensor).type()); });
  return code;
}

PD_OneDimArrayInt32* PD_TensorGetShape(PD_Tensor* tensor) {
  return guarded(__func__, [&] { return to_c(the(tensor).shape()); });
}

void PD_TensorReshape(PD_Tensor* tensor, size_t rank, const int32_t* shape) {
  guarded_write(__func__, tensor, [&](paddle_infer::Tensor& handle) {
    sculler::require(rank <= sculler::kMaxRank, "a tensor has at most {} axes, not {}",
                     sculler::kMaxRank, rank);
    handle.Reshape(vector_of(shape, rank, "shape"));
  });
}

void PD_TensorSetLod(PD_Tensor* tensor, const PD_TwoDimArraySize* lod) {
  guarded_write(__func__, tensor, [&](paddle_infer::Tensor& handle) {
    not_null(lod, "LoD");
    std::vector<std::vector<size_t>> levels;
    for (const PD_OneDimArraySize* level : vector_of(lod->data, lod->size, "LoD's data")) {
      not_null(level, "LoD's level");
      levels.push_back(vector_of(level->data, level->size, "level's data"));
    }
    handle.SetLoD(levels);
  });
}

PD_TwoDimArraySize* PD_TensorGetLod(PD_Tensor* tensor) {
  return guarded(__func__, [&] { return to_c(the(tensor).lod()); });
}

PD_Bool PD_TensorCopyFromCpu(PD_Tensor* tensor, const void* data, PD_DataType dtype, size_t count) {
  return guarded_write(__func__, tensor, [&](paddle_infer::Tensor& handle) {
    handle.CopyFromCpu(data, data_type_from(dtype), stated(count));
    return true;
  });
}

PD_Bool PD_TensorCopyToCpu(PD_Tensor* tensor, void* data, PD_DataType dtype, size_t count) {
  return guarded(__func__, [&] {
    the(tensor).CopyToCpu(data, data_type_from(dtype), stated(count));
    return true;
  });
}

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type
#define SCULLER_TYPED_FUNCTIONS(Name, T)                                                        \
  void PD_TensorCopyFromCpu##Name(PD_Tensor* tensor, const T* data) {                           \
    guarded(__func__, [&] { the(tensor).CopyFromCpu(data); });                                  \
  }                                                                                             \
  void PD_TensorCopyToCpu##Name(PD_Tensor* tensor, T* data) {                                   \
    guarded(__func__, [&] { the(tensor).CopyToCpu(data); });                                    \
  }                                                                                             \
  T* PD_TensorMutableData##Name(PD_Tensor* tensor, PD_PlaceType place) {                        \
    return guarded(__func__,                                                                    \
                   [&] { return the(tensor).mutable_data<T>(static_cast<PlaceType>(place)); }); \
  }                                                                                             \
  T* PD_TensorData##Name(PD_Tensor* tensor, PD_PlaceType* place, int32_t* size) {               \
    return elements<T>(__func__, tensor, place, size);                                          \
  }
// NOLINTEND(bugprone-macro-parentheses)

SCULLER_TYPED_FUNCTIONS(Float, float)
SCULLER_TYPED_FUNCTIONS(Int64, int64_t)
SCULLER_TYPED_FUNCTIONS(Int32, int32_t)
SCULLER_TYPED_FUNCTIONS(Uint8, uint8_t)
SCULLER_TYPED_FUNCTIONS(Int8, int8_t)
