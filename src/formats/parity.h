// Whether a rewritten model still computes what it did, and which rewrite is at fault if not.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "formats/runnable.h"

namespace sculler::formats {

struct DeclaredInput {
  std::string name;
  DType dtype;
  std::optional<Ints> shape;                 // -1 for a free size
  std::vector<std::string> size_names = {};  // by axis; free sizes of one name are equal
};

// By an input's name: its value, or the shape of a value that is to be made up.
using GivenInputs = std::map<std::string, std::variant<Ints, Tensor>>;

// A model's outputs for some inputs.
using Evaluate = FunctionRef<std::vector<Held>(const TensorList&)>;

std::vector<Held> run_op_by_op(const Runnable& model, const TensorList& inputs,
                               const std::vector<Tensor>& weights);

// Goes before the reason.
inline constexpr std::string_view kCannotBeChecked = "the model cannot be checked";

template <class Model>
struct Slimmed {
  Model model;
  std::string fault = {};  // what a failed check found; the model must then be dropped
};

// What one model gives for seeded inputs, to hold others against.
class Reference {
 public:
  // Free sizes are tried small and large. Raises if the model runs at neither, or if it does not
  // agree with itself.
  Reference(const std::vector<DeclaredInput>& inputs, const GivenInputs& given,
            std::vector<std::string> output_names, Evaluate model);

  // How the other differs, in words; empty if it agrees. With `allows_half_precision`, and for
  // outputs of a half type, errors count against an output's largest magnitude.
  std::string difference(Evaluate other, bool allows_half_precision = false) const;

 private:
  struct Trial {
    TensorList inputs;
    std::vector<Held> outputs;
  };

  std::vector<std::string> output_names_;
  std::vector<Trial> trials_;
};

// Names one of `rewrites` before which a model agrees and after which it does not. All of them
// together give `difference`. `difference_after(n)` tells what the first n give. If the model
// differs with none, it names `otherwise`.
std::string blame(const std::vector<std::string>& rewrites, std::string difference,
                  std::string_view otherwise, FunctionRef<std::string(int64_t)> difference_after);

}  // namespace sculler::formats
