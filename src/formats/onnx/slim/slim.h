// All that `sculler slim` does to an ONNX model.
#pragma once

#include "formats/onnx/slim/optimize.h"
#include "formats/onnx/slim/ports.h"
#include "formats/parity.h"

namespace sculler::formats::onnx::slim {

struct Request {
  PortChanges ports;
  Options options;
  std::optional<Element> precision;
  // Asks for the check, which holds the result against the model with its new ports.
  std::optional<GivenInputs> check_inputs;
};

// Raises if the model cannot be checked, as when Sculler lacks one of its operators.
Slimmed<Model> slim_model(Model model, const Request& request);

}  // namespace sculler::formats::onnx::slim
