# shellcheck shell=bash disable=SC2034,SC2154  # variables are shared with errand.sh
# A server without a scheduler, for a campaign. A job is a detached server_job.sh, and the queue is the process table.

scheduler=local check=full gpus=0
[[ $errand != describe ]] || ! nvidia-smi -L 2>/dev/null | grep -q '^GPU' || gpus=1

list_jobs() {
  local file pid script name session
  while IFS= read -r file; do
    pid=${file//[^0-9]/}
    { read -r -d '' _ && IFS= read -r -d '' script && read -r -d '' name; } 2>/dev/null <"$file" || continue
    read -r _ _ _ _ _ session _ 2>/dev/null <"/proc/$pid/stat" || continue
    # Its subshells have the same command line.
    [[ $script != */server_job.sh || $session != "$pid" || $name == *[[:space:]]* ]] || echo "$pid $name"
  done < <(grep -lsaF /server_job.sh /proc/[0-9]*/cmdline)
}

submit_job() {
  local -A given=()
  local devices=(--trainer.accelerator=cpu)
  while [[ $1 =~ ^--([a-z]+)=(.*)$ ]]; do given[${BASH_REMATCH[1]}]=${BASH_REMATCH[2]} && shift; done
  shift  # the --
  ((given[gpus] == 0)) || devices=("--gpus=free:${given[gpus]}" --wait_for_gpus)
  export PRETRAIN_CORES=${given[cores]} PRETRAIN_DEADLINE=${given[end]#@}
  exec_outside setsid bash "$launch/lib/server_job.sh" "${given[name]}" "$@" "${devices[@]}" \
    </dev/null >>"${given[logs]}/${given[name]}.out" 2>&1 &
  echo "submitted job $!. "
}

cancel_jobs() { kill -TERM "$@"; }
