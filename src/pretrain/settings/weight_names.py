"""Tells a model on the hub from a path, without torch."""

import os
import re

HUB = "hf-hub:"
# Such as resnet18.a1_in1k: timm's tags name the data or the method, which sets them apart from a file's ending.
_TIMM_NAME = re.compile(r"\w+\.\w*(in\d\dk|in1k|laion|openai|datacomp|lvd|webli|mae|dino)\w*")


def anchored_weights(name: str) -> str:
    """The same weights, wherever the command is typed next."""
    if on_hub := re.match(r"hf[-_]hub:(.*)", name):
        return HUB + on_hub[1]
    if _TIMM_NAME.fullmatch(name) and not os.path.lexists(name):
        return f"{HUB}timm/{name}"
    return os.path.abspath(os.path.expanduser(name.removeprefix("local-dir:")))
