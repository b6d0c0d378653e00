#!/usr/bin/env bash
# A deploy job: the file sets the load balancer, and a rollout sets the members. It is safe to rerun.
#
#   ci-job.sh FILE POOL ADDRESS:PORT...
set -euo pipefail
file=$1 pool=$2

lbctl validate -f "$file"
lbctl apply -f "$file" --prune
lbctl pool rollout "$pool" --to "${@:3}"
lbctl wait pool "$pool" --for online --min $(($# - 2))
