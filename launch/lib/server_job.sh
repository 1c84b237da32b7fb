#!/bin/bash
# shellcheck disable=SC2034  # for container.sh
# A campaign's job on a server: server_job.sh NAME ARGUMENT... It stays for the whole run, so that NAME can be found.

# shellcheck source=base.sh
. "$(dirname "$0")/base.sh"
. "$launch/lib/container.sh"

arguments=("${@:2}") log=()
find_runtime
derive_binds
ask_pretrain log job log -- "${arguments[@]}" || exit
pretrain_exec campaign job $$ "${arguments[@]}" >>"${log[0]}" 2>&1 &
pid=$!
trap 'kill -TERM $pid 2>/dev/null' TERM INT USR1 USR2 HUP
wait_out $pid
