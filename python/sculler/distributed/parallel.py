"""Ranks, as Paddle's launcher announces them in the environment."""

import os


def _require_default_group(owner: str, group: None) -> None:
    if group is not None:
        raise ValueError(f"{owner}: Sculler has no process groups, so group must be None")


def _require_one_process(owner: str) -> None:
    if (count := get_world_size()) > 1:
        raise NotImplementedError(
            f"{owner}: PADDLE_TRAINERS_NUM is {count}, but Sculler cannot connect processes; "
            "run one"
        )


def get_rank(group: None = None) -> int:
    """This process's number: `PADDLE_TRAINER_ID`, or 0."""
    _require_default_group("get_rank", group)
    return int(os.environ.get("PADDLE_TRAINER_ID", "0"))


def get_world_size(group: None = None) -> int:
    """The number of processes: `PADDLE_TRAINERS_NUM`, or 1."""
    _require_default_group("get_world_size", group)
    return int(os.environ.get("PADDLE_TRAINERS_NUM", "1"))


def is_available() -> bool:
    """Whether processes can be connected."""
    return False


def is_initialized() -> bool:
    """Whether this process is connected to others."""
    return False


def init_parallel_env(nccl_config: object = None) -> None:
    """One process has nothing to set up or configure. Raises if there are more."""
    _require_one_process("init_parallel_env")


def barrier(group: None = None) -> None:
    """One process has nobody to wait for. Raises if there are more."""
    _require_default_group("barrier", group)
    _require_one_process("barrier")


class ParallelEnv:
    """The rank and the size of the job, also under their older names."""

    def __init__(self) -> None:
        self.rank = self.local_rank = get_rank()
        self.world_size = self.nranks = get_world_size()
        self.device_id = self.dev_id = 0
        self.current_endpoint = os.environ.get("PADDLE_CURRENT_ENDPOINT", "")
        self.trainer_endpoints = os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")
