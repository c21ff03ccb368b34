#include "formats/paddle/dialects.h"

#include <algorithm>

#include "core/utf8.h"

namespace sculler::formats::paddle {

std::string checked_name(std::string_view name) {
  const size_t zero = name.find('\0');
  if (zero != std::string_view::npos) {
    fail(ErrorKind::kFormat, "the name that starts with '{}' holds a zero byte",
         name.substr(0, zero));
  }
  if (!is_utf8(name)) fail(ErrorKind::kFormat, "the name '{}' is not UTF-8", name);
  return std::string(name);
}

void append_declared_size(Ints& shape, int64_t size) {
  if (shape.size() == kMaxRank) {
    fail(ErrorKind::kFormat, "a tensor has more than {} axes", kMaxRank);
  }
  shape.push_back(std::max<int64_t>(size, -1));
}

void check_block_depth(int depth) {
  if (depth > kMaxBlockDepth) {
    fail(ErrorKind::kFormat, "its blocks are nested more than {} deep", kMaxBlockDepth);
  }
}

}  // namespace sculler::formats::paddle
