"""`paddle.distributed`, in one process."""

import pytest

import sculler
from sculler import distributed


def test_alone(monkeypatch):
    monkeypatch.delenv("PADDLE_TRAINERS_NUM", raising=False)
    monkeypatch.delenv("PADDLE_TRAINER_ID", raising=False)
    distributed.init_parallel_env()
    distributed.barrier()
    assert (distributed.get_rank(), distributed.get_world_size()) == (0, 1)
    assert sculler.device.cuda.device_count() == 0


def test_one_of_several_knows_its_rank_but_cannot_connect(monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "4")
    monkeypatch.setenv("PADDLE_TRAINER_ID", "3")
    assert (distributed.ParallelEnv().local_rank, distributed.ParallelEnv().nranks) == (3, 4)
    for connect in (distributed.init_parallel_env, distributed.barrier):
        with pytest.raises(NotImplementedError, match="PADDLE_TRAINERS_NUM is 4"):
            connect()
