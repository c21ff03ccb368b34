// What the targets for both dialects ask of a program that was read.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "formats/paddle/import/runner.h"
#include "formats/paddle/model_files.h"
#include "formats/paddle/svg.h"

// Bytes are refused with an error, or give a program that round-trips, can be drawn, and is
// prepared for a run or refused.
inline int fuzz_program(sculler::formats::paddle::Program (*read)(std::string_view),
                        std::string_view bytes) {
  using namespace sculler::formats::paddle;
  Program program;
  try {
    program = read(bytes);
  } catch (const sculler::Error& error) {
    if (error.kind() != sculler::ErrorKind::kFormat) throw;
    return 0;
  }
  // The first writing may still merge or declare variables.
  const std::string written = serialize(read(serialize(program)));
  if (serialize(read(written)) != written || to_svg(program).empty()) {
    static_cast<void>(std::fputs("the program does not round-trip\n", stderr));
    std::abort();
  }
  try {
    const Runner runner(program);
  } catch (const sculler::Error&) {
    return 0;
  }
  return 0;
}
