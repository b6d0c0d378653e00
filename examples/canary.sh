#!/usr/bin/env bash
# Gives new members 10% of a pool's traffic, then half, then all. Exits 10 if it had to roll back.
#
#   [PAUSE=30s] canary.sh POOL ADDRESS:PORT...
set -euo pipefail

exec lbctl pool rollout "$1" --to "${@:2}" --steps 10,50,100 --pause "${PAUSE:-30s}" --max-error-rate 1%
