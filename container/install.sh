#!/usr/bin/env bash
# Installs pretrain into a Debian or Ubuntu base. Both Dockerfile and apptainer.def run this.
#   install.sh dependencies   reads TORCH and TORCH_INDEX
#   install.sh package        reads COMMIT
# They are two steps so that Docker can keep the first, which is large, when only the code changes.
set -euo pipefail
umask 022
cd "$(dirname "$0")/.."

# Not under /opt, which some sites bind over.
PREFIX=/usr/local/pretrain
PYTHON=$PREFIX/venv/bin/python
TORCH=${TORCH:-cu130}
TORCH_INDEX=${TORCH_INDEX:-auto}
export PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

fail() { echo "error: $*" >&2; exit 2; }
pip_install() { "$PYTHON" -m pip install --no-compile --progress-bar off "$@"; }
folder() { "$1" -c "import sysconfig; print(sysconfig.get_path('$2'))"; }

# Some packages ship files for newer Pythons, which do not compile and are never imported.
precompile() { "$PYTHON" -m compileall -qq -j 0 "$@" || true; }

check_arguments() {
  [[ $TORCH =~ ^(cu130|cu126|cpu|base)$ ]] || fail "TORCH is $TORCH. Use one of: cu130, cu126, cpu, base."
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || fail "BASE needs python3, 3.11 or newer."
  [[ $TORCH == base ]] || return 0
  python3 -c 'import sys, torch, torchvision; sys.exit([int(n) for n in torch.__version__.split(".")[:2]] < [2, 11])' ||
    fail "TORCH=base needs a BASE with torchvision and torch 2.11 or newer."
}

install_system_packages() {
  local packages=(g++)  # for torch.compile
  [[ -e $(folder python3 include)/Python.h ]] || packages+=(python3-dev)
  python3 -c 'import ensurepip' 2>/dev/null || packages+=(python3-venv)
  # Without these NCCL falls back to TCP in silence. An NGC base has its own, newer ones.
  [[ $(/sbin/ldconfig -p) == *libibverbs.so.1* ]] || packages+=(libibverbs1 ibverbs-providers ibverbs-utils librdmacm1)
  # A build without root has no second user for apt to become.
  apt-get -o APT::Sandbox::User=root update -qq
  DEBIAN_FRONTEND=noninteractive apt-get -o APT::Sandbox::User=root install -y -qq --no-install-recommends \
    "${packages[@]}" >/dev/null
  apt-get clean
  rm -rf /var/lib/apt/lists/*
}

requirements() { # all but torch and torchvision, of which an NGC base has pre-releases
  "$PYTHON" - <<'EOF'
import re, tomllib
with open("pyproject.toml", "rb") as file:
    project = tomllib.load(file)["project"]
extras = project["optional-dependencies"]
lines = project["dependencies"] + extras["heic"] + extras["parquet"] + extras["tiff"]
print(*(line for line in lines if not re.match(r"torch(vision)?\b", line)), sep="\n")
EOF
}

install_over_base_torch() {
  local kept=$PREFIX/kept.txt
  python3 -c 'import site; print(*(f"import site; site.addsitedir({p!r})" for p in site.getsitepackages()), sep="\n")' \
    >"$(folder "$PYTHON" purelib)/base.pth"
  # These were compiled against each other. Our own pins could contradict the base's, so they are left out.
  python3 -c 'from importlib.metadata import version
for name in "torch", "torchvision", "numpy": print(f"{name}=={version(name)}")' >"$kept"
  requirements | pip_install --constraint "$kept" --requirement /dev/stdin
}

install_pinned() {
  local index=() cuda
  if [[ $TORCH_INDEX != auto ]]; then
    index=(--index-url "$TORCH_INDEX")
  elif [[ $TORCH != cu130 ]]; then
    index=(--index-url "https://download.pytorch.org/whl/$TORCH")
  fi
  # Only these two come from that index: it has few versions of what they depend on.
  pip_install --constraint container/constraints.txt --no-deps "${index[@]}" torch torchvision
  requirements | pip_install --constraint container/constraints.txt --requirement /dev/stdin torch torchvision
  cuda=$("$PYTHON" -c 'import torch; print(torch.version.cuda or "")')
  cuda=${cuda:+cu${cuda/./}}
  [[ ${cuda:-cpu} == "$TORCH" ]] || fail "TORCH is $TORCH, but the index gave a ${cuda:-cpu} build. Check TORCH_INDEX."
}

install_dependencies() {
  check_arguments
  install_system_packages
  python3 -m venv "$PREFIX/venv"
  if [[ $TORCH == base ]]; then install_over_base_torch; else install_pinned; fi
  # The python:slim images come without the standard library's .pyc files.
  precompile "$(folder "$PYTHON" purelib)" "$(folder "$PYTHON" stdlib)"
}

install_package() {
  local package name
  pip_install --no-deps .
  package=$(folder "$PYTHON" purelib)/pretrain
  echo "${COMMIT:-}" >"$package/COMMIT"
  precompile "$package"
  install -D -m 755 container/entry.sh "$PREFIX/bin/pretrain"
  for name in python python3 pip tensorboard torchrun; do ln -s pretrain "$PREFIX/bin/$name"; done
  ln -s "$PREFIX/bin/pretrain" /usr/local/bin/pretrain  # for a caller who sets PATH
  "$PREFIX/bin/python" -B -c 'import cv2, imagecodecs, lightning, numba, pillow_heif, pyarrow, tifffile, timm, torchvision'
  "$PREFIX/bin/pretrain" --version
}

case ${1:-} in
  dependencies) install_dependencies ;;
  package) install_package ;;
  *) fail "usage: $0 dependencies | package" ;;
esac
