// Uses sculler/predictor.h, to show that the inference-only library exports what that takes.
#include <cstdio>
#include <vector>

#include "sculler/access.h"
#include "sculler/predictor.h"

int main(int, char** argv) {
  using namespace sculler;
  try {
    const Predictor predictor = Predictor::load(argv[1]);
    const std::vector<float> ones(24, 1);
    const Tensor x = Tensor::from_data(ones.data(), {3, 8}, predictor.inputs()[0].dtype);
    const TensorList results = predictor.run({x});
    std::printf("%s\n%g %g\n%s", format("{}", results[0]).c_str(),
                *readable(results[0]).data<float>(), item(results[1]).real(),
                predictor.explain().c_str());
  } catch (const Error& error) {
    std::puts(error.what());
    return error.kind() == ErrorKind::kPath ? 1 : 2;
  }
}
