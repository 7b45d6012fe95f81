#!/bin/sh
# Runs a scan through the Ray Jobs API and waits for its estimate.
# Usage: jobs/submit.sh CONFIG [JOBS_URL], with the cluster's token in RAY_AUTH_TOKEN.
set -eu

export CANSWEEP_ADDRESS="${2:-http://127.0.0.1:8265}"
id=$(cansweep submit "$1")
echo "Submitted $id. The scan goes on if you stop following it."
cansweep logs --follow "$id"
cansweep kt "$id"
