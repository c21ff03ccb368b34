// The files beside a model that hold its tensors.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/onnx/model.h"

namespace sculler::formats::onnx {

// As a tensor's `external_data` spells it.
struct ExternalPlace {
  std::string location;
  std::string offset;
  std::string length;
};

class ExternalData {
 public:
  ExternalData() = default;  // refuses every place
  explicit ExternalData(const std::string& folder);
  // For the model in that file. If it is a link, as in a download cache, links to data may also
  // lead into the folder where the model really lies.
  static ExternalData beside(const std::string& model_path);

  // `usual_length` counts if the place has none. Without either, the bytes run to the file's end.
  Bytes bytes_at(const ExternalPlace& place, std::optional<uint64_t> usual_length);
  const std::vector<std::string>& files() const { return files_; }

 private:
  const Bytes& file_at(const std::string& location);

  std::string folder_;
  std::vector<std::string> real_folders_;
  std::map<std::string, Bytes> by_real_path_;
  std::vector<std::string> files_;
};

}  // namespace sculler::formats::onnx
