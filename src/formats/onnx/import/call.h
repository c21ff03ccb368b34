// One ONNX node as it is being run: what an operator's function reads and sets. Errors need not
// name the node; the runner does. An attribute's value that the function does not know is an error.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/onnx/elements.h"
#include "formats/runnable.h"

namespace sculler::formats::onnx {

struct Attribute;
struct Invocation;

class Call {
 public:
  using Name = std::string_view;

  explicit Call(Invocation& invocation) : invocation_(invocation) {}

  const std::string& type() const;
  // The opset that the model, or the function around the node, imports for its domain.
  int version() const;
  // Whether a loaded layer is being trained.
  bool is_training() const;

  int input_count() const;  // absent ones before the last count too
  bool has_input(int index) const;
  Tensor input(int index = 0) const;       // raises if it is absent, or is no tensor
  Tensor optional_input(int index) const;  // undefined if it is absent
  TensorList inputs(int first = 0) const;
  Element element(int index = 0) const;
  // Any input, such as a sequence. Its tensors go through `usable` before an op takes them.
  const Held& value(int index = 0) const;

  // Whether an input's values are known now: it is a constant, or there is no capture.
  bool is_known(int index) const;
  // Its values. Under a capture these raise kCapture unless they follow from constants.
  Ints integers_in(int index) const;
  Floats reals_in(int index) const;
  Scalar scalar_in(int index) const;
  // Those that only a run can tell become symbols, which are never negative.
  Dims sizes_in(int index) const;
  // For positions that may be negative when the run decides them: those are counted from the end
  // of `lengths` and clamped to it. Known ones come as they are.
  Dims positions_in(int index, const Dims& lengths) const;
  // One element: a bare number where it is known and needs no gradient, otherwise a 0-D tensor.
  Operand number_in(int index) const;

  // Attributes. Without a fallback, a missing one is an error.
  bool has(Name name) const;
  bool flag(Name name, std::optional<bool> fallback = {}) const;
  int64_t integer(Name name, std::optional<int64_t> fallback = {}) const;
  double real(Name name, std::optional<double> fallback = {}) const;
  Ints integers(Name name, std::optional<Ints> fallback = {}) const;
  Floats reals(Name name, std::optional<Floats> fallback = {}) const;
  std::string text(Name name, std::optional<std::string_view> fallback = {}) const;
  std::vector<std::string> texts(Name name) const;  // empty if it is missing
  Element element_named(Name name, std::optional<Element> fallback = {}) const;
  const Attribute* attribute(Name name) const;  // null if it is missing
  // For what was an attribute in older opsets and is an input in newer ones, such as axes.
  std::optional<Ints> integers_or_input(Name name, int index) const;

  int output_count() const;
  // Whether anything reads the output, so that it is worth computing.
  bool wants(int index) const;
  // These do nothing if the output is absent.
  void set(const Tensor& value, int index = 0);
  void set(const Tensor& value, int index, Element element);
  void set_all(const TensorList& values);
  void set_value(Held value, int index = 0);

  // For the operators that run graphs; see frame.h.
  Invocation& invocation() const { return invocation_; }

 private:
  Invocation& invocation_;
};

// A tensor that an operator made on the host, as an operand: under a capture it enters the graph.
inline Tensor literal(const Tensor& values) { return usable(Held::of(values, true), values); }

}  // namespace sculler::formats::onnx
