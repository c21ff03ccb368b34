// A model that is ready to run and no longer needs its file.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "formats/onnx/import/runner.h"

namespace sculler::formats::onnx {

// Whether a size is declared. Some exporters write -1 for one that is not.
bool is_fixed(const Size& size);
// -1 where a size is free, and nothing where the rank is.
std::optional<Ints> declared_shape(const ValueType& type);

class LoadedModel {
 public:
  // Errors name the model's file. Only one that `can_be_written` keeps the bytes of its constants
  // beside their tensors.
  LoadedModel(Model model, bool can_be_written);

  const Runner& runner() const { return *runner_; }
  // Its tensors may lack their bytes.
  const Model& model() const { return model_; }
  // The file's, in the runner's order. They are handed over once.
  std::vector<Tensor> take_weights() { return std::move(weights_); }
  // The whole model again, for a caller that has the weights' values.
  Model with_zero_weights() const;

 private:
  Model model_;
  std::unique_ptr<const Runner> runner_;
  std::vector<Tensor> weights_;
};

}  // namespace sculler::formats::onnx
