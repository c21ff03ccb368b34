// Activation functions. Their maths is in formulas-inl.h; the hot ones have a fused backward op.
#include "ops/formulas.h"

namespace sculler {
namespace {

Tensor widened(const Tensor& x) { return kHalf.contains(x.dtype()) ? cast(x, DType::kFloat32) : x; }

Grads softplus_grad(const Backward& b, const Tensor& g, const Tensor& x, const Tensor& beta,
                    const Tensor& threshold) {
  const Tensor scaled = widened(x) * beta, share = sigmoid(scaled), is_linear = scaled > threshold;
  Grads grads = {b.needs(0) ? where(is_linear, g, g * share) : Tensor()};
  if (b.needs(1)) {
    const Tensor slope = (scaled * share + log_sigmoid(-scaled)) / beta / beta;
    grads.push_back(where(is_linear, 0.0, g * slope));
  }
  return grads;
}

Tensor mish_grad(const Backward& /*unused*/, const Tensor& g, const Tensor& x) {
  const Tensor wide = widened(x), share = sigmoid(wide), gate = formula::mish_gate(share);
  return g * (gate + tanh_backward(wide * share, gate));
}

void register_activations(OpTable& ops) {
  const auto add = [&](OpDef definition) {
    definition.dtypes = kFloating;
    definition.promotion = Promotion::kInexact;
    ops.add(elementwise(definition));
  };
  const auto add_formula = [&](std::string_view schema, Rule<TensorList> maths) {
    add({.schema = schema, .decompose = maths});
  };

  ops.add(elementwise(
      {.schema = "relu(Operand x) -> Tensor",
       .dtypes = kFloating | kInteger,
       .saves = "out",
       .grad = [](const Backward& b, const Tensor& g) { return relu_backward(g, b.output()); },
       .decompose = formula::relu<Tensor>}));
  add({.schema = "relu6(Operand x) -> Tensor",
       .saves = "out",
       .grad = [](const Backward& b, const Tensor& g) { return relu6_backward(g, b.output()); },
       .decompose = formula::relu6<Tensor>});
  add({.schema = "sigmoid(Operand x) -> Tensor",
       .saves = "out",
       .grad = [](const Backward& b, const Tensor& g) { return sigmoid_backward(g, b.output()); },
       .decompose = formula::sigmoid<Tensor>});
  add({.schema = "leaky_relu(Operand x, Operand negative_slope = 0.01) -> Tensor",
       .saves = "x, negative_slope",
       .grad = [](const Backward& b, const Tensor& g, const Tensor& x,
                  const Tensor& slope) -> Grads {
         return {b.needs(0) ? leaky_relu_backward(g, x, slope) : Tensor(),
                 b.needs(1) ? where(x < 0.0, g * x, 0.0) : Tensor()};
       },
       .decompose = formula::leaky_relu<Tensor>});
  add({.schema = "silu(Operand x) -> Tensor",
       .saves = "x",
       .grad = [](const Backward&, const Tensor& g,
                  const Tensor& x) { return silu_backward(g, x); },
       .decompose = formula::silu<Tensor>});
  add({.schema = "hardswish(Operand x) -> Tensor",
       .saves = "x",
       .grad = [](const Backward&, const Tensor& g,
                  const Tensor& x) { return hardswish_backward(g, x); },
       .decompose = formula::hardswish<Tensor>});
  add({.schema = "gelu(Operand x) -> Tensor",
       .saves = "x",
       .grad = [](const Backward&, const Tensor& g,
                  const Tensor& x) { return gelu_backward(g, x); },
       .decompose = formula::gelu<Tensor>});
  add({.schema = "gelu_tanh(Operand x) -> Tensor",
       .saves = "x",
       .grad = [](const Backward&, const Tensor& g,
                  const Tensor& x) { return gelu_tanh_backward(g, x); },
       .decompose = formula::gelu_tanh<Tensor>});
  add({.schema = "log_sigmoid(Operand x) -> Tensor",
       .saves = "x",
       .grad = [](const Backward&, const Tensor& g, const Tensor& x) { return g * sigmoid(-x); },
       .decompose = formula::log_sigmoid<Tensor>});
  add({.schema = "softplus(Operand x, Operand beta = 1.0, Operand threshold = 20.0) -> Tensor",
       .saves = "x, beta, threshold",
       .grad = softplus_grad,
       .decompose = formula::softplus<Tensor>});
  add({.schema = "mish(Operand x) -> Tensor",
       .saves = "x",
       .grad = mish_grad,
       .decompose = formula::mish<Tensor>});

  add_formula("relu_backward(Operand g, Operand out) -> Tensor", formula::relu_backward<Tensor>);
  add_formula("relu6_backward(Operand g, Operand out) -> Tensor", formula::relu6_backward<Tensor>);
  add_formula("sigmoid_backward(Operand g, Operand out) -> Tensor",
              formula::sigmoid_backward<Tensor>);
  add_formula("leaky_relu_backward(Operand g, Operand x, Operand negative_slope) -> Tensor",
              formula::leaky_relu_backward<Tensor>);
  add_formula("silu_backward(Operand g, Operand x) -> Tensor", formula::silu_backward<Tensor>);
  add_formula("hardswish_backward(Operand g, Operand x) -> Tensor",
              formula::hardswish_backward<Tensor>);
  add_formula("gelu_backward(Operand g, Operand x) -> Tensor", formula::gelu_backward<Tensor>);
  add_formula("gelu_tanh_backward(Operand g, Operand x) -> Tensor",
              formula::gelu_tanh_backward<Tensor>);

  add_formula("elu(Operand x, Operand alpha = 1.0) -> Tensor", formula::elu<Tensor>);
  add_formula("celu(Operand x, Operand alpha = 1.0) -> Tensor", formula::celu<Tensor>);
  add_formula(
      "selu(Operand x, Operand scale = 1.0507009873554805, Operand alpha = 1.6732632423543772)"
      " -> Tensor",
      formula::selu<Tensor>);
  add_formula("hardsigmoid(Operand x, Operand slope = 0.1666667, Operand offset = 0.5) -> Tensor",
              formula::hardsigmoid<Tensor>);
  add_formula("hardtanh(Operand x, Operand min = -1.0, Operand max = 1.0) -> Tensor",
              formula::hardtanh<Tensor>);
  add_formula("softsign(Operand x) -> Tensor", formula::softsign<Tensor>);
  add_formula("tanhshrink(Operand x) -> Tensor", formula::tanhshrink<Tensor>);
  add_formula("hardshrink(Operand x, Operand threshold = 0.5) -> Tensor",
              formula::hardshrink<Tensor>);
  add_formula("softshrink(Operand x, Operand threshold = 0.5) -> Tensor",
              formula::softshrink<Tensor>);
  add_formula("thresholded_relu(Operand x, Operand threshold = 1.0, Operand value = 0.0) -> Tensor",
              formula::thresholded_relu<Tensor>);
}

const OpFamily family(register_activations);

}  // namespace
}  // namespace sculler
