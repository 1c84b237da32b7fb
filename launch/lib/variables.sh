# shellcheck shell=bash disable=SC2154  # base.sh sets launch
# Keeps the scripts' variables apart from those of the same name in the environment or a site's code.
# Theirs are put aside, and are back in place for a site's code and for the programs that we start.

# Every lower-case name that a script sets or reads.
mapfile -t OWN_VARIABLES < <(
  LC_ALL=C grep -ohE '\$\{?[#!]?[a-z][a-z0-9_]*|\b[a-z][a-z0-9_]*\+?=' "$launch"/lib/*.sh "$launch"/{campaign,cleanup,local,submit}.sh |
    tr -d '{#!+=$' | cat - <(printf '%s\n' "${SITE_SETTINGS[@]#*:}") | sort -u | grep -vx launch
)
unset _theirs
declare -gA _theirs=()

put_aside() {
  local _name
  for _name; do [[ -z ${!_name+set} ]] || _theirs[$_name]=$(declare -p "$_name"); done
}

put_aside "${OWN_VARIABLES[@]}"
unset "${OWN_VARIABLES[@]}"

# as_site NAMES COMMAND...: it can change the site's settings and NAMES, and read launch, site and job_id.
as_site() {
  local _name _status _hidden=() _shared=" ${SITE_SETTINGS[*]#*:} $1 site job_id "
  local launch=$launch site=${site-} job_id=${job_id-}
  for _name in "${OWN_VARIABLES[@]}"; do [[ $_shared == *" $_name "* ]] || _hidden+=("$_name"); done
  local "${_hidden[@]}"
  for _name in "${_hidden[@]}"; do eval "${_theirs[$_name]-}"; done
  "${@:2}"
  _status=$?
  set +aefuC +o pipefail # a site may ask for these in its own lines
  put_aside "${_hidden[@]}"
  return $_status
}

# exec_outside PROGRAM WORD...: replaces this shell.
exec_outside() {
  local _name
  for _name in "${!_theirs[@]}"; do eval "${_theirs[$_name]}"; done
  exec -- "$@"
}
