// A libFuzzer target: whatever type a field is taken for, it is read within bounds or refused.
#include "formats/protobuf.h"

#include <cstdlib>

#include "sculler/error.h"

namespace {

using namespace sculler::formats::protobuf;

void attempt(sculler::FunctionRef<void()> body) {
  try {
    body();
  } catch (const sculler::Error& error) {
    if (error.kind() != sculler::ErrorKind::kFormat) throw;
  }
}

void check_integer(int64_t value) {
  Writer writer;
  Reader reader(writer.integer(1, value).encoded());
  if (!reader.next() || reader.integer() != value) std::abort();
}

void walk(Reader message, int depth) {
  while (message.next()) {
    attempt([&] { message.each_integer([](int64_t value) { check_integer(value); }); });
    attempt([&] { message.each_float32([](double) {}); });
    attempt([&] { message.each_float64([](double) {}); });
    if (depth < 8) attempt([&] { walk(message.message(), depth + 1); });
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  attempt([&] { walk(Reader({data, size}), 0); });
  return 0;
}
