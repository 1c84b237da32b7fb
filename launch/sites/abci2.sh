# shellcheck shell=bash disable=SC2034,SC2154  # launch/lib reads and sets these
# ABCI 2.0, whole nodes with 4 V100s: --account GROUP [--reservation ID]. From its documentation alone.
# A V100 needs an image built with TORCH=cu126, which torch 2.14 is the last release to have.
scheduler=sge
whole_nodes=rt_F gpus=4 cores=40 account_option=-g
start_by=mpirun scratch_variable=SGE_LOCALDIR

set_up() { module load singularitypro hpcx; }

site_request() {
  [[ -n $account ]] || refuse "ABCI needs your group: --account GROUP."
}
