#!/usr/bin/env bash
# Runs `cubefarm sweep` as a Slurm job, on one node or on several. The script's arguments are the sweep's:
#   sbatch --nodes=2 --gpus-per-node=4 cluster/sweep.sbatch calls.txt --out results
# Activate cubefarm's environment first. Every node must see it at the same path.
#SBATCH --job-name=cubefarm
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
# A minute before the time limit the sweep gets Ctrl-C, and writes its cache. The same command then resumes it.
#SBATCH --signal=B:INT@60
set -euo pipefail

if [ "$SLURM_JOB_NUM_NODES" = 1 ]; then
    exec cubefarm sweep "$@"
fi

# This job's Ray has a token, a port and a folder of its own, so it can share nodes with another's.
# Slurm ends it with the job. Never add `ray stop`, which would end every Ray of yours on the node.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
port=$(python -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])')
folder=$(mktemp --dry-run /tmp/cubefarm-ray-XXXXXXXX)
head=$(hostname)
export port folder head RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_worker_niceness=0
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0 # else Ray holds the nodes for 30 s after the sweep
# These find a lost node in 10 s, not 60.
export RAY_health_check_period_ms=1000 RAY_health_check_timeout_ms=2000 RAY_health_check_failure_threshold=5

start_node() {
    mkdir --mode=700 "$folder" || exit
    trap 'rm -rf "$folder"' EXIT
    trap : TERM # Slurm sends it to Ray too: wait for Ray, then clean up
    local role=(--address="$head:$port")
    if [ "$(hostname)" = "$head" ]; then
        role=(--head --port="$port" --temp-dir="$folder/ray" --include-dashboard=false --no-monitor)
    fi
    python -m cubefarm.cluster.with_devices ray start "${role[@]}" --block --object-store-memory=100000000 >/dev/null
}
export -f start_node
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 bash -c start_node &

# The other nodes join while the sweep runs.
for _ in {1..120}; do
    [ ! -e "$folder/ray/ray_current_cluster" ] || break
    sleep 1
done
exec cubefarm sweep "$@" --address "$head:$port"
