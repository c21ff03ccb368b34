// From a syntax tree to the bytes of its files.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "formats/files.h"
#include "formats/onnx/model.h"

namespace sculler::formats::onnx {

// A file's bytes. Those of large tensors are not copied, but stay where they lie until written.
struct Encoded {
  std::string frame;
  std::vector<std::pair<size_t, Bytes>> insertions;  // by their positions in the frame

  uint64_t size() const;
  void write(Sink sink) const;
};

struct EncodedModel {
  Encoded model;
  Encoded data;
};

// With a `data_location`, large tensors go into `data`, and the model calls that file so.
EncodedModel encode(const Model& model, std::string_view data_location = {});

}  // namespace sculler::formats::onnx
