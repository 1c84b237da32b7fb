#!/bin/bash
# session.sh OWNER COMMAND...: leads the session of a container, which pauses and dies with the process OWNER.
# On descriptor 6 it gives the session's number, and in the end "runtime" and the command's exit status.
# It sets no variable, since the environment is the user's.
set +eu

follow() {
  local stat paused=
  trap '' TERM HUP USR1 USR2
  while read -r stat <"/proc/$1/stat" && [[ ${stat##*) } != Z* ]]; do
    if [[ ${stat##*) } == T* ]]; then
      kill -STOP -- -$$ && paused=yes
    elif [[ -n $paused ]]; then
      kill -CONT -- -$$ && paused=
    fi
    sleep 0.5
  done
  pkill -KILL -s $$
}

trap : TERM INT HUP USR1 USR2 PIPE
set -m # a process group of its own, which goes on while the rest is paused
follow "$1" </dev/null &>/dev/null 5>&- 6>&- &
set +m
echo $$ >&6
"${@:2}"
echo "runtime $?" >&6
