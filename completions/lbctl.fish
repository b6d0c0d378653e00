# lbctl writes the rest itself, so that it always matches the installed version.
LBCTL_COMPLETE=fish lbctl | source
