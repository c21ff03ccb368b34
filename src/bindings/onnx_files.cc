// ONNX files: `OnnxModel`.
#include "bindings/files.h"
#include "formats/onnx/model_files.h"

namespace sculler::python {
namespace {

using namespace formats::onnx;
using namespace nb::literals;

Model load(nb::handle path) {
  const std::string file = path_in(path);
  return without_gil([&] { return load_model(file); });
}

Model parse(const nb::bytes& data) {
  return parse_model(Bytes::of(std::string(view_of(data))), "the model in memory");
}

void save(const Model& model, nb::handle path, bool external) {
  const std::string file = path_in(path);
  without_gil([&] { save_model(model, file, external); });
}

}  // namespace

void bind_onnx_files(nb::module_& module) {
  nb::class_<Model>(module, "OnnxModel", "All that an ONNX file says.")
      .def_static("load", load, "path"_a)
      .def_static("parse", parse, "data"_a)
      .def_prop_ro("origin", [](const Model& m) { return path_object(m.origin); })
      .def("serialize", [](const Model& m) { return bytes_of(serialize(m)); })
      .def("save", save, "path"_a, "external"_a = false);
}

}  // namespace sculler::python
