# shellcheck shell=bash disable=SC2034,SC2154  # launch/lib reads and sets these
# ABCI 3.0, whole nodes with 8 H200s: --account GROUP [--reservation R1234]. From its documentation alone.
scheduler=pbs
queue=rt_HF gpus=8 cores=192 account_option=-P
request=(-k oe)     # or the scheduler's log appears only after the job
start_by=mpirun scratch_variable=PBS_LOCALDIR

set_up() { module load hpcx; }

site_request() {
  [[ -n $account ]] || refuse "ABCI needs your group: --account GROUP."
  select=$nodes RTYPE=${reservation:+$queue}
}
