#!/bin/bash
# Runs a scan on several nodes. Two minutes before the wall time it stops and requeues itself.
# Usage: sbatch jobs/slurm.sbatch CONFIG DIR, with cansweep on PATH and DIR on a shared disk.
#SBATCH --job-name=cansweep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

config=$1
out=$2
# In the environment, never on a command line, where other users of the nodes could read it.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
address_of() { getent ahostsv4 "$1" | awk 'NR == 1 { print $1 }'; }
head_ip=$(address_of "${nodes[0]}")
port=$((20000 + SLURM_JOB_ID % 10000))
scratch=$(mktemp -d /tmp/cansweep.XXXXXX)
resources=(--num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}")

started=()
trap 'kill -TERM "${started[@]}" 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT
start_on() {
    srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$1" "${@:2}" >/dev/null &
    started+=($!)
}

start_on "${nodes[0]}" cansweep head --root "$scratch" --node-ip "$head_ip" --port "$port" \
    --include-dashboard=false --temp-dir="$scratch" "${resources[@]}"
for node in "${nodes[@]:1}"; do
    start_on "$node" cansweep worker --head "$head_ip:$port" --node-ip "$(address_of "$node")" "${resources[@]}"
done
until compgen -G "$scratch/session_latest/sockets/raylet" >/dev/null; do
    kill -0 "${started[0]}" # a head that failed to start ends the job
    sleep 1
done

# The batch script runs on the first node, beside the head.
cansweep run "$config" --out "$out" --ray-address "$head_ip:$port" &
scan=$!
out_of_time=false
trap 'out_of_time=true; kill -TERM "$scan"' USR1
status=0
wait "$scan" || status=$?
if $out_of_time; then
    wait "$scan" || true # all finished work is in DIR, so the requeued job resumes from there
    scontrol requeue "$SLURM_JOB_ID"
    exit 0
fi
exit "$status"
