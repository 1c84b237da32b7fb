"""Randomness as a function of a key, so that nothing has a state to save or to share."""

from random import Random


def draws_for(*key: int | str) -> Random:
    """A generator that depends on the key alone, on every machine and in every process."""
    return Random("/".join(map(str, key)))


def seed_for(*key: int | str) -> int:
    """A 53-bit seed that depends on the key alone."""
    # random() is the one method whose results Python promises never to change. All below rests on it.
    return int(draws_for(*key).random() * 2**53)


def draw_whole(draws: Random, low: int, high: int) -> int:
    """Uniform, with both ends included."""
    return low + int(draws.random() * (high - low + 1))


def draw_real(draws: Random, low: float, high: float) -> float:
    return low + draws.random() * (high - low)
