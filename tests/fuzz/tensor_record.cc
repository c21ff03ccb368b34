// A libFuzzer target: the records of a weights file are refused with an error, or round-trip.
#include "formats/paddle/tensor_record.h"

#include <cstdlib>

#include "formats/foreign_files.h"

namespace {

using namespace sculler::formats;

std::string rewrite_record(Source& source) {
  const paddle::RecordHeader header = paddle::read_record_header(source);
  std::string bytes;
  paddle::write_record(
      paddle::read_record_elements(source, header), [&](std::string_view part) { bytes += part; },
      header.lod);
  return bytes;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  Source source({data, size});
  explain_mismatch(source.start(), "weights");
  while (true) {
    std::string written;
    try {
      written = rewrite_record(source);
    } catch (const sculler::Error& error) {
      if (error.kind() != sculler::ErrorKind::kFormat) throw;
      return 0;
    }
    Source again(written);
    if (rewrite_record(again) != written) std::abort();
  }
}
