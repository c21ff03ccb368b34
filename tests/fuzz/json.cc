// A libFuzzer target: JSON is refused with an error, or round-trips.
#include "formats/json.h"

#include <cstdlib>

#include "sculler/error.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using sculler::formats::json::Document;
  std::string text;
  try {
    text = Document({data, size}).root().dump();
  } catch (const sculler::Error&) {
    return 0;
  }
  if (Document(text).root().dump() != text) std::abort();
  return 0;
}
