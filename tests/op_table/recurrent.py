import numpy as np

from op_table.case import Case, Differs, Size, indices, normal, uniform

T = Size("t", 4, large=11, least=1)
B = Size("b", 2, large=11)
H = Size("h", 3, large=37, least=1)
GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def step(mode, given, own, hidden, cell):
    if mode == "LSTM":
        i, f, g, o = np.split(given + own, 4, -1)
        cell = sigmoid(f) * cell + sigmoid(i) * np.tanh(g)
        return sigmoid(o) * np.tanh(cell), cell
    if mode == "GRU":
        reset, update, _ = np.split(sigmoid(given + own), 3, -1)
        candidate = np.tanh(np.split(given, 3, -1)[2] + reset * np.split(own, 3, -1)[2])
        return (1 - update) * candidate + update * hidden, cell
    return (np.tanh(given + own) if mode == "RNN_TANH" else np.maximum(given + own, 0)), cell


def recurrence(projected, weight, bias, hidden, cell, lengths, mode):
    steps, batch, directions, _ = projected.shape
    results = np.zeros((2, steps, batch, directions, hidden.shape[2]))
    for d in range(directions):
        state = np.stack([hidden[d], hidden[d] if cell is None else cell[d]])
        for t in range(steps)[:: -1 if d else 1]:
            own = state[0] @ weight[d].T + (0 if bias is None else bias[d])
            new = np.stack(step(mode, projected[t, :, d], own, *state))
            state = new if lengths is None else np.where(t < lengths[:, None], new, state)
            results[:, t, :, d] = state
    return tuple(results[: 1 if cell is None else 2])


def rnn(x, hidden, cell, weights, lengths, mode):
    w_ih, w_hh, b_ih, b_hh = (np.stack(weights[kind::4]) for kind in range(4))
    projected = np.einsum("tbi,dgi->tbdg", x, w_ih) + b_ih
    states = recurrence(projected, w_hh, b_hh, hidden, cell, lengths, mode)
    y = states[0].reshape(*x.shape[:2], len(hidden) * hidden.shape[2])
    if lengths is not None:
        y = np.where((np.arange(len(x))[:, None] < lengths)[..., None], y, 0)
    return y, *(np.stack([each[d - 1, :, d] for d in range(len(hidden))]) for each in states)


def weight(*shape):
    return uniform(-0.25, 0.25, shape)


def states(mode, directions):
    first = normal(directions, B, H)
    return first, first if mode == "LSTM" else None


def lengths(is_padded, steps):
    return indices(B, below=steps + 1) if is_padded else None


def recurrence_case(mode, directions, is_padded):
    """The steps are fixed, since the decomposition unrolls them. The rows of rnn vary them."""
    steps, width = 4, H * GATES[mode]
    return Case(
        "recurrence",
        normal(steps, B, directions, width),
        weight(directions, width, H),
        normal(directions, width) if is_padded else None,
        *states(mode, directions),
        lengths(is_padded, steps),
        mode,
        ref=recurrence,
        paddle=Differs("Paddle has no such op; rnn uses it"),
        tolerance=4,
        covers=["recurrence_backward"],
        label=f"{mode}-{directions}",
    )


def rnn_case(mode, directions, is_padded):
    width = H * GATES[mode]
    weights = [weight(width, 2), weight(width, H), weight(width), weight(width)] * directions
    return Case(
        "rnn",
        normal(T, B, 2),
        *states(mode, directions),
        weights,
        lengths(is_padded, T),
        mode,
        ref=rnn,
        paddle=Differs("Paddle has it only as a layer, whose exports test_operators.py compares"),
        tolerance=4,
        derivatives=1,
        label=mode,
    )


CASES = [
    recurrence_case("LSTM", 2, True),
    recurrence_case("GRU", 2, True),
    recurrence_case("RNN_TANH", 1, False),
    recurrence_case("RNN_RELU", 2, True),
    rnn_case("LSTM", 1, False),
    rnn_case("GRU", 2, True),
]
