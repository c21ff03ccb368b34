// A libFuzzer target for ONNX files. Bytes are refused with an error, or give a model that
// round-trips, whose tensors can be read, that can be drawn, and is prepared for a run or refused.
#include <cstdio>
#include <cstdlib>

#include "formats/onnx/import/runner.h"
#include "formats/onnx/model_files.h"
#include "formats/onnx/outline.h"

namespace {

using namespace sculler::formats::onnx;

void expect(bool condition, const char* fault) {
  if (condition) return;
  static_cast<void>(std::fputs(fault, stderr));
  std::abort();
}

Model parse(std::string bytes) { return parse_model(Bytes::of(std::move(bytes)), "the input"); }

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  Model model;
  try {
    model = parse_model({{data, size}}, "the input");
  } catch (const sculler::Error& error) {
    if (error.kind() != sculler::ErrorKind::kFormat) throw;
    return 0;
  }
  const std::string written = serialize(model);
  expect(serialize(parse(written)) == written, "the model does not round-trip\n");
  expect(!to_svg(outline_of(model)).empty(), "the model has no drawing\n");
  for (const TensorData& tensor : model.graph.initializers) {
    if (!carrier_of(tensor.element)) continue;
    expect(to_data("", to_tensor(tensor), tensor.element).raw.view.size() == tensor.raw.view.size(),
           "a tensor does not round-trip\n");
  }
  try {
    const Runner runner(model);
  } catch (const sculler::Error&) {
    return 0;
  }
  return 0;
}
