#!/bin/sh
# Prints this checkout's commit, with -dirty if what goes into the image differs from it. Outside git, prints nothing.
set -eu
cd "$(dirname "$0")/.."
[ -e .git ] || exit 0

# A build may run as root, and must then neither be refused nor write to the index.
ask_git() { git -c safe.directory="$(pwd -P)" --no-optional-locks "$@"; }

commit=$(ask_git rev-parse HEAD) || exit 0
changes=$(ask_git status --porcelain -- src configs launch container pyproject.toml)
echo "$commit${changes:+-dirty}"
