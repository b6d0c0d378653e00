#!/usr/bin/env bash
# Upgrades a pool's members in place, one at a time. It stops at the first that does not come back.
#
#   rolling-deploy.sh POOL COMMAND...     COMMAND is given each member's address and port
set -euo pipefail
pool=$1
shift

members=$(lbctl member list "$pool" -o json | jq -r '.[] | select(.admin_state_up) | "\(.id) \(.address) \(.protocol_port)"')
while read -r id address port <&3; do
    # Another member must be there to take this one's share.
    lbctl wait pool "$pool" --for online --min 2
    lbctl member drain "$pool" "$id" --force-after 2m
    # A member that is disabled and enabled must pass its checks anew before it gets a client.
    lbctl member disable "$pool" "$id"
    "$@" "$address" "$port"
    lbctl member enable "$pool" "$id"
    lbctl wait member "$pool" "$id" --for online
done 3<<<"$members"
