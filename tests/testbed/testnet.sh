# shellcheck shell=bash
# Test hosts on one machine; source this with STATE set to an empty or earlier-used folder.
# Each host has its own network, UTS, PID, IPC and mount namespace, /etc/hosts, /dev/shm and /run,
# and shares every other file (like NFS). The bridge lives inside "head", so the hosts have no
# route out and the machine's own network and /etc are untouched. Killing a host's init ends
# everything on it, which is both the teardown and a real node failure.
# One cluster runs on a machine at a time. If LIFELINE is the number of a pipe's reading end, the hosts
# end when its writer does.
NODES=${NODES:-2}
SUBNET=${SUBNET:-10.77.0}

compute_hosts() { seq -f 'node%g' "$NODES"; }

host_pid() { # prints the pid of a live host's init; the start time guards against pid reuse
  local pid started
  read -r pid started 2>/dev/null <"$STATE/$1.pid" || return 1
  [[ $(cut -d' ' -f22 "/proc/$pid/stat" 2>/dev/null) == "$started" ]] || return 1
  [[ $(cut -d' ' -f3 "/proc/$pid/stat" 2>/dev/null) != Z ]] && echo "$pid"
}

on() { # on HOST COMMAND...
  local pid
  pid=$(host_pid "$1") || { echo "host $1 is not up" >&2; return 1; }
  shift
  nsenter -t "$pid" -n -u -p -i -m env -C "$PWD" "$@"
}

wait_for() { # wait_for SECONDS COMMAND...
  local deadline=$((SECONDS + $1)); shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { echo "timed out waiting for: $*" >&2; return 1; }
    sleep 0.2
  done
}

host_start() {
  local name=$1 parent pid
  rm -f "$STATE/$name.ready"
  # shellcheck disable=SC2016
  setsid unshare --net --uts --ipc --mount --pid --fork --mount-proc bash -ec '
    cd /; hostname "$1"; ip link set lo up
    mount --bind "$2/hosts" /etc/hosts
    mount --bind "$2/resolv.conf" /etc/resolv.conf
    mount -t tmpfs -o size=2G tmpfs /dev/shm; mount -t tmpfs -o size=256M,mode=755 tmpfs /run
    touch "$2/$1.ready"
    [[ -z ${LIFELINE-} ]] || { read -ru "$LIFELINE"; exit; }
    while :; do sleep infinity & wait || :; done' init "$name" "$STATE" </dev/null >"$STATE/$name.log" 2>&1 &
  parent=$!
  wait_for 10 test -e "$STATE/$name.ready"
  pid=$(pgrep -P "$parent")
  echo "$pid $(cut -d' ' -f22 "/proc/$pid/stat")" >"$STATE/$name.pid"
}

net_up() {
  local i
  exec 7>>/run/lock/pretrain-test-cluster # the hosts inherit the lock, so it lasts as long as they do
  flock -n 7 || { echo "waiting for this machine's other test cluster to end" >&2 && flock 7; }
  mkdir -p "$STATE"; chmod 755 "$STATE"
  : >"$STATE/resolv.conf"
  { echo "127.0.0.1 localhost"; echo "$SUBNET.254 head"
    for i in $(seq "$NODES"); do echo "$SUBNET.$i node$i"; done; } >"$STATE/hosts"
  host_start head
  on head sh -ec "ip link add br0 type bridge; ip addr add $SUBNET.254/24 dev br0; ip link set br0 up"
  for i in $(seq "$NODES"); do
    host_start "node$i"
    ip link add "v$i" netns "$(host_pid head)" type veth peer name eth0 netns "$(host_pid "node$i")"
    on head ip link set "v$i" master br0 up
    on "node$i" sh -ec "ip addr add $SUBNET.$i/24 dev eth0; ip link set eth0 up"
  done
}

host_gone() { ! host_pid "$1"; }
host_kill() {
  local pid
  if pid=$(host_pid "$1"); then kill -KILL "$pid"; wait_for 20 host_gone "$1"; fi
  rm -f "$STATE/$1.pid" "$STATE/$1.ready"
}

net_down() {
  local f
  for f in "$STATE"/*.pid; do [[ ! -e $f ]] || host_kill "$(basename "$f" .pid)"; done
}

apt_need() { # installs what is missing
  # shellcheck disable=SC2016
  [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed) != "$#" ]] || return 0
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y -qq --no-install-recommends "$@" >/dev/null
}

act() { # the actions of every cluster's script, which defines up
  case ${1:-up} in
    up) up ;;
    down) net_down ;;
    run) shift; on head "$@" ;;
    on) shift; on "$@" ;;
    kill) host_kill "$2" ;;
    *) echo "usage: $0 up | down | run COMMAND... | on HOST COMMAND... | kill HOST" >&2; exit 2 ;;
  esac
}
