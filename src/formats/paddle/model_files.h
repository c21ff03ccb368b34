// Finding, reading and writing a model's files. Files are recognised by their content. Errors are
// kPath or kFormat, and name the file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/paddle/program.h"

namespace sculler::formats::paddle {

inline constexpr uint64_t kMaxProgramBytes = uint64_t{256} << 20;

// Either dialect. `origin` names the bytes in messages.
Program parse_program(std::string_view bytes, std::string_view origin);
// In the program's own dialect.
std::string serialize(const Program& program);

// A combined weights file, checked against the program.
std::vector<Tensor> parse_weights(const Program& program, std::string_view bytes,
                                  std::string_view origin);
std::string serialize_weights(const std::vector<Tensor>& weights);
// Raises kValue unless they are what the program declares, in the order of Program::weights.
void check_weights(const Program& program, const std::vector<Tensor>& weights);

// `path` is a program file, a prefix or a folder. `weights_path`, if given, is a combined weights
// file, a folder with a file per variable or, after a folder, the prefix of the files in it.
Model load_model(const std::string& path, const std::string& weights_path = {});
// The same with no weights, whose files need not exist.
Model load_program(const std::string& path, const std::string& weights_path = {});

// The files that load_model would read. Only the program's is sure to exist.
struct ModelFiles {
  std::string program;
  std::vector<std::string> weights;  // none, the combined file, or one per variable
  bool has_file_per_variable = false;
};
ModelFiles find_model_files(const std::string& path, const std::string& weights_path = {});

enum class FileLayout : uint8_t {
  kPrefix,       // PATH.pdmodel or PATH.json, by the dialect, and PATH.pdiparams
  kFolder,       // PATH/__model__ and PATH/__params__
  kPerVariable,  // PATH/__model__ and a file per weight
};

// The files that save_model would write.
ModelFiles files_to_save(const Program& program, const std::string& path, FileLayout layout);
// A failure leaves all earlier files whole.
void save_model(const Model& model, const std::string& path, FileLayout layout);

}  // namespace sculler::formats::paddle
