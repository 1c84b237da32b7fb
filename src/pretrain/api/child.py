"""The `__main__` of the process that runs a call from Python, and of its ranks. It stands in for the caller's."""

from pretrain.api.process import answer_call, class_of_caller


def __getattr__(name: str) -> type:
    if name.startswith("__"):
        raise AttributeError(name)
    return class_of_caller(name)


if __name__ == "__main__":
    answer_call()
