// Capturing a Paddle model, to write it in another dialect or format.
#pragma once

#include "core/function_ref.h"
#include "formats/export/interface.h"
#include "formats/paddle/program.h"

namespace sculler::formats::paddle {

// Paddle takes an image's declared height and width as hints, and models are run at other sizes.
enum class ImageSizes : uint8_t {
  kFree,
  kFreeUnlessConstrained,  // a size stays as it is declared if the program needs it to equal
                           // another
};

// Calls `write` on the model's graph. If that raises, it is called again on a graph with the
// declared sizes. Errors name the model's file. With `offsets_as_inputs`, a model of sequences
// gets an input NAME.lodN for each level of an input's offsets.
void capture_for_export(const Model& model, ImageSizes sizes,
                        FunctionRef<void(const ir::Captured&, const Interface&)> write,
                        bool offsets_as_inputs = false);

}  // namespace sculler::formats::paddle
