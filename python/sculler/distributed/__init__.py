"""This process's place in its job. Sculler has no collectives, so it trains in one process."""

from sculler.distributed.parallel import (
    ParallelEnv,
    barrier,
    get_rank,
    get_world_size,
    init_parallel_env,
    is_available,
    is_initialized,
)

__all__ = [
    "ParallelEnv",
    "barrier",
    "get_rank",
    "get_world_size",
    "init_parallel_env",
    "is_available",
    "is_initialized",
]
