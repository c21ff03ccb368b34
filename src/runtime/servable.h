// A model of any format, as the predictor needs it.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/runnable.h"
#include "sculler/predictor.h"

namespace sculler::runtime {

struct Servable {
  // These tell the format by the content; see Predictor.
  static Servable load(const std::string& path, const std::string& weights_path);
  static Servable from_memory(std::string_view program, std::string_view weights);

  std::shared_ptr<const formats::Runnable> runner;  // it keeps the program
  std::vector<Tensor> weights;
  std::vector<PortInfo> inputs;
  std::vector<PortInfo> outputs;
  // By input and axis: what the file calls a free size. A list may be short, and a name empty.
  std::vector<std::vector<std::string>> size_names;
};

}  // namespace sculler::runtime
