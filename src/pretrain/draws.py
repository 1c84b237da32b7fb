"""Randomness as a function of a key, so that nothing has a state to save or to share."""

from random import Random


def draws_for(*key: int | str) -> Random:
    """A generator that depends on the key alone, on every machine and in every process."""
    return Random("/".join(map(str, key)))


def seed_for(*key: int | str) -> int:
    """A 53-bit seed that depends on the key alone."""
    # random() is the one method whose results Python promises never to change.
    return int(draws_for(*key).random() * 2**53)
