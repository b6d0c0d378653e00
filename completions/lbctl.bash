# shellcheck shell=bash disable=SC1090
# lbctl writes the rest itself, so that it always matches the installed version.
source <(LBCTL_COMPLETE=bash lbctl)
