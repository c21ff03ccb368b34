#include "formats/paddle/file_layouts.h"

#include <algorithm>
#include <filesystem>

#include "formats/files.h"
#include "formats/foreign_files.h"

namespace sculler::formats::paddle {
namespace {

namespace fs = std::filesystem;

constexpr const char* kOldProgram = "__model__";
constexpr const char* kOldWeights = "__params__";
constexpr const char* kWeightsSuffix = ".pdiparams";

std::string joined(const std::string& folder, const std::string& name) {
  return fs::path(folder) / name;
}

bool has_old_name(const fs::path& program) {
  return program.filename() == kOldProgram || program.filename() == "model";
}

bool exists(const std::string& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

// Models come with other JSON files, such as a tokenizer's.
bool starts_like_program(const std::string& path) try {
  const Source source = Source::open(path);
  const std::string_view start = source.start();
  const auto mentions = [&](std::string_view word) { return start.find(word) != start.npos; };
  return starts_like_program_desc(start) ||
         (starts_like_json(start) && (mentions("\"base_code\"") || mentions("\"regions\"")));
} catch (const Error&) {
  return false;
}

// Empty if there is none. A damaged file is chosen where no other is, so that its fault is named.
std::string program_with_prefix(const std::string& prefix) {
  std::string json = prefix + ".json";
  std::string desc = prefix + ".pdmodel";
  if (is_file(json) && (!is_file(desc) || starts_like_program(json))) return json;
  return is_file(desc) ? desc : std::string();
}

std::vector<std::string> visible_files_in(const std::string& folder) {
  std::vector<std::string> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const fs::path& path = entry->path();
    if (!path.filename().native().starts_with('.') && is_file(path)) files.push_back(path);
  }
  if (error) fail(ErrorKind::kPath, "{}: cannot list it: {}", folder, error.message());
  std::ranges::sort(files);
  return files;
}

bool is_named_as_program(const fs::path& file) {
  if (has_old_name(file)) return true;
  if (file.extension() != ".json" && file.extension() != ".pdmodel") return false;
  const std::string prefix = fs::path(file).replace_extension();
  return program_with_prefix(prefix) == file.native() &&
         (file.extension() == ".pdmodel" || is_file(prefix + kWeightsSuffix) ||
          starts_like_program(file));
}

std::string program_in_folder(const std::string& folder) {
  const std::vector<std::string> files = visible_files_in(folder);
  std::vector<std::string> programs;
  std::ranges::copy_if(files, std::back_inserter(programs), is_named_as_program);
  if (programs.empty()) {
    std::ranges::copy_if(files, std::back_inserter(programs), starts_like_program);
  }
  if (programs.size() == 1) return programs[0];
  if (programs.empty()) {
    fail(
        ErrorKind::kPath,
        "{}: the folder holds no program (NAME.json, NAME.pdmodel or __model__) among its {} files",
        folder, files.size());
  }
  for (std::string& program : programs) program = fs::path(program).filename();
  fail(ErrorKind::kPath, "{}: the folder holds several models, {}; name one", folder, programs);
}

// A file may name any path, and must not make us read or write outside its folder.
std::string file_of_variable(const std::string& folder, const std::string& name,
                             const std::string& program_file) {
  const std::string parts = "/" + name + "/";
  for (const std::string_view part : {"//", "/./", "/../"}) {
    if (parts.find(part) == std::string::npos) continue;
    fail(ErrorKind::kFormat, "{}: the name of the weight '{}' is not that of a file in its folder",
         program_file, name);
  }
  return joined(folder, name);
}

ModelFiles with_file_per_variable(const std::string& program_file, const std::string& folder,
                                  const Program& program) {
  ModelFiles files{.program = program_file, .has_file_per_variable = true};
  for (const VariableId id : program.weights()) {
    files.weights.push_back(file_of_variable(folder, program.variables[id].name, program_file));
  }
  return files;
}

}  // namespace

Location locate_program(const std::string& path, const std::string& weights_path) {
  check_path(path);
  if (!weights_path.empty()) check_path(weights_path);
  if (is_file(path)) return {path, weights_path};
  if (is_folder(path) && !weights_path.empty()) {
    const std::string prefix = joined(path, weights_path);
    if (std::string program = program_with_prefix(prefix); !program.empty()) return {program};
    if (!exists(weights_path)) {
      fail(ErrorKind::kPath, "{}: there is no such file, nor {}.json or {}.pdmodel", weights_path,
           prefix, prefix);
    }
  }
  std::string program = program_with_prefix(path);
  if (is_folder(path) && !starts_like_program(program)) program = program_in_folder(path);
  if (!program.empty()) return {program, weights_path};
  std::error_code error;
  if (fs::status(path, error).type() != fs::file_type::not_found || exists(path)) {
    Source::open(path);  // says what it is instead
  }
  if (fs::path(path).extension() == ".json" || fs::path(path).extension() == ".pdmodel") {
    fail(ErrorKind::kPath, "{}: there is no such file", path);
  }
  fail(ErrorKind::kPath, "{}: there is no such file or folder, nor {}.json or {}.pdmodel", path,
       path, path);
}

ModelFiles locate_weights(const Location& location, const Program& program) {
  const std::vector<VariableId> weights = program.weights();
  if (weights.empty() && !is_file(location.weights)) return {location.program};
  if (is_folder(location.weights)) {
    return with_file_per_variable(location.program, location.weights, program);
  }
  if (!location.weights.empty()) return {location.program, {location.weights}};

  const fs::path file = location.program;
  const std::string folder = file.parent_path();
  std::vector<std::string> candidates = {fs::path(file).replace_extension(kWeightsSuffix)};
  if (has_old_name(file)) {
    candidates.insert(candidates.begin(), {joined(folder, kOldWeights), joined(folder, "params")});
  }
  for (const std::string& candidate : candidates) {
    if (exists(candidate) && !is_folder(candidate)) return {location.program, {candidate}};
  }
  const bool has_any = std::ranges::any_of(
      weights, [&](VariableId id) { return exists(joined(folder, program.variables[id].name)); });
  if (has_any) return with_file_per_variable(location.program, folder, program);
  return {location.program, {candidates[0]}};
}

ModelFiles files_to_save(const Program& program, const std::string& path, FileLayout layout) {
  check_path(path);
  const bool is_pir = program.dialect == Dialect::kPir;
  ModelFiles files;
  if (layout == FileLayout::kPrefix) {
    if (path.ends_with('/')) fail(ErrorKind::kPath, "{}: a prefix needs a file name", path);
    files = {path + (is_pir ? ".json" : ".pdmodel"), {path + kWeightsSuffix}};
  } else {
    require(!is_pir, "{}: Paddle reads __model__ only as ProgramDesc, and this is PIR", path);
    files = {joined(path, kOldProgram), {joined(path, kOldWeights)}};
  }
  if (layout == FileLayout::kPerVariable) {
    if (is_file(files.weights[0])) {
      fail(ErrorKind::kPath, "{}: it would be read in place of the new weights", files.weights[0]);
    }
    return with_file_per_variable(files.program, path, program);
  }
  if (program.weights().empty()) files.weights.clear();
  return files;
}

}  // namespace sculler::formats::paddle
