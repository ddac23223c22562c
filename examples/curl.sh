#!/usr/bin/env bash
# Stores a folder as a batch, changes it, finds it and downloads it: curl.sh FOLDER OUT
set -euo pipefail

collection=${BATCHVAULT_URL:-http://127.0.0.1:8080}/v1/collections/claims
batch=$collection/batches/CL-2026-0042
api() { curl --silent --show-error --fail-with-body --header "Authorization: Bearer $BATCHVAULT_TOKEN" "$@"; }

# The whole folder becomes one version. Sending it again changes nothing, so a retry is safe.
tar -C "$1" -cf - . | api -X POST -T - "$batch?attribute=policy=P-1881"

# Every change is a new version.
api -X PATCH -d '{"attributes": {"status": "approved"}}' "$batch"
api "$batch/versions"

api --get --data-urlencode 'where=policy=P-1881' "$collection/batches"

# With its version in the URL, a download that breaks off can go on with -C -.
api -C - -o "$2.zip" "$batch/archive?version=1"
unzip -q "$2.zip" -d "$2"
