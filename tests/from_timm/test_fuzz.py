"""A mistyped command or args.yaml is refused as bad input, or converted. See data/test_fuzz.py."""

import pytest
import yaml

from pretrain.from_timm.conversion import converted
from pretrain.settings.timm_flags import KNOWN
from tests.data.mutations import ODD_VALUES, fuzz, mutated, reshaped
from tests.from_timm.test_convert import FLAGS, SAVED

WORDS = [each.encode() for each in [*" \n\r\\\"'#;|>=-$[{:.0", " --", "nan", "1e999", " train.py ", " -c "]]
MORE = "--input-size 3 32 32 --model-kwargs depth=2 --sched step --lr-noise 0.4 0.9 --opt-betas 0.9 0.99 --mixup 0.8"


def convert(content):
    assert "model" in yaml.safe_load(converted(content, 2, 1000, None).text)


@pytest.fixture(autouse=True)
def _with_timm_imported():
    convert(FLAGS.encode())


def test_a_mistyped_command():
    launchers = ["torchrun --nnodes=1 --nproc-per-node 2 train.py", "#!/bin/sh\n./distributed_train.sh 2 \\\n", ""]
    fuzz(lambda draws: convert(mutated(f"{draws.choice(launchers)} {FLAGS} {MORE}".encode(), draws, WORDS)))


def test_an_args_yaml_with_odd_values():
    def case(draws):
        others = {name: draws.choice(ODD_VALUES) for name in draws.sample([*KNOWN, "unknown", 7], 2)}
        convert(b"---\n" + yaml.dump(reshaped(SAVED, draws) | others, sort_keys=False).encode())

    fuzz(case)
