// All that `sculler slim` does to a Paddle model.
#pragma once

#include <functional>

#include "formats/paddle/program.h"
#include "formats/parity.h"

namespace sculler::formats::paddle {

struct SlimRequest {
  std::optional<GivenInputs> check_inputs;  // asks for the check
  // Told each rule that fired.
  std::function<void(std::string_view rule)> observer;
  // Told why, if the model is left as it is.
  std::function<void(std::string_view reason)> on_unchanged;
};

// An equivalent model for inference, in the same dialect and with the same inputs and outputs. It
// is the model itself unless rewriting gives one with fewer bytes and no more operations.
Slimmed<Model> slim_model(const Model& model, const SlimRequest& request);

}  // namespace sculler::formats::paddle
