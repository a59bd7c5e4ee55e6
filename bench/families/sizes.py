"""Arithmetic on sizes that the families share. It needs no NumPy."""


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)
