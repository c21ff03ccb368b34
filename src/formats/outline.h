// What a model file of any format computes from what, whether or not Sculler can run it.
#pragma once

#include <string>
#include <vector>

namespace sculler::formats {

struct Outline {
  struct Value {
    std::string name;
    std::string type;  // such as "float32[2, 3]", if the file says
    bool is_weight = false;
  };
  struct Operation {
    std::string type;
    std::vector<int> inputs;  // indices of values, or -1 for an absent one
    std::vector<int> outputs;
    std::vector<int> blocks;
    int called_block = -1;  // a function's body, which other operations may share
    std::vector<std::pair<std::string, std::string>> attributes;
    bool is_unsupported = false;
  };
  struct Block {
    std::vector<int> arguments;
    std::vector<Operation> operations;
    std::vector<int> results;
  };

  std::vector<Value> values;
  std::vector<Block> blocks;  // the first is the outermost
  std::vector<int> inputs;
  std::vector<std::pair<std::string, int>> outputs;  // with a name, where they have their own
};

// One box an operation, with its blocks inside it. Weights are written in the boxes that use them.
std::string to_svg(const Outline& outline);

}  // namespace sculler::formats
