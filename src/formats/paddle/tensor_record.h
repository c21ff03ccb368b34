// One tensor in Paddle's binary form. A combined weights file is such records, back to back.
#pragma once

#include <vector>

#include "formats/files.h"
#include "sculler/tensor.h"

namespace sculler::formats::paddle {

// What precedes a record's elements.
struct RecordHeader {
  DType dtype = DType::kFloat32;
  Ints shape;
  std::vector<Ints> lod;
};

// Errors are kFormat, and do not name the file.
RecordHeader read_record_header(Source& source);
// Straight into the tensor's own memory.
Tensor read_record_elements(Source& source, const RecordHeader& header);

// The tensor may have any strides.
void write_record(const Tensor& tensor, Sink sink, const std::vector<Ints>& lod = {});

}  // namespace sculler::formats::paddle
