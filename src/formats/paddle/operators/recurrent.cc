// Recurrent layers over padded batches.
#include "sculler/ops/recurrent.h"

#include "formats/paddle/operators/layers.h"
#include "ops/cells.h"
#include "sculler/ops/manipulation.h"

namespace sculler::formats::paddle::layers {
namespace {

struct Stack {
  Stack(const Call& call, Tensor first_hidden, Tensor first_cell)
      : mode(call.type() == "cudnn_lstm" ? "LSTM" : call.text("mode", "RNN_TANH")),
        layers(call.integer("num_layers", 1)),
        directions(call.flag("is_bidirec", false) ? 2 : 1),
        hidden(std::move(first_hidden)),
        cell(std::move(first_cell)) {
    require_rank("the initial state", hidden, 3);
    require_shape("the initial cell state", cell, hidden.shape());
    require(layers > 0 && unify(hidden.dim(0), Dim(layers) * directions),
            "the initial state {} does not fit {} layers in {} direction(s)", hidden.shape(),
            layers, directions);
  }

  // Runs the layers, and leaves the last states in `hidden` and `cell`. `weights` has (weight_ih,
  // weight_hh) for each layer and direction, and then all the (bias_ih, bias_hh).
  Tensor run(const Call& call, const TensorList& weights) {
    const int64_t half = weights.size() / 2;
    require(weights.size() % (4 * directions) == 0 && half / (2 * directions) == layers,
            "{} weights do not fit {} layers in {} direction(s)", weights.size(), layers,
            directions);
    Tensor x = call.input("Input");
    TensorList hiddens, cells;
    for (int64_t layer = 0; layer < layers; ++layer) {
      const int64_t first = layer * directions;
      TensorList own;
      for (int64_t at = 2 * first; at < 2 * (first + directions); at += 2) {
        for (const int64_t i : {at, at + 1, half + at, half + at + 1}) own.push_back(weights[i]);
      }
      const auto part = [&](const Tensor& state) {
        return state.defined() ? narrow(state, 0, first, directions) : state;
      };
      if (layer > 0) x = apply_dropout(call, x, call.real("dropout_prob", 0), "upscale_in_train");
      const auto [y, last_hidden, last_cell] =
          rnn(x, part(hidden), part(cell), own, call.optional_input("SequenceLength"), mode);
      x = y;
      hiddens.push_back(last_hidden);
      cells.push_back(last_cell);
    }
    hidden = concat(hiddens);
    if (cell.defined()) cell = concat(cells);
    return x;
  }

  // The same list, from cuDNN's one buffer.
  TensorList unpack(const Tensor& buffer, Dim features) const {
    const Dim size = hidden.dim(2), width = size * gate_count(cell_kind(mode));
    require(ensure_at_most(1, size) && ensure_at_most(layers, buffer.dim(0)),
            "W {} is too short for {} layers", buffer.shape(), layers);
    TensorList weights;
    Dim at = 0;
    const auto take = [&](const Dims& shape) {
      weights.push_back(reshape(narrow(buffer, 0, at, numel(shape)), shape));
      at = at + numel(shape);
    };
    for (int64_t i = 0; i < layers * directions; ++i) {
      take({width, i < directions ? features : size * directions});
      take({width, size});
    }
    for (int64_t i = 0; i < 2 * layers * directions; ++i) take({width});
    return weights;
  }

  std::string mode;
  int64_t layers;
  int64_t directions;
  Tensor hidden;
  Tensor cell;
};

void recurrent_layers(Call& call) {
  const TensorList states = call.inputs("PreState");
  require(states.size() == 1 || states.size() == 2, "PreState must hold 1 or 2 tensors, not {}",
          states.size());
  Stack stack(call, states[0], states.size() == 2 ? states[1] : Tensor());
  call.set("Out", stack.run(call, call.inputs("WeightList")));
  call.set_all("State", stack.cell.defined() ? TensorList{stack.hidden, stack.cell}
                                             : TensorList{stack.hidden});
  if (call.wants("DropoutState")) call.set("DropoutState", zeros({0}, DType::kUInt8));
}

void cudnn_layers(Call& call) {
  Stack stack(call, call.input("InitH"), call.input("InitC"));
  TensorList weights = call.inputs("WeightList");
  if (weights.empty()) {
    require_rank("Input", call.input("Input"), 3);
    weights = stack.unpack(flattened(call.input("W")), call.input("Input").dim(2));
  }
  call.set("Out", stack.run(call, weights));
  for (const Call::Name name : {"LastH", "last_h"}) call.set(name, stack.hidden);
  for (const Call::Name name : {"LastC", "last_c"}) call.set(name, stack.cell);
}

// Paddle's layers gather their weights into one buffer for cuDNN, which nothing else reads.
void coalesce(Call& call) {
  TensorList parts = call.inputs("Input");
  call.set_all("Output", parts);
  if (!call.wants("FusedOutput")) return;
  for (Tensor& part : parts) part = flattened(part);
  call.set("FusedOutput", concat(parts));
}

void register_recurrent(OperatorTable& table) {
  table.add({.desc = "rnn",
             .pir = "rnn(Input, PreState, WeightList, SequenceLength, DropoutStateIn)"
                    " -> Out, DropoutState, State",
             .run = recurrent_layers,
             .is_random = true});
  table.add({.desc = "cudnn_lstm",
             .pir = "cudnn_lstm(Input, InitH, InitC, W, WeightList, SequenceLength)"
                    " -> Out, LastH, LastC",
             .run = cudnn_layers,
             .is_random = true});
  table.add({.desc = "coalesce_tensor",
             .pir = "coalesce_tensor(Input) -> Output, FusedOutput",
             .run = coalesce});
}

const OperatorFamily family(register_recurrent);

}  // namespace
}  // namespace sculler::formats::paddle::layers
