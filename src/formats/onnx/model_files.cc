#include "formats/onnx/model_files.h"

#include "formats/files.h"
#include "formats/foreign_files.h"
#include "formats/onnx/reader.h"
#include "formats/onnx/schema.h"
#include "formats/onnx/validation.h"
#include "formats/onnx/writer.h"

namespace sculler::formats::onnx {
namespace {

using schema::kMaxFileBytes;

// Nothing but the start is needed to refuse a file, however long.
void recognise(std::string_view start, uint64_t size) {
  if (!starts_like_onnx(start)) {
    fail(ErrorKind::kFormat, "{}", explain_mismatch(start, "an ONNX model"));
  }
  if (size > kMaxFileBytes) {
    fail(ErrorKind::kFormat, "it has {} bytes, and an ONNX file may have {}", size, kMaxFileBytes);
  }
}

Model parse(const Bytes& bytes, std::string_view origin, ExternalData external) {
  return naming(origin, [&] {
    recognise(bytes.view.substr(0, kSniffedBytes), bytes.view.size());
    Model model = read_model(bytes, external);
    check_and_sort(model);
    model.origin = origin;
    return model;
  });
}

FileToSave file_of(const std::string& path, const Encoded& encoded) {
  return {path, [&encoded](Sink sink) { encoded.write(sink); }};
}

// Unless the model's own file is replaced too, it still needs its data.
void check_data_survives(const Model& model, const std::string& path,
                         const std::vector<FileToSave>& files) {
  if (is_same_file(model.origin, path)) return;
  for (const std::string& data_file : model.data_files) {
    for (const FileToSave& file : files) {
      if (!is_same_file(file.path, data_file)) continue;
      fail(ErrorKind::kPath, "{}: {} keeps its weights there; choose another name", file.path,
           model.origin);
    }
  }
}

}  // namespace

bool is_model_path(const std::string& path) {
  check_path(path);
  const bool has_name = path.ends_with(".onnx");
  if (!is_file(path)) {
    return has_name && !is_folder(path) && !is_file(path + ".json") && !is_file(path + ".pdmodel");
  }
  const Source source = Source::open(path);
  const std::string_view start = source.start();
  return starts_like_onnx(start) ||
         (has_name && !starts_like_json(start) && !starts_like_program_desc(start));
}

Model parse_model(const Bytes& bytes, std::string_view origin, const std::string& folder) {
  return parse(bytes, origin, ExternalData(folder));
}

Model load_model(const std::string& path) {
  const Bytes bytes = Bytes::of_file(path);
  return parse(bytes, path, ExternalData::beside(path));
}

uint64_t encoded_size(const Model& model) { return encode(model).model.size(); }

std::string serialize(const Model& model) {
  const Encoded encoded = encode(model).model;
  const uint64_t size = encoded.size();
  if (size > kMaxFileBytes) {
    fail(ErrorKind::kFormat,
         "the model takes {} bytes, and one ONNX file may have {}; save it with external data",
         size, kMaxFileBytes);
  }
  std::string bytes;
  bytes.reserve(size);
  encoded.write([&](std::string_view part) { bytes += part; });
  return bytes;
}

void save_model(const Model& model, const std::string& path, bool has_external_data) {
  check_path(path);
  const std::string data_path = path + ".data";
  EncodedModel encoded;
  if (!has_external_data) encoded = encode(model);
  if (has_external_data || encoded.model.size() > kMaxFileBytes) {
    encoded = encode(model, data_path.substr(data_path.rfind('/') + 1));
  }
  if (encoded.model.size() > kMaxFileBytes) {
    fail(ErrorKind::kFormat, "{}: the model passes {} bytes even without its large tensors", path,
         kMaxFileBytes);
  }
  std::vector<FileToSave> files;
  if (encoded.data.size() > 0) files.push_back(file_of(data_path, encoded.data));
  files.push_back(file_of(path, encoded.model));
  check_data_survives(model, path, files);
  save_files(files);
}

}  // namespace sculler::formats::onnx
