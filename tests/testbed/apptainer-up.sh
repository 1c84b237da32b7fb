#!/bin/bash
# Apptainer plus a registry-free Debian base image. Needs root and micromamba.
#   apptainer-up.sh up      installs $STATE/bin/{singularity,apptainer} and bootstraps $STATE/rootfs
#   apptainer-up.sh build OUT.sif DEF [OPTION...]   builds DEF on that base, as the user nobody and in a copy of
#                           this checkout; its header must be "Bootstrap: {{ BOOTSTRAP }}" and "From: {{ BASE }}"
#   apptainer-up.sh dockerfile OUT.sif CONTEXT [OPTION...]   builds CONTEXT/Dockerfile ("ARG BASE") with
#                           buildah on that base and converts it
#   apptainer-up.sh mount IMAGE.sif   mounts its files at $STATE/image. Containers of that folder share one page
#                           cache; each container of the file would unpack torch anew
#   apptainer-up.sh down    removes $STATE's installation (there is no daemon)
set -euo pipefail
STATE=${STATE:-${TMPDIR:-/tmp}/pretrain-apptainer}
# shellcheck source=testnet.sh
. "$(dirname "$(readlink -f "$0")")/testnet.sh"
# shellcheck disable=SC1091
SUITE=${SUITE:-$(. /etc/os-release; echo "$VERSION_CODENAME")}
CA=/etc/ssl/certs/ca-certificates.crt

wheel_folder() { # the folder that holds the last file:// index in pip's settings, if there is one
  local index
  index=$(python3 -m pip config get global.extra-index-url 2>/dev/null | grep -o 'file://[^ ]*' | tail -n 1) || return 1
  dirname "${index#file://}"
}

up() {
  mkdir -p "$STATE/bin"
  [[ -x $STATE/env/bin/apptainer ]] || micromamba create -q -y -p "$STATE/env" -c conda-forge apptainer
  local name mirror
  # Wrappers, because batch jobs may start with a bare environment. Apptainer looks for mksquashfs and
  # squashfuse on PATH, and as root asks for every capability; a sandbox may lack CAP_SYS_RESOURCE.
  for name in apptainer singularity; do
    [[ ! -x $STATE/bin/$name ]] || continue  # another build may be using it
    install -m 755 /dev/stdin "$STATE/bin/$name" <<EOF
#!/bin/sh
[ "\$(id -u)" != 0 ] || export APPTAINER_DROP_CAPS=CAP_SYS_RESOURCE
PATH="$STATE/env/bin:\$PATH" exec "$STATE/env/bin/$name" "\$@"
EOF
  done
  [[ ! -d $STATE/rootfs ]] || return 0
  apt_need debootstrap
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $SUITE" 'Identifier: Packages' | sed -n 1p)
  rm -rf "$STATE/rootfs.new"
  unshare --mount debootstrap --variant=minbase --include=ca-certificates,python3,python3-venv,python3-pip,python-is-python3 \
    "$SUITE" "$STATE/rootfs.new" "${mirror:?apt names no mirror for $SUITE}" >"$STATE/debootstrap.log"
  rm -f "$STATE"/rootfs.new/var/cache/apt/archives/*.deb
  mkdir -p "$STATE"/rootfs.new/mnt/wheels; touch "$STATE/rootfs.new/mnt/ca.crt" # build binds need existing targets
  mv "$STATE/rootfs.new" "$STATE/rootfs"
}

build() {
  local out=$1 def=$2 wheels binds=(--bind "$CA:/mnt/ca.crt:ro") home=$STATE/user; shift 2
  local as_user=(setpriv --reuid=nobody --regid=nogroup --clear-groups env -C "$home/checkout" "HOME=$home" "TMPDIR=$home" "APPTAINER_CONFIGDIR=$home")
  if wheels=$(wheel_folder); then binds+=(--bind "$wheels:/mnt/wheels:ro"); fi
  rm -rf "$home"
  install -d -o nobody "$home" "$home"/{base,checkout}
  # The user owns both, as after a pull and a clone.
  tar -C "$STATE/rootfs" --exclude='./dev/*' -c . | "${as_user[@]}" tar -C "$home/base" -xp
  git ls-files -z --cached --others --exclude-standard | tar --ignore-failed-read -c .git --null -T - | "${as_user[@]}" tar -xp
  # %post gets a clean environment except APPTAINERENV_*; neither that nor the binds stay in the image.
  "${as_user[@]}" APPTAINERENV_PIP_CERT=/mnt/ca.crt APPTAINERENV_PIP_EXTRA_INDEX_URL=file:///mnt/wheels/simple \
    "$STATE/bin/apptainer" build "${binds[@]}" --build-arg BOOTSTRAP=localimage --build-arg "BASE=$home/base" \
    --mksquashfs-args "${SQUASH:--comp lz4}" "$@" "$home/image.sif" "$def"
  mv "$home/image.sif" "$out"
  rm -rf "$home"
}

bah() { buildah --root "$STATE/buildah/root" --runroot "$STATE/buildah/run" --storage-driver overlay "$@"; }

dockerfile() {
  local out=$1 context=$2 c wheels binds=(-v "$CA:/mnt/ca.crt:ro" -v "$STATE/pip.conf:/etc/pip.conf:ro"); shift 2
  apt_need buildah
  if ! bah inspect --type image localhost/base >/dev/null 2>&1; then
    c=$(bah from scratch)
    bah add -q "$c" "$STATE/rootfs" /
    bah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$c"
    bah commit -q --rm "$c" localhost/base
  fi
  printf '%s\n' '[global]' 'cert = /mnt/ca.crt' 'extra-index-url = file:///mnt/wheels/simple' >"$STATE/pip.conf"
  if wheels=$(wheel_folder); then binds+=(-v "$wheels:/mnt/wheels:ro"); fi
  # chroot isolation: crun does not support hybrid cgroups. Straight to an uncompressed folder: each copy is 7 GB.
  rm -rf "$STATE/oci"
  bah bud --isolation chroot --pull-never --disable-compression --build-arg BASE=localhost/base "${binds[@]}" \
    -t "oci:$STATE/oci" "$@" "$context"
  "$STATE/bin/apptainer" build --force --disable-cache --mksquashfs-args "${SQUASH:--comp lz4}" "$out" "oci:$STATE/oci"
  rm -rf "$STATE/oci"
}

mount_image() {
  local offset
  offset=$("$STATE/bin/apptainer" sif list "$1" | awk -F'|' '/Squashfs/ { print $4 + 0 }')
  mkdir -p "$STATE/image"
  mount -t squashfs -o "ro,loop,offset=$offset" "$1" "$STATE/image"
}

case ${1:-up} in
  up) up ;;
  build) shift; up; build "$@" ;;
  dockerfile) shift; up; dockerfile "$@" ;;
  mount) mount_image "$2" ;;
  down)
    ! mountpoint -q "$STATE/image" || umount --lazy "$STATE/image"
    ! mountpoint -q "$STATE/buildah/root/overlay" || umount "$STATE/buildah/root/overlay"
    rm -rf --one-file-system "${STATE:?}"/{bin,env,rootfs,rootfs.new,debootstrap.log,buildah,oci,pip.conf,user} ;;
  *) echo "usage: $0 up | build OUT.sif DEF [OPTION...] | dockerfile OUT.sif CONTEXT [OPTION...] | mount IMAGE.sif | down" >&2; exit 2 ;;
esac
