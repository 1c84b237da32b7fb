"""Site files as people type them."""

from pathlib import Path

import pytest

from tests.launch.shell import LAUNCH, in_library

CLEAN = """scheduler=pbs
gpus=4 time="24:00:00"
binds=("$HOME/my data" /scratch)
request=(-l walltime=1:00:00)
set_up() {
  echo loaded
}
"""
TYPED = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "japanese": "# 研究室の設定\n" + CLEAN.replace("pbs\n", "pbs\u3000# 表\n\u3000\n"),
    "no_break_spaces": CLEAN.replace("4 ", "4\xa0"),
    "tabs": "\t" + CLEAN.replace("4 ", "4\t").replace("  echo", "\techo"),
    "unquoted_time": CLEAN.replace('"24:00:00"', "24:00:00"),
    "tilde": CLEAN.replace('"$HOME/my data"', '~/"my data"'),
    "quoted_tilde": CLEAN.replace("$HOME", "~"),
    "branches": CLEAN.replace("gpus=4 ", "if false; then gpus=1; else gpus=4; fi\n").removesuffix("\n"),
    "own_names": "export http_proxy=x\nROOT=/scratch\nload() { :; }\nload\n" + CLEAN.replace(" /scratch", " $ROOT"),
    "exported_later": "no_proxy=a\nno_proxy=$no_proxy,b\nexport no_proxy\nexport TIME='%e s'\n" + CLEAN,
    "own_names_like_settings": "GPUS=4 TIME=24\n" + CLEAN.replace("=4", "=$GPUS").replace('"24', '"${TIME}'),
    "defaults_and_branches": CLEAN.replace("=4", "=1") + "true && gpus=2\ncase a in a) gpus=3 ;; esac\n"
    "if true; then\n\tgpus=4\nfi\n",
    "bind_of_compute_nodes": CLEAN.replace(" /scratch", ' "$PBS_LOCALDIR" /scratch'),
    "extends": '. "$launch/sites/pbs.sh"\n' + CLEAN + "false && gpus=2\n",
}
SHOW = 'load_site "$1"; prepare_host; printf "%s|" "$scheduler" "$gpus" "$time" "${binds[@]}" "${request[@]}"'


def load(content, expect=0):
    Path("my site.sh").write_bytes(content if isinstance(content, bytes) else content.encode())
    return in_library(SHOW, "~/my site.sh", HOME=str(Path.cwd()), expect=expect)


@pytest.mark.parametrize(
    "content", [CLEAN, *TYPED.values(), f"# 表\n{CLEAN}".encode("cp932")], ids=["clean", *TYPED, "shift_jis"]
)
def test_it_means_the_same_however_it_is_typed(content):
    assert load(content) == f"loaded\npbs|4|24:00:00|{Path.cwd()}/my data|/scratch|-l|walltime=1:00:00|"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cores=1 gpus=2", "gpus is also set on line 2"),
        ("\tqeue=big", "qeue is no setting for pbs. There are: scheduler time"),
        ("QUEUE=big", "QUEUE is no setting"),
        ("gpu_type=a100", "gpu_type is no setting for pbs"),
        ("queue = big", "queue: command not found. Write name=value"),
        ("runtime=/opt/my apps/singularity", "apps/singularity: No such file or directory. Write name=value, with"),
        ("binds+=(/my data)", "binds needs whole paths, not data"),
        ("memory=16gb", "memory must be a whole number with no unit, not 16gb"),
        ("scratch_variable=/tmp", "scratch_variable must be a variable's name"),
        ("start_by=rsh", "start_by must be srun"),
        ("account='lab", "unexpected EOF"),
        ("setup() { :; }", "nothing calls setup"),
        ("function set_up { :; }", "set_up is also defined on line 5"),
    ],
)
def test_a_mistake_is_named_with_its_line(line, message):
    assert f"my site.sh:8: {message}" in load(CLEAN + line + "\n", expect=2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        (CLEAN + "#" * 70_000, "over 65536 bytes"),
        ("", "must set scheduler"),
        ("scheduler=torque", ":1: scheduler must be"),
        ("schedular=pbs", ":1: schedular is no setting"),
        ("scheduler=pbs time=10:00", ":1: time must be like"),
    ],
    ids=range(6),
)
def test_what_is_no_site_is_refused(content, message):
    assert message in load(content, expect=2)


def test_the_manual_explains_every_setting():
    manual = (LAUNCH.parent / "docs/clusters.md").read_text()
    names = in_library('echo "${SITE_SETTINGS[@]#*:}"').split()
    assert "gpus" in names
    assert [name for name in names if f"`{name}`" not in manual] == []
