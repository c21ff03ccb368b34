// One operation of a Paddle program as it is being written.
//
// A type or an attribute that the dialects name differently is "desc|pir", and an empty side leaves
// the attribute out of that dialect. Slots are ProgramDesc's; PIR takes operands and results in the
// order in which they are given here.
#pragma once

#include <initializer_list>
#include <string_view>

#include "formats/paddle/program.h"
#include "ops/op.h"

namespace sculler::formats::paddle {

class Writer;

class Draft {
 public:
  using Name = std::string_view;
  struct Output {
    Name slot;
    Spec spec;
  };

  Draft(Writer& writer, Name type);

  Draft& input(Name slot, const Tensor& x);  // undefined where an optional one is absent
  Draft& inputs(Name slot, const TensorList& list);

  Draft& flag(Name name, bool value);
  Draft& integer(Name name, int64_t value, Attribute::Type width = Attribute::Type::kInt32);
  Draft& integers(Name name, const Ints& values, Attribute::Type width = Attribute::Type::kInt32);
  Draft& real(Name name, double value, Attribute::Type width = Attribute::Type::kFloat32);
  Draft& reals(Name name, const Floats& values, Attribute::Type width = Attribute::Type::kFloat32);
  Draft& text(Name name, std::string_view value);
  Draft& dtype(Name name, DType value);
  Draft& place();  // PIR's, for operations that create a tensor

  // These are attributes in ProgramDesc and operands in PIR. Sizes that a run decides go to
  // ProgramDesc's `slot`, as one int32 tensor; without a slot they cannot be exported.
  Draft& sizes(Name name, const Dims& values, Name slot = {},
               Attribute::Type width = Attribute::Type::kInt32);
  Draft& scalar(Name name, const Scalar& value, DType dtype, Name slot = {});

  // These end the draft. Without a spec, it is that of the op's own first result.
  Tensor result(Name slot = "Out");
  Tensor result(Name slot, const Spec& spec);
  TensorList results(std::initializer_list<Output> outputs);
  // The same in steps.
  Tensor output(Name slot, const Spec& spec);
  TensorList output_list(Name slot, const Specs& specs);
  void finish();

  Operation& operation() { return operation_; }

 private:
  Draft& add(Name name, Attribute attribute);
  Name own(Name name) const;

  Writer& writer_;
  Operation operation_;
  std::vector<Operation> splits_;  // of the lists that PIR's operation gives
};

}  // namespace sculler::formats::paddle
