#!/bin/sh
# The image's commands are links to this file. Singularity hands a container the host's whole environment.

# Unset as well as ignored, because libraries start Pythons of their own. The venv already ignores ~/.local.
unset PYTHONPATH PYTHONHOME

# `module load gcc` names a compiler that is not in the image.
command -v "${CC:-}" >/dev/null || unset CC
command -v "${CXX:-}" >/dev/null || unset CXX

# So does a host name certificates that are not, and then no download works. launch/ binds them.
[ -e "${SSL_CERT_FILE:-}" ] || unset SSL_CERT_FILE
[ -e "${REQUESTS_CA_BUNDLE:-}" ] || unset REQUESTS_CA_BUNDLE
[ -e "${CURL_CA_BUNDLE:-}" ] || unset CURL_CA_BUNDLE
[ -e "${PIP_CERT:-}" ] || unset PIP_CERT
(IFS=: && for folder in ${SSL_CERT_DIR:-}; do [ ! -e "$folder" ] || exit 0; done && exit 1) || unset SSL_CERT_DIR

# Triton asks ldconfig for libcuda, and ldconfig does not know what --nv has bound.
if [ -e /.singularity.d/libs/libcuda.so.1 ]; then
  export TRITON_LIBCUDA_PATH="${TRITON_LIBCUDA_PATH:-/.singularity.d/libs}"
fi

python=/usr/local/pretrain/venv/bin/python
case ${0##*/} in
  python | python3) exec "$python" "$@" ;;
  tensorboard) exec "$python" -I -m tensorboard.main "$@" ;;
  torchrun) exec "$python" -I -m torch.distributed.run "$@" ;;
  pip) exec "$python" -I -m pip "$@" ;;
  *) exec "$python" -I -m pretrain "$@" ;;
esac
