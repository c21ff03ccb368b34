#include "api/c/boundary.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <utility>

namespace sculler::api {
namespace {

using paddle_infer::DataType;

constexpr std::array<std::pair<PD_DataType, DataType>, 9> kCodes = {{
    {PD_DATA_FLOAT32, DataType::FLOAT32},
    {PD_DATA_INT32, DataType::INT32},
    {PD_DATA_INT64, DataType::INT64},
    {PD_DATA_UINT8, DataType::UINT8},
    {PD_DATA_INT8, DataType::INT8},
    {PD_DATA_BOOL, DataType::BOOL},
    {PD_DATA_FLOAT64, DataType::FLOAT64},
    {PD_DATA_FLOAT16, DataType::FLOAT16},
    {PD_DATA_BFLOAT16, DataType::BFLOAT16},
}};

std::atomic<bool> prints_errors = true;
thread_local std::string error_text;
thread_local const char* untaken_error = nullptr;

const char* describe_exception() noexcept {
  try {
    throw;
  } catch (const std::exception& error) {
    return error.what();  // the caller's handler keeps it alive
  } catch (...) {
    return "an unknown exception";
  }
}

// A result under construction. Its members start as zero, so it can be destroyed at any point.
template <class T>
auto building(void (*destroy)(T*)) {
  return std::unique_ptr<T, void (*)(T*)>(new T(), destroy);
}

template <class Array, class T>
Array* array_of(const T* items, size_t count) {
  auto data = std::make_unique<T[]>(count);
  std::copy_n(items, count, data.get());
  auto* array = new Array{count, nullptr};
  array->data = data.release();
  return array;
}

template <class Array>
void destroy_flat(Array* array) {
  if (array != nullptr) delete[] array->data;
  delete array;
}

}  // namespace

void report_exception(const char* function) noexcept {
  try {
    error_text = format("{}: {}", function, describe_exception());
    untaken_error = error_text.c_str();
  } catch (...) {
    untaken_error = "out of memory";
  }
  if (prints_errors) std::fprintf(stderr, "sculler: %s\n", untaken_error);
}

PD_DataType code_of(DataType type) {
  for (const auto& [code, known] : kCodes) {
    if (known == type) return code;
  }
  return PD_DATA_UNK;
}

DataType data_type_from(PD_DataType code) {
  for (const auto& [known, type] : kCodes) {
    if (known == code) return type;
  }
  fail(ErrorKind::kDType, "{} is no PD_DataType of elements", code);
}

PD_Cstr* to_c(const std::string& text) { return array_of<PD_Cstr>(text.c_str(), text.size() + 1); }

PD_OneDimArrayInt32* to_c(const std::vector<int32_t>& numbers) {
  return array_of<PD_OneDimArrayInt32>(numbers.data(), numbers.size());
}

PD_OneDimArrayCstr* to_c(const std::vector<std::string>& texts) {
  auto array = building(PD_OneDimArrayCstrDestroy);
  array->data = new char*[texts.size()];
  for (const std::string& text : texts) {
    char* copy = new char[text.size() + 1];
    std::copy_n(text.c_str(), text.size() + 1, copy);
    array->data[array->size++] = copy;
  }
  return array.release();
}

PD_TwoDimArraySize* to_c(const std::vector<std::vector<size_t>>& levels) {
  auto array = building(PD_TwoDimArraySizeDestroy);
  array->data = new PD_OneDimArraySize*[levels.size()];
  for (const auto& level : levels) {
    array->data[array->size++] = array_of<PD_OneDimArraySize>(level.data(), level.size());
  }
  return array.release();
}

PD_IOInfos* to_c(const std::vector<std::string>& names,
                 const std::map<std::string, std::vector<int64_t>>& shapes,
                 const std::map<std::string, DataType>& types) {
  auto infos = building(PD_IOInfosDestroy);
  infos->io_info = new PD_IOInfo*[names.size()];
  for (const std::string& name : names) {
    PD_IOInfo* info = infos->io_info[infos->size++] = new PD_IOInfo();
    info->name = to_c(name);
    info->shape = array_of<PD_OneDimArrayInt64>(shapes.at(name).data(), shapes.at(name).size());
    info->dtype = code_of(types.at(name));
  }
  return infos.release();
}

}  // namespace sculler::api

using namespace sculler::api;

const char* PD_TakeLastError() { return std::exchange(untaken_error, nullptr); }

void PD_SetErrorPrinting(PD_Bool on) { prints_errors = on != 0; }

void PD_CstrDestroy(PD_Cstr* text) { destroy_flat(text); }
void PD_OneDimArrayInt32Destroy(PD_OneDimArrayInt32* array) { destroy_flat(array); }
void PD_OneDimArrayInt64Destroy(PD_OneDimArrayInt64* array) { destroy_flat(array); }
void PD_OneDimArraySizeDestroy(PD_OneDimArraySize* array) { destroy_flat(array); }

void PD_OneDimArrayCstrDestroy(PD_OneDimArrayCstr* array) {
  for (size_t i = 0; array != nullptr && i < array->size; ++i) delete[] array->data[i];
  destroy_flat(array);
}

void PD_TwoDimArraySizeDestroy(PD_TwoDimArraySize* array) {
  for (size_t i = 0; array != nullptr && i < array->size; ++i) destroy_flat(array->data[i]);
  destroy_flat(array);
}

void PD_IOInfoDestroy(PD_IOInfo* info) {
  if (info == nullptr) return;
  destroy_flat(info->name);
  destroy_flat(info->shape);
  delete info;
}

void PD_IOInfosDestroy(PD_IOInfos* infos) {
  if (infos == nullptr) return;
  for (size_t i = 0; i < infos->size; ++i) PD_IOInfoDestroy(infos->io_info[i]);
  delete[] infos->io_info;
  delete infos;
}
