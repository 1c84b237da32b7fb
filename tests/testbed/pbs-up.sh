#!/bin/bash
# A stand-in for a PBS cluster (head + NODES compute nodes, 2 fake GPUs each) on this machine. Needs root.
#   pbs-up.sh up | down | run COMMAND... (on head) | on HOST COMMAND... | kill HOST
set -euo pipefail
STATE=${STATE:-${TMPDIR:-/tmp}/pretrain-pbs}
HERE=$(dirname "$(readlink -f "$0")")
# shellcheck source=testnet.sh
. "$HERE/testnet.sh"
SPOOL=$(readlink -m "$STATE/pbs")
export PBS_CONF_FILE=$SPOOL/pbs.conf PATH=$SPOOL/bin:$PATH

up() {
  if host_pid head >/dev/null; then return; fi
  apt_need iproute2 procps python3
  net_down; rm -rf "$SPOOL"
  net_up
  mkdir -p "$SPOOL"/{bin,nodes}
  echo "PBS_EXEC=$SPOOL" >"$PBS_CONF_FILE"
  echo '{}' >"$SPOOL/jobs.json"
  local name h
  for name in qsub qstat qselect qdel pbsnodes pbsdsh pbs_tmrsh pbs_server pbs_mom; do
    printf '#!/bin/bash\nexec /usr/bin/python3 -I %q %q %s "$@"\n' "$HERE/pbs_stand_in.py" "$SPOOL" "$name" >"$SPOOL/bin/$name"
    chmod 755 "$SPOOL/bin/$name"
  done
  for h in $(compute_hosts); do on "$h" setsid -f pbs_mom </dev/null &>"$SPOOL/$h.log"; done
  for h in $(compute_hosts); do wait_for 30 test -e "$SPOOL/nodes/$h"; done
  on head setsid -f pbs_server </dev/null &>"$SPOOL/head.log"
}

act "$@"
