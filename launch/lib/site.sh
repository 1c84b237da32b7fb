# shellcheck shell=bash disable=SC2034,SC2154  # the other files read what a site sets
# Reads and checks a site's file, and sets a host up as it says. docs/clusters.md explains the settings.

# SCHEDULER:NAME is for that scheduler alone.
SITE_SETTINGS=(
  scheduler time gpus cores cores_per_gpu memory memory_per_gpu account queue reservation request
  start_by runtime binds scratch_variable margin_seconds check
  slurm:gpu_type pbs:{account_option,chunk_extras}
  sge:{account_option,pe,one_node_pe,whole_nodes,gpu_resource,memory_resource}
)
SITE_BYTES=65536

# site_file NAME | FILE
site_file() {
  local file
  file=$(with_home "$1")
  if [[ $file != */* ]]; then
    file=$launch/sites/${file%.sh}.sh
    [[ -f $file || ! -f $1 ]] || file=$1
  fi
  [[ $file == /* ]] || file=$PWD/$file
  printf %s "$file"
}

# load_site NAME | FILE: its settings and functions, and those of its scheduler.
load_site() {
  local -A line_of=()
  site=$(site_file "$1")
  [[ -f $site ]] || refuse "there is no site $1. Give a file's path, or one of: $(cd "$launch/sites" && echo *.sh | sed 's/\.sh//g')."
  [[ -r $site ]] || refuse "cannot read $site. Get access to it."
  (($(wc -c <"$site") <= SITE_BYTES)) || refuse "$site has over $SITE_BYTES bytes, so it is no site file."
  ! IFS= read -r -d '' _ <"$site" || refuse "$site:1: this is UTF-16, or no text. Save it as UTF-8."
  margin_seconds=60 check=full
  # shellcheck disable=SC2317,SC2329  # a site may replace them
  { set_up() { :; } && site_request() { :; }; }
  check_site_functions
  find_site_settings
  as_site "" read_site >&2 # a scheduler's listing may follow on standard output
  check_site_settings
  # shellcheck source=/dev/null
  . "$launch/lib/$scheduler.sh"
}

# shellcheck source=/dev/null
read_site() { . <(set +x && site_text); }

# Without a BOM, CRs, no-break spaces, and the wide spaces that get typed before a comment or at a line's ends.
site_text() {
  local blanks='(\xE3\x80\x80|[[:blank:]])+'
  LC_ALL=C sed -E '1s/^\xEF\xBB\xBF//; s/\xC2\xA0/ /g; s/\r$//; s/\r/\n/g' "$site" | LC_ALL=C sed -E "s/^$blanks/ /; s/$blanks(#|\$)/ \2/"
}

# The shell takes any function, and the last of two.
check_site_functions() {
  local code number name
  local -A defined=()
  code=$(site_text | LC_ALL=C sed -E 's/(^|\s)#.*//')
  while IFS=: read -r number name; do
    [[ -z ${defined[$name]} ]] || refuse "$site:$number: $name is also defined on line ${defined[$name]}. Keep one."
    defined[$name]=$number
    [[ $name =~ ^(set_up|site_request|start_by_.+)$ || $(grep -aow -e "$name" <<<"$code" | wc -l) -gt 1 ]] ||
      refuse "$site:$number: nothing calls $name. A site can have set_up, site_request and start_by_NAME."
  done < <(grep -anoE '^\s*(function\s+[[:alnum:]_-]+|[[:alnum:]_-]+\s*\(\s*\))' <<<"$code" | sed -E 's/:\s*function\s/:/; s/[[:space:]()]//g')
}

# Fills line_of from a trace of the file, which tells what the shell makes of its quotes and branches.
find_site_settings() {
  local LC_ALL=C said exported='' number name lines=()
  local complaint='^/[a-z/]+/fd/[0-9]+: line ([0-9]+): (.*)' step='^\++/[a-z/]+/fd/[0-9]+:source:([0-9]+): (.*)'
  local in_branch='^ |&&|\|\||;;|(^|[ ;])(then|else) '
  mapfile -t -O 1 lines < <(site_text)
  while IFS= read -r said; do
    [[ ! $said =~ $complaint ]] || refuse "$site:${BASH_REMATCH[1]}: ${BASH_REMATCH[2]}." \
      "Write name=value, with quotes around a value that has spaces. Commands go in set_up."
    [[ $said =~ $step ]] || continue
    number=${BASH_REMATCH[1]} said=${BASH_REMATCH[2]}
    [[ $said != export\ * ]] || exported+="${said#export} "
    [[ $said =~ ^([A-Za-z][A-Za-z0-9_]*)(\+?)= ]] || continue
    name=${BASH_REMATCH[1]} said=${BASH_REMATCH[2]}
    # A branch may replace a default, and may be taken only on a compute node.
    ! is_site_setting "$name" || [[ -z ${line_of[$name]} || $said == + || ${lines[number]} =~ $in_branch ]] ||
      refuse "$site:$number: $name is also set on line ${line_of[$name]}. Keep one."
    line_of[$name]=$number
  done < <(
    exec 2>&1 </dev/null >/dev/null
    PS4='+$BASH_SOURCE:$FUNCNAME:$LINENO: '
    set -x
    as_site "" read_site
  )
  # Other variables are the site's own if they are exported, or in capitals. But a QUEUE that nothing reads is a slip.
  for name in "${!line_of[@]}"; do
    ! is_site_setting "$name" || continue
    if [[ $exported != *[\ \']"$name"[\ =]* ]]; then
      [[ $name == "${name^^}" ]] || continue
      ! is_site_setting "${name,,}" || [[ "${lines[*]} " =~ \$\{?${name}[^A-Za-z0-9_] ]] || continue
    fi
    unset "line_of[$name]"
  done
}

is_site_setting() { [[ " ${SITE_SETTINGS[*]} " == *[\ :]"$1 "* ]]; }

check_site_settings() {
  local name path known=() number='(0|[1-9][0-9]{0,8})'
  for name in "${SITE_SETTINGS[@]}"; do [[ $name == *:* && $name != "$scheduler":* ]] || known+=("${name#*:}"); done
  [[ -z $scheduler ]] || site_needs scheduler 'slurm|pbs|sge' "slurm, pbs or sge"
  for name in "${!line_of[@]}"; do
    [[ " ${known[*]} " == *" $name "* || (-z $scheduler && " ${SITE_SETTINGS[*]} " == *":$name "*) ]] ||
      refuse "$site:${line_of[$name]}: $name is no setting${scheduler:+ for $scheduler}. There are: ${known[*]}."
  done
  [[ -n $scheduler ]] || refuse "$site must set scheduler to slurm, pbs or sge."
  for name in gpus cores memory memory_per_gpu; do site_needs "$name" "$number?" "a whole number with no unit"; done
  site_needs cores_per_gpu "$number?|auto" "a whole number with no unit, or auto"
  site_needs margin_seconds "$number" "a whole number"
  site_needs check 'full|quick' "full or quick"
  site_needs scratch_variable '([A-Za-z_][A-Za-z0-9_]*)?' "a variable's name, with no \$"
  type "start_by_$start_by" &>/dev/null || site_needs start_by '(srun|pbsdsh|qrsh|mpirun|ssh)?' "srun, pbsdsh, qrsh, mpirun or ssh"
  [[ -z $time ]] || seconds_in "$time" >/dev/null || site_needs time - "like 90m, 4h or 24:00:00"
  for path in "${!binds[@]}"; do
    [[ -n ${binds[path]} ]] || { unset "binds[path]" && continue; } # a variable that only compute nodes have
    binds[path]=$(with_home "${binds[path]}")
    [[ ${binds[path]} == /* ]] ||
      refuse "$site:${line_of[binds]}: binds needs whole paths, not ${binds[path]}. Put quotes around one that has spaces."
  done
}

# site_needs NAME PATTERN IN_WORDS
site_needs() { [[ ${!1} =~ ^($2)$ ]] || refuse "$site:${line_of[$1]:-1}: $1 must be $3, not ${!1:-empty}."; }

# On the login node and on every compute node, whose shell may not know `module` yet.
prepare_host() { as_site "" run_set_up || refuse "the set-up lines of $site or PRETRAIN_SETUP failed on $HOSTNAME."; }

run_set_up() {
  local script
  # Environment Modules and Lmod, and the files before them that set MODULEPATH.
  type module &>/dev/null || for script in /etc/profile.d/*.sh; do
    # shellcheck source=/dev/null
    [[ ! -r $script || ! ${script##*/} =~ module|lmod ]] || . "$script"
  done
  set_up && eval "${PRETRAIN_SETUP-}"
}

# A strict site may read an option that was not given. In any other, ${queue-default} must go on working.
run_site_request() {
  local key shared="nodes name walltime seconds end exclude logs select"
  if site_text | grep -qE '(^|[ ;{])set +(-[a-z]+ +)*-[a-z]*u|nounset'; then
    for key in "${SITE_SETTINGS[@]#*:}" $shared; do
      [[ $key == request || $key == binds ]] || printf -v "$key" %s "${!key}"
    done
  fi
  as_site "$shared" site_request
}
