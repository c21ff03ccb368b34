"""What programs ask before they choose a GPU."""

__all__ = ["device_count"]


def device_count() -> int:
    """The number of GPUs that Sculler can use."""
    return 0
