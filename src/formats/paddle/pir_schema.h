// The tags of PIR's JSON.
#pragma once

#include <array>
#include <string_view>

#include "formats/paddle/program.h"

namespace sculler::formats::paddle::pir {

inline constexpr int kNewestVersion = 4;

// By the number that stands for each in a file.
inline constexpr std::array<std::string_view, 5> kDialects = {"builtin", "pd_op", "cf", "custom_op",
                                                              "pd_dist"};

// In the order of DType.
inline constexpr std::array<std::string_view, kDTypeCount> kElementTags = {
    "0.t_bool", "0.t_ui8",  "0.t_i8",  "0.t_i16", "0.t_i32", "0.t_i64",
    "0.t_f16",  "0.t_bf16", "0.t_f32", "0.t_f64", "0.t_c64", "0.t_c128"};

// In the order of Attribute::Type.
inline constexpr std::array<std::string_view, 10> kAttributeTags = {
    "0.a_bool",   "0.a_i32", "0.a_i64",      "0.a_f32",   "0.a_f64",
    "1.a_scalar", "0.a_str", "1.a_intarray", "1.a_dtype", "1.a_place"};

inline constexpr std::string_view kArrayTag = "0.a_array";
inline constexpr std::string_view kTensorTag = "0.t_dtensor";
inline constexpr std::string_view kTensorListTag = "0.t_vec";
inline constexpr std::string_view kTensorArrayTag = "1.t_dense_tensor_array";
inline constexpr std::string_view kAbsentTag = "NULL";

}  // namespace sculler::formats::paddle::pir
