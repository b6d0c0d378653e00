#!/usr/bin/env bash
# Put this in /etc/letsencrypt/renewal-hooks/deploy/. Each certificate that certbot renews goes live
# with no reload, under the name of its directory in /etc/letsencrypt/live.
set -euo pipefail
name=$(basename "$RENEWED_LINEAGE")

lbctl cert create "$name" "$RENEWED_LINEAGE" --if-not-exists -q >/dev/null
lbctl cert update "$name" "$RENEWED_LINEAGE"
