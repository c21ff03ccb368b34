// A libFuzzer target for .pdmodel programs.
#include "formats/paddle/dialects.h"
#include "program.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  return fuzz_program(sculler::formats::paddle::read_program_desc, {data, size});
}
