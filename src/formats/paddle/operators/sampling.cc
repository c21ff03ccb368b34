// Operators that read images between their cells.
#include "sculler/ops/sampling.h"

#include "formats/paddle/import/operator.h"

namespace sculler::formats::paddle {
namespace {

void run_grid_sampler(Call& call) {
  call.set("Output",
           grid_sample(call.input("X"), call.input("Grid"), call.text("mode", "bilinear"),
                       call.text("padding_mode", "zeros"), call.flag("align_corners", true)));
}

void run_affine_grid(Call& call) {
  const Dims shape = call.sizes({"OutputShape", "output_shape"});
  require(shape.size() == 4 || shape.size() == 5, "the output shape {} must have 4 or 5 entries",
          shape);
  call.set("Output", affine_grid(call.input("Theta"), Dims(shape.begin() + 2, shape.end()),
                                 call.flag("align_corners", true)));
}

void run_deformable_conv(Call& call) {
  call.set(
      "Output",
      deform_conv(call.input("Input"), call.input("Offset"), call.input("Filter"), {},
                  call.optional_input("Mask"), call.integers("strides", Ints{1, 1}),
                  call.integers("paddings", Ints{0, 0}), call.integers("dilations", Ints{1, 1}),
                  call.integer("deformable_groups", 1), call.integer("groups", 1)));
}

void register_sampling(OperatorTable& table) {
  table.add(
      {.desc = "grid_sampler", .pir = "grid_sample(X, Grid) -> Output", .run = run_grid_sampler});
  table.add({.desc = "affine_grid",
             .pir = "affine_grid(Theta, OutputShape) -> Output",
             .run = run_affine_grid});
  table.add({.desc = "deformable_conv|deformable_conv_v1",
             .pir = "deformable_conv(Input, Offset, Filter, Mask) -> Output",
             .run = run_deformable_conv});
}

const OperatorFamily family(register_sampling);

}  // namespace
}  // namespace sculler::formats::paddle
