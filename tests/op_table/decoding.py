import itertools

import numpy as np

from op_table.case import Case, Differs, K, N, Size, indices, normal

STEPS, TAGS = 4, 3
SAMPLES = Size("s", 5, large=40, least=1)


def viterbi_decode(potentials, transitions, lengths, has_ends):
    """By trying every path."""
    scores = np.zeros(len(lengths))
    paths = np.zeros((len(lengths), lengths.max()), np.int64)
    for i, length in enumerate(lengths):
        tags = np.array(list(itertools.product(range(TAGS), repeat=length)))
        totals = potentials[i, range(length), tags].sum(1)
        totals += transitions[tags[:, :-1], tags[:, 1:]].sum(1)
        totals += has_ends * (transitions[-1, tags[:, 0]] + transitions[-2, tags[:, -1]])
        scores[i], paths[i, :length] = totals.max(), tags[totals.argmax()]
    return scores, paths


def gather_tree(ids, parents):
    beams = np.broadcast_to(np.arange(ids.shape[2]), ids.shape[1:])
    for step in reversed(range(len(ids))):
        ids[step] = np.take_along_axis(ids[step], beams, 1)
        beams = np.take_along_axis(parents[step], beams, 1)
    return ids


OPERATOR = Differs("Sculler has it only in model files, which test_operators.py compares")

CASES = [
    *(
        Case(
            "viterbi_decode",
            normal(SAMPLES, STEPS, TAGS),
            normal(TAGS, TAGS),
            indices(SAMPLES, least=1, below=STEPS + 1),
            has_ends,
            ref=viterbi_decode,
            paddle=OPERATOR,
        )
        for has_ends in (False, True)
    ),
    Case(
        "gather_tree", normal(3, N, K), indices(3, N, K, below=K), ref=gather_tree, paddle=OPERATOR
    ),
]
