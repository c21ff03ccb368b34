// The modes that sampling takes by name.
#pragma once

#include <cstdint>
#include <string_view>

#include "sculler/error.h"

namespace sculler {

// What a sample beyond the edges reads.
enum class Outside : uint8_t { kZeros, kBorder, kReflection };

inline Outside outside_mode(std::string_view name) {
  if (name == "zeros") return Outside::kZeros;
  if (name == "border") return Outside::kBorder;
  require(name == "reflection", "padding_mode must be 'zeros', 'border' or 'reflection', not '{}'",
          name);
  return Outside::kReflection;
}

}  // namespace sculler
