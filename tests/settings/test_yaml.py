"""Configs and flags as people type them, and their limits."""

import os
from pathlib import Path

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from pretrain.errors import InputError
from pretrain.formulas import Formula
from pretrain.settings import limits
from pretrain.settings.class_paths import instantiate
from pretrain.settings.layers import flag_text, layers_from, naming_origins, origin_of
from pretrain.settings.resolve import resolve
from pretrain.settings.yaml_text import dump_yaml, parse_yaml
from tests.data.mutations import PAST_THE_BOUND, bounded
from tests.samples import write_hollow

CLEAN = """\
run_dir: {home}/my runs/データ\u3000一
time_limit: '24:00:00'
model:
  lr: 0.001
  warmup_steps: 10
  nesterov: false
  compile: false
  arch_kwargs: {{eps: 0.00001, shift: -0.5, depth: 8, offset: -10, until: '1:30:00'}}
trainer:
  logger: [{{class_path: CSVLogger, init_args: {{save_dir: {home}/my logs}}}}]
"""
TYPED = """\
# 学習率\u3000と「時間」
run_dir: ~/my runs/データ\u3000一  # 保存先\u3000
time_limit: 24:00:00
model:
  lr: 1e-3
  warmup_steps: 010
  nesterov: no
  compile: Off
  arch_kwargs: {eps: 1E-5, shift: -.5, depth: 08, offset: -010, until: 1:30:00}
trainer.logger:
- class_path: CSVLogger
  init_args:
    save_dir: ~/my logs
"""
PLAIN_DATA = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False)
    | st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"))
    | st.text("01_.eE-+x:#<, {}[]'\u3000"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("a1<: \u3000"), inner, max_size=3),
    max_leaves=8,
)
PIECES = [*"ab1-?:,[]{}#&*!|>'\"%@`\\~=\t\n\r \0\u3000", ": ", "- ", "<<: ", "&a ", "*a", "!!int ", "---", "\\U", "1e9"]


def settings_of(content, *flags):
    Path("a.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve(layers_from(["--config", "a.yaml", *flags])).settings


def refusal_of(content, *flags):
    with pytest.raises(InputError) as error:
        settings_of(content, *flags)
    return str(error.value)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_typed_config_means_what_a_clean_one_does(encoding, newline):
    assert settings_of(TYPED.replace("\n", newline).encode(encoding)) == settings_of(CLEAN.format(home=Path.home()))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("24:00:00", "24:00:00"),
        ("~/my data #1", os.path.expanduser("~/my data #1")),
        ("{000..009}.tar", "{000..009}.tar"),
        ("*.tar", "*.tar"),
        ("[1e-3, a b]", [0.001, "a b"]),
        ("'1'", "1"),
    ],
)
def test_a_flag_for_an_argument_of_a_class(text, value):
    assert (
        settings_of("run_dir: a", "--model.init_args.x", text, "--model.class_path=a.B").model.init_args["x"] == value
    )


def test_null_clears_the_callbacks_and_an_empty_flag_clears_nothing():
    assert settings_of("trainer.callbacks: {class_path: A}", "--trainer.callbacks", "null").trainer.callbacks == []
    assert "Is a shell variable not set?" in refusal_of("trainer.max_steps: 5", "--trainer.max_steps", "")


