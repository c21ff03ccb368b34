// The reader and the writer of each dialect. Their errors do not name the file; model_files.h does.
#pragma once

#include <string>
#include <string_view>

#include "formats/paddle/program.h"

namespace sculler::formats::paddle {

Program read_program_desc(std::string_view bytes);
std::string write_program_desc(const Program& program);

Program read_pir(std::string_view text);
std::string write_pir(const Program& program);

// Names reach messages, paths and Python, so they must be UTF-8 without a zero byte.
std::string checked_name(std::string_view name);
// Raises if it has too many axes. Any negative size becomes -1.
void append_declared_size(Ints& shape, int64_t size);
// Raises past kMaxBlockDepth.
void check_block_depth(int depth);

}  // namespace sculler::formats::paddle
