// One operation of a Paddle program as it is being run: what an operator's function reads and sets.
// Errors need not name the operation; the runner does.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "formats/runnable.h"

namespace sculler::formats::paddle {

struct Step;
struct Variable;
class Frame;

class Call {
 public:
  using Name = std::string_view;
  using Names = std::initializer_list<Name>;

  Call(const Step& step, Frame& frame) : step_(step), frame_(frame) {}

  // As in the file, without the underscore of an in-place form.
  const std::string& type() const;
  bool is_pir() const;
  // The operator's revision in ProgramDesc's version map; 0 if it is not listed.
  int version() const;
  // Whether a loaded layer is being trained, which overrides the file's `is_test`.
  bool is_training() const;

  bool has_input(Name slot) const;
  Tensor input(Name slot) const;           // raises if it is absent
  Tensor optional_input(Name slot) const;  // undefined if it is absent
  // The slot's variables, or the elements of its list or tensor array. Empty if it is absent.
  TensorList inputs(Name slot) const;

  // Whether anything reads the output, so that it is worth computing.
  bool wants(Name slot) const;
  int output_count(Name slot) const;
  // What the file declares of an output's first variable; null if the slot is absent.
  const Variable* declared_output(Name slot) const;
  // These do nothing if the slot is absent.
  void set(Name slot, const Tensor& value);
  void set_all(Name slot, const TensorList& values);  // to its variables, list or tensor array
  // Writes into a weight, as batch norm does with its statistics in training.
  void update(Name slot, const Tensor& value);

  // Attributes, converted by value. An input of the same name stands in for one: PIR's operands
  // and ProgramDesc's VAR attributes. Without a fallback, a missing one is an error.
  bool has(Name name) const;
  bool flag(Name name, std::optional<bool> fallback = {}) const;
  int64_t integer(Name name, std::optional<int64_t> fallback = {}) const;
  double real(Name name, std::optional<double> fallback = {}) const;
  Scalar scalar(Name name, std::optional<Scalar> fallback = {}) const;
  Ints integers(Name name, std::optional<Ints> fallback = {}) const;
  Floats reals(Name name, std::optional<Floats> fallback = {}) const;
  std::string text(Name name, std::optional<std::string_view> fallback = {}) const;
  // The fallback also serves where the file says -1 or "undefined".
  DType dtype(Name name, std::optional<DType> fallback = {}) const;
  // A list of numbers as a 1-D tensor.
  Tensor values(Name name, DType dtype) const;

  // These may depend on the run. Each takes the first of `names` that is an input or an attribute
  // that is not empty: sizes({"ShapeTensor", "Shape", "shape"}). With none, `sizes` is empty.
  Dims sizes(Names names) const;
  Dim size(Names names, std::optional<Dim> fallback = {}) const;
  // Like `sizes`, for positions that may be negative when the run decides them: those are counted
  // from the end of `lengths` and clamped to it. Known ones come as they are.
  Dims positions(Names names, const Dims& lengths) const;
  // A bare number where it is known, and otherwise a 0-D tensor.
  Operand number(Names names, std::optional<Scalar> fallback = {}) const;

  // Paddle 1.x's sequence offsets: an int64 tensor per level, which starts with 0. An output that
  // is given none takes those of the first input that has any and as many rows.
  TensorList lod(Name input, int variable = 0) const;
  // After `set`; for all of the slot's variables, or for one.
  void set_lod(Name output, const TensorList& levels, std::optional<int> variable = {});

  // For the operators that move whole variables or run blocks; see frame.h.
  const Step& step() const { return step_; }
  Frame& frame() const { return frame_; }

 private:
  const Step& step_;
  Frame& frame_;
};

}  // namespace sculler::formats::paddle