def test_merge_keys_mean_what_they_do_to_pyyaml_and_keep_their_lines():
    text = "a: &a {x: 1, y: 1}\nb: &b {<<: *a, y: 2, z: 2}\nc:\n  <<: [*b, {z: 3, w: 3}]\n  x: 4"
    content = parse_yaml(text.encode(), "a.yaml")
    assert content == yaml.safe_load(text)
    assert [content["c"].lines[key] for key in "xyzw"] == [5, 2, 2, 4]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("\tlr: 1", "here is a tab"),
        ("  lr: 1\t# rate", "here is a tab"),
        ("\u3000lr: 1", "U+3000 (ideographic space)"),
        ("  lr:\u30001", "U+3000"),
        ("  arch: vit\u3000# モデル", "U+3000"),
        ("  \u3000", "U+3000"),
        ("  arch: vit \uff03 モデル", "U+FF03"),
        ("  lr\uff1a1", "U+FF1A"),
        ("  arch: \u201cvit\u201d", "U+201C"),
        ("\u00a0\u00a0lr: 1", "U+00A0 (no-break space)"),
        ("# 学習率".encode("shift_jis"), "this is not UTF-8"),
        ("  lr: 1\x1b", "the control character U+001B"),
        ("  eps: 2", "'eps' is already on line 2"),
        ("model.eps: 2", "model.eps is already set on line 2"),
        ("  arch_kwargs: {depth:6}", "'depth:6' has no value"),
        ("  arch_kwargs: {ratio: 2,5}", "'5' has no value"),
        ("  frozen: *.bias", "expected alphabetic"),
        ("  arch: *vit", "there is no &vit above"),
        ('  init_from: "C:\\Users"', "For a backslash, use single quotes"),
        ('  init_from: "\\Uffffffff"', "escape is not a valid character"),
        ('  init_from: "a\\0"', "is not a valid character"),
        ("  lr: !!python/object/apply:os.getcwd []", "the tag !!python/object/apply:os.getcwd cannot be used"),
        ("  lr: !!bool maybe", "the tag !!bool"),
        ("  <<: 1", "<< takes a mapping"),
        ("---", "a second document"),
        ("data.train: {class_path: a.B, init_arg: {}}", "Did you mean init_args?"),
        ("trainer: {callbacks: [{class_path: A, patience: 3}]}", "belong under init_args"),
        ("trainer: {max_epoch: 3}", "Did you mean trainer.max_epochs?"),
        ("extend: smoke", "Did you mean extends?"),
        # Limits
        ("  arch_kwargs: &a {a: *a}", "*a stands inside of &a"),
        ("  arch_kwargs: &a {<<: *a}", "*a stands inside of &a"),
        ("  frozen: " + "[" * 99, "nested more than 32 deep"),
        ("  frozen: [&a " + "[" * 20 + "]" * 20 + ", " + "[" * 20 + "*a" + "]" * 21, "nested more than 32 deep"),
        ("  arch_kwargs" + ".a" * 200 + ": 1", "nested more than 32 deep"),
        ("  arch: " + "a" * 10_001, "more than 10,000 characters"),
        ("  warmup_steps: " + "9" * 5000, "is too large"),
        ("  warmup_steps: 1e300", "is too large"),
        ("  lr: 1e999", "is too large"),
        ("data.num_workers: 1e9", "<= 1,024"),
        ("time_limit: 999d", "up to 366d"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_mistake_is_named_with_its_file_and_line(line, message):
    said = refusal_of(b"model:\n  eps: 1\n" + (line if isinstance(line, bytes) else line.encode()) + b"\n")
    assert said.startswith("a.yaml:3: ")
    assert message in said


def test_an_argument_that_its_class_lacks_is_traced_to_where_it_was_written():
    Path("base.yaml").write_text(
        "data:\n  train:\n    class_path: pretrain.formulas.RCDB\n    init_args:\n      clases: 2"
    )
    Path("a.yaml").write_text("extends: base.yaml\ndata.train.init_args.instances: 3\ndata.val: {clases: 1}")
    layers = layers_from(["--config", "a.yaml", "--data.val", "null", "--model.arch_kwargs.dpeth", "1"])
    with pytest.raises(InputError, match=r"base.yaml:5: .* Did you mean classes\?"), naming_origins(layers):
        instantiate(resolve(layers).settings.data.train, (Formula,), "data.train")
    assert origin_of(layers, "model.arch_kwargs", "dpeth") == "the command line"


@pytest.mark.parametrize(
    ("first", "level", "limit"),
    [("1", "[{}]", "100,000 values"), ("{a: 1}", "{{<<: [{}]}}", "100,000 values"), ("a" * 9000, "[{}]", "1 MiB")],
    ids=["lists", "merges", "text"],
)
def test_aliases_count_as_what_they_stand_for(first, level, limit):
    levels = (f"k{at}: &a{at} " + level.format(", ".join([f"*a{at - 1}"] * 9)) for at in range(1, 12))
    bomb = f"{{k0: &a0 {first}, {', '.join(levels)}}}"
    assert f"a.yaml:1: this makes it more than {limit}" in refusal_of(f"model.arch_kwargs: {bomb}")
    assert f"--model.arch_kwargs: this makes it more than {limit}" in refusal_of(
        "seed_everything: 1", "--model.arch_kwargs", bomb
    )


@pytest.mark.parametrize(
    ("files", "parents", "values", "message"),
    [(30, 1, 0, "more than 20 deep"), (15, 2, 0, "more than 200 files"), (5, 1, 30, "more than 100,000 values")],
)
def test_the_limits_hold_for_a_config_together_with_its_parents(files, parents, values, message):
    bulk = f"model.frozen: [&a {[0] * 100}, &b [{'*a,' * 10}], {'*b,' * values}]\n" * bool(values)
    for at in range(files):
        Path(f"{at}.yaml").write_text(f"{bulk}extends: {[f'{at + 1}.yaml'] * parents}")
    Path(f"{files}.yaml").write_text("run_dir: a")
    assert message in refusal_of("extends: 0.yaml")


def test_two_merges_and_a_list_of_shards_are_told_what_works():
    assert "join the two as <<: [*first, *second]" in refusal_of("model:\n  <<: {lr: 1}\n  <<: {eps: 1}")
    assert "name their folder, or a pattern" in refusal_of("data.train: [a.tar, b.tar]")


def test_only_a_plain_file_of_bounded_size_is_read():
    os.mkfifo("pipe.yaml")
    write_hollow("huge.yaml", PAST_THE_BOUND)
    assert "pipe.yaml is not a regular file" in refusal_of("extends: pipe.yaml")
    assert "/dev/zero is not a regular file" in refusal_of("extends: /dev/zero")
    with bounded():
        assert "huge.yaml is larger than 1 MiB" in refusal_of("extends: huge.yaml")


def test_no_more_problems_are_sought_than_anyone_would_read():
    said = refusal_of("".join(f"key{at}: 1\n" for at in range(500))).splitlines()
    assert (len(said), said[-1]) == (limits.MOST_PROBLEMS + 1, "and more")


@given(PLAIN_DATA)
@example(["08", "1e3", "1_0e1", "-.5", "1e999", "a\u3000", "\x85", "<<", {"<<": 1}])
def test_what_is_written_reads_back_the_same_from_a_file_and_from_a_flag(value):
    assert parse_yaml(dump_yaml({"key": value}).encode(), "a.yaml") == {"key": value}
    ((flag,),) = layers_from([f"--model.init_args.x={flag_text('model.init_args.x', value)}"])
    assert flag.value == value


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_is_plain_data_or_is_refused_with_a_line(text):
    try:
        content = parse_yaml(text.encode(), "a.yaml")
    except InputError as error:
        content = int(str(error).split(":")[1])
        assert 1 <= content <= len(text.splitlines()) + 1
    assert parse_yaml(dump_yaml({"key": content}).encode(), "b.yaml") == {"key": content}
