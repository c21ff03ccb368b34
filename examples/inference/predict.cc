// Runs a model on a ramp of the given shape, and prints its first output.
//
//   predict_cpp MODEL SIZE...
#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include "paddle_inference_api.h"

namespace {

size_t count(const std::vector<int>& shape) {
  size_t product = 1;
  for (const int size : shape) product *= size;
  return product;
}

void predict(const std::string& model, const std::vector<int>& shape) {
  const auto predictor = paddle_infer::CreatePredictor(paddle_infer::Config(model));

  const auto input = predictor->GetInputHandle(predictor->GetInputNames().at(0));
  input->Reshape(shape);
  std::vector<float> ramp(count(shape));
  for (size_t i = 0; i < ramp.size(); ++i) ramp[i] = static_cast<float>(i % 251) / 125 - 1;
  input->CopyFromCpu(ramp.data());
  predictor->Run();

  const auto output = predictor->GetOutputHandle(predictor->GetOutputNames().at(0));
  std::vector<float> values(count(output->shape()));
  output->CopyToCpu(values.data());
  std::cout << "shape:";
  for (const int size : output->shape()) std::cout << ' ' << size;
  std::cout << "\nvalues:";
  for (const float value : values) std::cout << ' ' << value;
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    std::cerr << "usage: predict_cpp MODEL SIZE...\n";
    return 1;
  }
  try {
    std::vector<int> shape;
    for (int i = 2; i < argc; ++i) shape.push_back(std::stoi(argv[i]));
    predict(argv[1], shape);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
