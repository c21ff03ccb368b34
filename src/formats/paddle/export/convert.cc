// From one dialect to the other: the program is captured, and the graph exported.
#include "formats/paddle/export/capture.h"
#include "formats/paddle/export/export.h"

namespace sculler::formats::paddle {

Model convert(const Model& model, Dialect dialect) {
  const Program& program = model.program;
  if (program.dialect == dialect) return model;
  Model converted;
  capture_for_export(model, ImageSizes::kFree,
                     [&](const ir::Captured& captured, const Interface& interface) {
                       converted = export_graph(captured, interface, dialect);
                     });
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    converted.program.variables[converted.program.inputs[i].variable].shape =
        program.variables[program.inputs[i].variable].shape;
  }
  converted.origin = model.origin;
  return converted;
}

}  // namespace sculler::formats::paddle
