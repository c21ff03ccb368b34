// Runs a model through Paddle's C++ API, for the tests of builds that Python cannot load.
//
//   run_model once|race compiled|stepwise MODEL CASE...
//
// A case is a folder with the files input0, input1, ..., and receives output0, output1, .... Each
// holds int64 numbers (the DataType, the rank and the sizes) and then the elements.
//
// `race` first runs the cases on eight threads, in each way that they can share a model, and fails
// unless every result has the bits of a run that had the process to itself.
#include <cstring>
#include <exception>
#include <fstream>
#include <iostream>
#include <latch>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "paddle_inference_api.h"

namespace {

using paddle_infer::Config;
using paddle_infer::DataType;
using paddle_infer::Predictor;
using Tensors = std::vector<paddle::Tensor>;

constexpr int kThreads = 8;

int64_t bytes_of(const paddle::Tensor& x) { return x.numel() * GetNumBytesOfDataType(x.dtype()); }

Tensors read_inputs(const std::string& folder) {
  Tensors inputs;
  while (std::ifstream file{folder + "/input" + std::to_string(inputs.size()), std::ios::binary}) {
    const auto next = [&] {
      int64_t number = 0;
      file.read(reinterpret_cast<char*>(&number), sizeof number);
      return number;
    };
    const auto dtype = static_cast<DataType>(next());
    std::vector<int64_t> shape(next());
    for (int64_t& size : shape) size = next();
    inputs.push_back(paddle::empty(shape, dtype));
    file.read(static_cast<char*>(inputs.back().data()), bytes_of(inputs.back()));
  }
  return inputs;
}

std::string serialized(const paddle::Tensor& x) {
  std::vector<int64_t> header = x.shape();
  header.insert(header.begin(), {x.dtype(), std::ssize(header)});
  return std::string(reinterpret_cast<char*>(header.data()), header.size() * sizeof(int64_t))
      .append(static_cast<char*>(x.data()), bytes_of(x));
}

Tensors run_list(Predictor& predictor, const Tensors& inputs) {
  Tensors outputs;
  predictor.Run(inputs, &outputs);
  return outputs;
}

Tensors run_handles(Predictor& predictor, const Tensors& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto handle = predictor.GetInputHandle(predictor.GetInputNames()[i]);
    const std::vector<int64_t> shape = inputs[i].shape();
    handle->Reshape({shape.begin(), shape.end()});
    handle->CopyFromCpu(inputs[i].data(), inputs[i].dtype());
  }
  predictor.Run();
  Tensors outputs;
  for (const std::string& name : predictor.GetOutputNames()) {
    const auto handle = predictor.GetOutputHandle(name);
    const std::vector<int> shape = handle->shape();
    outputs.push_back(paddle::empty({shape.begin(), shape.end()}, handle->type()));
    handle->CopyToCpu(outputs.back().data(), handle->type());
  }
  return outputs;
}

template <class Body>
void on_all_threads(const Body& body) {
  std::latch start(kThreads);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      start.arrive_and_wait();
      body(thread);
    });
  }
}

struct Outcome {
  std::string way;
  size_t which;
  Tensors outputs;
};

// A hook makes the operations run one by one.
void make_stepwise(Predictor& predictor) {
  predictor.RegisterOutputHook([](const auto&...) {});
}

// Every predictor is new, so the threads also race to compile.
std::vector<Outcome> race(const Config& config, bool is_stepwise,
                          const std::vector<Tensors>& cases) {
  std::vector<std::vector<Outcome>> by_thread(kThreads);  // a lock would hide races
  const auto run_cases = [&](const char* way, int thread, Predictor& predictor, auto* run) {
    if (is_stepwise) make_stepwise(predictor);
    for (size_t step = 0; step < cases.size(); ++step) {
      const size_t which = (thread + step) % cases.size();
      by_thread[thread].push_back({way, which, run(predictor, cases[which])});
    }
  };
  on_all_threads([&](int thread) {
    if (thread >= 2) return;  // loading is slow, and two meet every race of the process's start
    Predictor own(config);
    run_cases("separate predictors", thread, own, run_handles);
  });
  Predictor shared(config);
  on_all_threads([&](int thread) { run_cases("one predictor", thread, shared, run_list); });
  const Predictor original(config);
  on_all_threads([&](int thread) { run_cases("clones", thread, *original.Clone(), run_handles); });
  // Threads that share handles get each other's results or an error, but must harm no memory.
  on_all_threads([&](int thread) {
    try {
      run_handles(shared, cases[thread % cases.size()]);
    } catch (const std::exception& error) {
      if (std::strlen(error.what()) == 0) throw;
    }
  });
  std::vector<Outcome> outcomes;
  for (const auto& some : by_thread) outcomes.insert(outcomes.end(), some.begin(), some.end());
  return outcomes;
}

void run(bool races, bool is_stepwise, const Config& config,
         const std::vector<std::string>& folders) {
  std::vector<Tensors> cases;
  cases.reserve(folders.size());
  for (const std::string& folder : folders) cases.push_back(read_inputs(folder));
  const std::vector<Outcome> outcomes =
      races ? race(config, is_stepwise, cases) : std::vector<Outcome>();

  Predictor alone(config);
  if (is_stepwise) make_stepwise(alone);
  for (size_t which = 0; which < cases.size(); ++which) {
    const Tensors outputs = run_handles(alone, cases[which]);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string expected = serialized(outputs[i]);
      std::ofstream(folders[which] + "/output" + std::to_string(i), std::ios::binary) << expected;
      for (const Outcome& outcome : outcomes) {
        if (outcome.which == which && serialized(outcome.outputs[i]) != expected) {
          throw std::runtime_error(outcome.way + " gave other bits for " + folders[which]);
        }
      }
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> words(argv, argv + argc);
    const Config config(words.at(3));
    run(words[1] == "race", words[2] == "stepwise", config, {words.begin() + 4, words.end()});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
