"""Model files that are damaged, foreign, mismatched or hostile."""

import contextlib
import json
import os
import pickle
import random
import struct

import numpy as np
import pytest

import model_files as files
from model_files import BIAS, DENSE_WEIGHTS, WEIGHT, field, pir_operation, record, save_dense_model
from mutations import mutate
from sculler._core import FormatError, Model, PathError
from sculler.framework._weights_info import read_weights_info

FOREIGN = {
    "empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    "HTML": b"\n<!DOCTYPE html><title>404</title>",
    "ONNX": field(1, 8) + field(2, "pytorch") + field(7, b""),
    "pickle": pickle.dumps({"w": WEIGHT}),
    "zip archive": b"PK\x03\x04archive/data.pkl",
    "tar archive": b"inference".ljust(257, b"\0") + b"ustar  \0",
    "Paddle Lite": b"\x02\0v2.10",
    "zeros": bytes(600),
    "UTF-16": files.dense_pir().decode().encode("utf-16"),
    r"starts with b'a,b\\x0a'": b"a,b\n",
}


@pytest.mark.parametrize("cause", FOREIGN)
@pytest.mark.parametrize("suffix", ["pdmodel", "json", "pdiparams"])
def test_foreign_files_are_named(tmp_path, cause, suffix):
    save_dense_model(tmp_path / "m", files.dense_pir() if suffix == "json" else None)
    (tmp_path / f"m.{suffix}").write_bytes(FOREIGN[cause])
    with pytest.raises(FormatError, match=f"/m.{suffix}: .*{cause}"):
        Model.load(tmp_path)


def test_swapped_arguments(tmp_path):
    program, weights = save_dense_model(tmp_path / "m"), tmp_path / "m.pdiparams"
    with pytest.raises(FormatError, match=r"m\.pdiparams: .*weights.*the program comes first"):
        Model.load(weights, program)
    with pytest.raises(FormatError, match=r"m\.pdmodel: .*the program comes first"):
        Model.load(program, program)
    with pytest.raises(FormatError, match=r"the program in memory: .*the program comes first"):
        Model.from_memory(DENSE_WEIGHTS, files.dense_program())


def test_missing_files_and_bad_paths(tmp_path):
    program = save_dense_model(tmp_path / "m", weights=None)
    (tmp_path / "empty").mkdir()
    os.mkfifo(tmp_path / "pipe")
    for arguments, cause in [
        ([program], r"m\.pdiparams: there is no such file"),
        ([program, tmp_path / "other"], "other: there is no such file"),
        ([program, tmp_path / "empty"], "empty/b: there is no such file.* 1 more"),
        ([program, tmp_path / "pipe"], "pipe: "),
        ([tmp_path, "other"], r"other\.json"),
        ([tmp_path / "none"], r"none: there is no such file or folder, nor .*none\.json"),
        ([tmp_path / "empty"], "empty: the folder holds no program"),
        ([tmp_path / "pipe"], "pipe: .*not a regular file"),
        ([""], "empty"),
        ([f"{program}\0x"], "zero byte"),
    ]:
        with pytest.raises(PathError, match=cause):
            Model.load(*arguments)


def test_a_program_past_the_limit_is_refused_unread(tmp_path):
    program = save_dense_model(tmp_path / "m")
    os.truncate(program, 2**28 + 1)
    with pytest.raises(FormatError, match="a program may have 268435456"):
        Model.load(program)


