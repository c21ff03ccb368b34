"""The tiled attention kernel against its decomposition, and the function's conventions."""

import numpy as np
import pytest

import sculler
from sculler import _core
from sculler._core import ops
from sculler.nn.functional import scaled_dot_product_attention as attend


@pytest.fixture(autouse=True)
def _seeded():
    threads = _core.get_num_threads()
    sculler.seed(7)
    yield
    _core.set_num_threads(threads)


def leaves(*shapes):
    return [sculler.randn(shape, requires_grad=True) for shape in shapes]


def with_gradients(out, variables):
    seed = sculler.uniform(out.shape, seed=1)
    return [x.numpy() for x in (out, *sculler.grad(out, variables, seed))]


def assert_as_decomposed(variables, *args):
    fused, plain = (
        with_gradients(function(*args)[0], variables)
        for function in (ops.attention, ops.attention.decomposed)
    )
    for actual, expected in zip(fused, plain, strict=True):
        assert np.isfinite(actual).all()
        np.testing.assert_allclose(actual, expected, atol=1e-5 * max(1, np.abs(expected).max()))


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(801, 801), (1, 1100), (150, 700), (700, 150)])
def test_long_sequences_are_shared_among_threads(threads, is_causal, queries, keys):
    _core.set_num_threads(threads)
    variables = leaves([1, queries, 2, 24], [1, keys, 1, 24], [1, keys, 1, 9], [queries, keys])
    assert_as_decomposed(variables, *variables, ops.random_key(), 0.2, is_causal)


@pytest.mark.parametrize("keys", [1, 3, 41, 600])
def test_one_query_reads_a_slice_of_a_cache_in_place(keys):
    query, cache, mask = leaves([2, 1, 6, 40], [2, 2, 700, 3, 40], [keys])
    assert_as_decomposed([query, cache], query, cache[0, :, :keys], cache[1, :, :keys], mask)


def test_slices_of_one_projection():
    (qkv,) = leaves([2, 197, 3, 3, 64])
    assert_as_decomposed([qkv], *(ops.select(qkv, 2, i) for i in range(3)))


@pytest.mark.parametrize("length", [49, 130])
def test_a_batch_beyond_the_cache_with_a_mask_of_padding(length):
    batch = 4500 // length
    variables = leaves([batch, length, 4, 64], *[[batch, length, 2, 64]] * 2)
    allowed = np.arange(length) < np.linspace(1, length, batch).reshape(-1, 1, 1, 1)
    assert_as_decomposed(variables, *variables, sculler.to_tensor(allowed))


def test_whole_blocks_of_keys_may_be_masked():
    variables = leaves([1, 3, 1, 8], [1, 600, 1, 8], [1, 600, 1, 8])
    allowed = np.zeros([3, 600], bool)
    allowed[0, -1] = allowed[1, :5] = True
    assert_as_decomposed(variables, *variables, sculler.to_tensor(allowed))
    assert not attend(*variables, sculler.to_tensor(allowed)).numpy()[0, 2].any()


def test_a_row_masked_with_a_large_number_has_the_right_gradient():
    q, k, v = leaves([1, 1, 1, 4], [1, 8, 1, 4], [1, 8, 1, 4])
    attend(q, k, v, sculler.full([8], -1e9)).backward()
    np.testing.assert_allclose(v.grad.numpy(), 1 / 8)


def test_conventions():
    q, k, v = leaves([5, 4, 8], [6, 2, 8], [6, 2, 8])
    plain = attend(q.unsqueeze(0), k.unsqueeze(0), v.unsqueeze(0)).numpy()[0]
    np.testing.assert_array_equal(attend(q, k, v).numpy(), plain)
    np.testing.assert_array_equal(attend(q, k, v, dropout_p=0.5, training=False).numpy(), plain)
    assert not np.allclose(attend(q, k, v, dropout_p=0.5).numpy(), plain)
    causal = attend(q, k, v, is_causal=True).numpy()
    np.testing.assert_array_equal(attend(q, k, v, sculler.randn([5, 6]), 0, True).numpy(), causal)


@pytest.mark.parametrize(
    ("key_shape", "options", "message"),
    [
        ([1, 6, 4, 7], {}, "head_dim"),
        ([2, 6, 4, 8], {}, "batch"),
        ([1, 6, 3, 8], {}, "multiple"),
        ([1, 6, 2, 8], {"enable_gqa": False}, "enable_gqa"),
        ([1, 6, 4, 8], {"dropout_p": 1.5}, "dropout_p .* 1.5"),
        ([6, 4, 8], {}, "key must have 4 axes"),
    ],
)
def test_bad_input(key_shape, options, message):
    key = sculler.ones(key_shape)
    with pytest.raises(ValueError, match=f"attention: .*{message}"):
        attend(sculler.ones([1, 5, 4, 8]), key, key, **options)
