// Matrix products, linear layers and embeddings.
#include "formats/paddle/operators/layers.h"
#include "formats/paddle/operators/operands.h"
#include "sculler/ops/indexing.h"
#include "sculler/ops/linalg.h"

namespace sculler::formats::paddle::layers {
namespace {

Tensor times(const Tensor& x, double factor) { return factor == 1 ? x : x * factor; }

// oneDNN's passes fold a reshape and a transpose into a product's operands and result.
Tensor fused_reshape(const Call& call, const std::string& slot, const Tensor& x) {
  Dims shape = to_dims(call.integers("fused_reshape_" + slot, Ints()));
  for (int i = 0; i < shape.size() && i < x.rank(); ++i) {
    if (shape[i] == 0) shape[i] = x.dim(i);
  }
  return shape.empty() ? x : reshape(x, shape);
}

Tensor fused_transpose(const Call& call, const std::string& slot, const Tensor& x) {
  const Ints order = call.integers("fused_transpose_" + slot, Ints());
  return order.empty() ? x : transpose(x, order);
}

void product(Call& call) {
  const auto operand = [&](const std::string& slot) {
    return fused_transpose(call, slot, fused_reshape(call, slot, call.input(slot)));
  };
  Tensor y =
      matmul(operand("X"), operand("Y"), call.flag("trans_x", call.flag("transpose_X", false)),
             call.flag("trans_y", call.flag("transpose_Y", false)));
  if (y.rank() == 0) y = operands::with_declared_rank(call, y);
  y = times(y, call.real("alpha", call.real("matmul_alpha", 1)));
  y = fused_activation(call, plus_optional(y, call.optional_input("ResidualData")));
  y = times(y, call.real("fused_output_scale", 1));
  call.set("Out", fused_reshape(call, "Out", fused_transpose(call, "Out", y)));
}

void flat_product(Call& call) {
  const Tensor y = call.input("Y");
  const int64_t lead = call.integer("y_num_col_dims", 1);
  require(lead >= 1 && lead < y.rank(), "y_num_col_dims {} does not fit Y {}", lead, y.shape());
  const Dims rows(y.shape().begin(), y.shape().begin() + lead);
  const Dims columns(y.shape().begin() + lead, y.shape().end());
  const Tensor out = flat_linear(call.input("X"), call.integer("x_num_col_dims", 1),
                                 y.rank() == 2 ? y : reshape(y, {numel(rows), numel(columns)}));
  Dims shape(out.shape().begin(), out.shape().end() - 1);
  shape.append(columns.begin(), columns.end());
  call.set("Out", columns.size() == 1 ? out : reshape(out, shape));
}

void fully_connected(Call& call) {
  Tensor weight = call.input("W");
  require_rank("W", weight, 2);
  if (call.flag("padding_weights", false)) {
    constexpr int64_t kPadding = 4;
    weight = slice(slice(weight, 0, 0, -kPadding), 1, 0, -kPadding);
  }
  const Tensor y = flat_linear(call.input("Input"), call.integer("in_num_col_dims", 1), weight,
                               call.optional_input("Bias"));
  call.set("Out", fused_activation(call, activate(y, call.text("activation_type", ""))));
}

void product_with_epilogue(Call& call) {
  const Tensor y = matmul(call.input("X"), call.input("Y"), call.flag("trans_x", false),
                          call.flag("trans_y", false));
  const std::string activation = call.text("activation", "");
  // cuBLAS has only the approximate GELU.
  call.set("Out", activate(plus_optional(y, call.optional_input("Bias")),
                           activation == "gelu" ? "gelu_tanh" : activation));
}

void added_product(Call& call) {
  call.set("Out", times(call.input("Input"), call.real("Beta", 1)) +
                      times(matmul(call.input("X"), call.input("Y")), call.real("Alpha", 1)));
}

void bilinear_product(Call& call) {
  const Tensor x = call.input("X"), y = call.input("Y"), weight = call.input("Weight");
  require_rank("X", x, 2);
  require_rank("Weight", weight, 3);
  const Tensor forms = sum(matmul(x, weight) * y, {2});
  call.set("Out", plus_optional(transpose(forms, {1, 0}), call.optional_input("Bias")));
}

void look_up(Call& call) {
  Tensor ids = call.input("Ids");
  if (call.type() == "lookup_table") {
    require(ids.rank() > 0 && unify(ids.dim(-1), 1), "Ids {} must end with an axis of size 1",
            ids.shape());
    ids = reshape(ids, {ids.shape().begin(), ids.shape().end() - 1});
  }
  const int64_t padding = call.integer("padding_idx", -1);
  call.set("Out",
           embedding(call.input("W"), ids, padding == -1 ? std::nullopt : std::optional(padding)));
}

void register_products(OperatorTable& table) {
  table.add({.desc = "matmul|matmul_v2|fused_matmul",
             .pir = "matmul(X, Y) -> Out with trans_x = transpose_x, trans_y = transpose_y",
             .run = product});
  table.add({.desc = "mul", .pir = "matmul_with_flatten(X, Y) -> Out", .run = flat_product});
  table.add({.desc = "fc", .pir = "fc(Input, W, Bias) -> Out", .run = fully_connected});
  table.add({.desc = "fused_gemm_epilogue",
             .pir = "fused_gemm_epilogue(X, Y, Bias) -> Out;"
                    " linear_v2(X, Y, Bias) -> Out with trans_y = transpose_weight",
             .run = product_with_epilogue});
  table.add({.desc = "baddbmm",
             .pir = "baddbmm(Input, X, Y) -> Out with Beta = beta, Alpha = alpha",
             .run = added_product});
  table.add({.desc = "bilinear_tensor_product",
             .pir = "bilinear(X, Y, Weight, Bias) -> Out",
             .run = bilinear_product});
  table.add(
      {.desc = "lookup_table|lookup_table_v2", .pir = "embedding(Ids, W) -> Out", .run = look_up});
}

const OperatorFamily family(register_products);

}  // namespace
}  // namespace sculler::formats::paddle::layers