def test_every_truncation_is_reported():
    program = files.dense_program()
    blocks_end = len(program) - len(field(4, field(1, 2006002)))  # the version may be absent
    for data in (program, files.dense_pir()):
        for length in set(range(1, len(data))) - {blocks_end}:
            with pytest.raises(FormatError, match="truncated"):
                Model.from_memory(data[:length])
    for length in range(1, len(DENSE_WEIGHTS)):
        with pytest.raises(FormatError, match=r"the weights in memory: .*truncated"):
            Model.from_memory(program, DENSE_WEIGHTS[:length])


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (record(BIAS) + record(WEIGHT.T), r"'w': .* declares float32\[3, 2\].* float32\[2, 3\]"),
        (record(BIAS.astype("float16")), r"'b': .* holds float16\[2\]"),
        (record(BIAS), "ends after 1 of the program's 2 weights, before 'w'"),
        (DENSE_WEIGHTS + record(BIAS), "32 bytes follow the 2 weights"),
        (record(BIAS) + b"\1" + record(WEIGHT)[1:], "'w': .*version 1"),
        (record(BIAS) + struct.pack("<IQ", 0, 2**63), "9223372036854775808 levels"),
        (struct.pack("<IQQ", 0, 1, 2**62), "4611686018427387904 bytes are needed"),
        (record(BIAS, [[0, 2, 1]]), "offsets do not rise"),
        (bytes(16) + b"\xff" * 4, "description takes 4294967295 bytes"),
        (files.record_header([2], 32), "element type 32"),
        (files.record_header([1] * 33), "more than 32 axes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_weights_that_do_not_fit(weights, cause):
    with pytest.raises(FormatError, match=cause):
        Model.from_memory(files.dense_program(), weights)


@pytest.mark.parametrize("shape", [[2**40, 1, 1], [2**62, 4, 4], [0, 2**60, 2**60], [-1, -1, 1]])
def test_sizes_are_checked_before_allocating(shape):
    program = files.program_desc(([files.variable("w", [-1, -1, -1], persistable=True)], []))
    with pytest.raises(FormatError, match=r"bytes are needed|impossible shape"):
        Model.from_memory(program, files.record_header(shape))


@pytest.mark.parametrize("name", ["../w", "a/../../w", "{folder}/w", "./w", "", ".."])
def test_names_cannot_leave_the_folder(tmp_path, name):
    program = files.dense_program(weight=name.format(folder=tmp_path))
    folder = tmp_path / "model"
    (folder / "a").mkdir(parents=True)
    (folder / "__model__").write_bytes(program)
    (folder / "b").write_bytes(record(BIAS))
    (tmp_path / "w").write_bytes(record(WEIGHT))
    with pytest.raises(FormatError, match=r"__model__: .*not that of a file in its folder"):
        Model.load(folder)
    model = Model.from_memory(program).with_weights([np.zeros_like(WEIGHT), BIAS])
    with pytest.raises(FormatError, match="not that of a file in its folder"):
        model.save(folder, "per-variable")
    assert (tmp_path / "w").read_bytes() == record(WEIGHT)


def owner_of(*blocks):
    return [files.operation("while", {}, {}, files.attribute("sub_block", 8, b)) for b in blocks]


def nested_regions(depth):
    inner = [files.region(nested_regions(depth - 1))] if depth else []
    return pir_operation("1.if", regions=inner)


ROW = files.pir_type([2])
BAD_PROGRAMS = {
    "'a.' is not UTF-8": files.dense_program(weight=b"a\xff"),
    "holds a zero byte": files.dense_program(weight="a\0b"),
    "needs 4611686018427387904 bytes": b"\n" + files.varint(2**62) + b"\x08\0",
    "longer than ten bytes": field(1, field(1, 0) + b"\x10" + b"\xff" * 11),
    "block 1 says that it is block 0": files.dense_program() * 2,
    "block 7 is needed, and it has 1": files.program_desc(([], owner_of(7))),
    "block -1 is needed": files.program_desc(([], owner_of(-1))),
    "block 0 is inside itself": files.program_desc(([], owner_of(1)), ([], owner_of(0))),
    "belongs to two operations": files.program_desc(([], owner_of(1, 1)), ([], [])),
    "nested more than 32": files.program_desc(*[([], owner_of(n)) for n in range(1, 40)]),
    "two of its feed": files.program_desc(([], [files.feed("a"), files.feed("b")])),
    "a fetch needs one variable": files.program_desc(([], [files.operation("fetch", {}, {})])),
    "more than 32 axes": files.program_desc(([files.variable("x", [1] * 33)], [])),
    "JSON, but not a Paddle program": b'{"vocabulary": {}}',
    "not valid JSON.*line 2": b'{"a":\n,}',
    "not valid JSON.*UTF-8": b'{"a": "\xff"}',
    "byte 2 is zero": b"{}\0x",
    "nested more than 256": b'{"a":' + b"[" * 100_000,
    "blocks are nested more than 32": files.pir(nested_regions(33)),
    "PIR version 5": files.pir(version=5),
    "1.relu: value 9 is used where it is not": files.pir(pir_operation("1.relu", [9])),
    "value 1 is defined twice": files.pir(*[pir_operation("1.full", [], {1: ROW})] * 2),
    "value -1 is used where it is not": files.pir(
        pir_operation("1.while", regions=[files.region(arguments={-1: ROW})]),
        files.pir_fetch(-1, "y"),
    ),
    "does not end an inner block": files.pir(pir_operation("2.yield")),
    "'%' is a string, not an integer": files.pir(pir_operation("1.relu", ["1"])),
    "the key 'regions' is missing": json.dumps(json.loads(files.pir()) | {"program": {}}).encode(),
}


@pytest.mark.parametrize("cause", BAD_PROGRAMS)
def test_bad_programs(cause):
    with pytest.raises(FormatError, match=f"the program in memory: .*{cause}"):
        Model.from_memory(BAD_PROGRAMS[cause])


def test_the_deepest_blocks_that_are_allowed_are_read():
    assert Model.from_memory(files.pir(nested_regions(32))).operation_counts() == {"if": 33}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (FOREIGN["Git LFS pointer"], "Git LFS"),
        (pickle.dumps({"w": {}}, 2)[:-2], "truncated"),
        (pickle.dumps({"w": 1}, 2), "a dict for each variable"),
        (pickle.dumps({"w": {"trainable": "no"}}, 2), "trainable of 'w' is no bool"),
        (pickle.dumps(os.getcwd, 2), "not allowed"),
    ],
)
def test_bad_weights_info(tmp_path, content, cause):
    (tmp_path / "m.info").write_bytes(content)
    with pytest.raises(FormatError, match=f"m.info: .*{cause}"):
        read_weights_info(str(tmp_path / "m.info"))


@pytest.mark.parametrize("target", ["program_desc", "pir"])
def test_mutated_programs_are_refused_or_round_trip(target):
    source, samples, read = random.Random(0), files.seeds()[target], 0
    for _ in range(3000):
        try:
            model = Model.from_memory(mutate(*source.choices(samples, k=2), source))
        except FormatError:
            continue
        read += 1
        again = Model.from_memory(model.program_bytes())
        assert again.operation_counts() == model.operation_counts()
        assert again.weight_names == model.weight_names
    assert 10 < read < 2000


def test_mutated_weights_are_refused_or_fit():
    source, program = random.Random(0), files.dense_program()
    for _ in range(2000):
        with contextlib.suppress(FormatError):
            model = Model.from_memory(program, mutate(DENSE_WEIGHTS, DENSE_WEIGHTS, source))
            assert [weight.shape for weight in model.weights] == [[2], [3, 2]]
