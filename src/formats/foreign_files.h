// Telling what a file is from its first bytes, to choose a reader or to name a mistake.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace sculler::formats {

inline constexpr int64_t kSniffedBytes = 512;

bool starts_like_program_desc(std::string_view start);
bool starts_like_onnx(std::string_view start);
bool starts_like_json(std::string_view start);
bool starts_like_tensor_record(std::string_view start);

// Such as "an ONNX model". Empty unless it is a usual mistake.
std::string_view identify(std::string_view start);

// Why a file that begins with `start` is not `expected`, in words that follow its name.
std::string explain_mismatch(std::string_view start, std::string_view expected);

}  // namespace sculler::formats
