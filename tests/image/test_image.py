"""Runs the two built images as a user would. `.ci/run` builds them for these tests."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.commands import PATIENCE_SECONDS, ROOT, events, own_kernels, require, result

pytestmark = pytest.mark.image

SHORT_FIT = [
    *("pretrain", "fit", "--config", "configs/smoke.yaml", "--trainer.max_steps", "4", "--model.warmup_steps", "1"),
    *("--data.train.init_args.classes", "4", "--data.num_workers", "1"),
]


def find_image(variable):
    require(shutil.which("singularity"), "singularity on PATH")
    require(os.path.isfile(os.environ.get(variable, "")), f"{variable} to name an image")
    return os.environ[variable]


@pytest.fixture
def def_image():
    return find_image("PRETRAIN_TEST_IMAGE")


@pytest.fixture
def docker_image():
    return find_image("PRETRAIN_TEST_DOCKER_IMAGE")


@pytest.fixture(params=["def_image", "docker_image"])
def image(request):
    return request.getfixturevalue(request.param)


def inside(image, *command, options=(), **env):
    """The output of a command that must succeed. Its home is the test's folder."""
    # Importing torch here has set a cache folder, which another user could not write to.
    host = {name: value for name, value in os.environ.items() if not name.startswith(("PRETRAIN_", "TORCHINDUCTOR_"))}
    done = subprocess.run(
        ["singularity", "exec", "--home", os.getcwd(), *options, image, *command],
        env=host | env,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_under(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_smoke_config_trains_and_records_the_commit(def_image):
    inside(def_image, "pretrain", "init", ".")
    inside(def_image, *SHORT_FIT, options=["--nv"])
    assert result("runs/smoke")["status"] == "finished"
    (start,) = events("runs/smoke", "attempt_start")
    assert re.fullmatch("[0-9a-f]{40}(-dirty)?", start["commit"])
    subprocess.run(["git", "-C", ROOT, "cat-file", "-e", start["commit"][:40]], check=True)
    assert os.path.samefile(start["image"], def_image)


def test_trains_offline_as_an_unknown_user_with_an_unwritable_home(docker_image, tmp_path):
    require(os.geteuid() == 0, "root, to become another user")
    inside(docker_image, "pretrain", "init", ".")
    (tmp_path / "runs").mkdir()
    os.chown(tmp_path / "runs", 54321, 54321)
    tmp_path.chmod(0o755)
    stranger = ["setpriv", "--reuid=54321", "--regid=54321", "--clear-groups", "env", "-u", "USER", "-u", "LOGNAME"]
    options = ["--contain", "--net", "--network", "none"]
    inside(docker_image, *stranger, *SHORT_FIT, options=options)
    assert result("runs/smoke")["status"] == "finished"
    assert Path("runs/smoke/result.json").stat().st_uid == 54321


def test_python_of_the_host_is_ignored(image, tmp_path):
    version = inside(image, "python", "-c", "import sysconfig; print(sysconfig.get_python_version())").strip()
    for folder in (tmp_path / "path", tmp_path / f".local/lib/python{version}/site-packages"):
        folder.mkdir(parents=True)
        for name in ("pretrain", "yaml", "sitecustomize", "usercustomize"):
            (folder / f"{name}.py").write_text("import os; os._exit(9)")
    poison = {"PYTHONPATH": str(tmp_path / "path"), "PYTHONHOME": str(tmp_path / "path")}
    child = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import pretrain, yaml'], check=True)"
    inside(image, "python", "-c", child, **poison)
    shutil.copy(tmp_path / "path/pretrain.py", tmp_path)  # only -I keeps the current folder out
    assert inside(image, "pretrain", "--version", **poison).startswith("pretrain ")


def test_init_writes_the_configs_and_job_scripts(image, tmp_path):
    inside(image, "pretrain", "init", "lab")
    for name in ("configs", "launch"):
        assert files_under(tmp_path / "lab" / name) == files_under(ROOT / name)
    assert os.access("lab/launch/submit.sh", os.X_OK)


def test_torch_compile_works_though_the_host_names_its_own_compiler(def_image, tmp_path):
    code = "import torch; x = torch.ones(9); assert torch.compile(lambda x: x * 2 + 1)(x).sum() == 27"
    inside(def_image, "python", "-c", code, CXX="/apps/gcc/bin/g++", **own_kernels())
    assert list(tmp_path.glob("kernels/**/*.so"))


def test_triton_finds_the_libcuda_that_nv_binds(def_image, tmp_path):
    (tmp_path / "libcuda.so.1").touch()
    code = "from triton.backends.nvidia.driver import libcuda_dirs; print(*libcuda_dirs())"
    bind = ["--bind", f"{tmp_path}/libcuda.so.1:/.singularity.d/libs/libcuda.so.1"]
    found = inside(def_image, "env", "-u", "LD_LIBRARY_PATH", "python", "-c", code, options=bind)
    assert found.strip() == "/.singularity.d/libs"


def test_has_the_verbs_libraries_and_no_libgl(image):
    inside(image, "python", "-c", "import ctypes, cv2; ctypes.CDLL('libibverbs.so.1'); ctypes.CDLL('libmlx5.so.1')")
    assert "mlx5.driver" in inside(image, "ls", "/etc/libibverbs.d")
    assert "libGL" not in inside(image, "/sbin/ldconfig", "-p")


def test_decodes_only_the_crop(image):
    code = "from pretrain.data.files.jpeg_windows import library; print(library())"
    assert inside(image, "python", "-c", code).startswith("libjpeg-turbo 3.")


def test_imports_compile_no_source(image):
    log = inside(image, "sh", "-c", "python -v -c 'import pretrain.cli.train, torch' 2>&1")
    assert re.search(r"code object from .*\.pyc", log)
    assert not re.findall(r"code object from .*\.py$", log, re.MULTILINE)


def test_both_images_have_the_pinned_versions_and_the_same_commit(def_image, docker_image):
    frozen = inside(def_image, "pip", "freeze")
    assert frozen == inside(docker_image, "pip", "freeze")
    unpinned = set(frozen.splitlines()) - set((ROOT / "container/constraints.txt").read_text().splitlines())
    assert not [line for line in unpinned if not re.match("nvidia|cuda|triton|pretrain", line)]
    commit = ["python", "-c", "from pretrain.host.provenance import provenance; print(provenance()['commit'])"]
    assert inside(def_image, *commit) == inside(docker_image, *commit)
