#!/usr/bin/env bash
# Runs one dsgd command on a Ray cluster that is this job's alone. With dsgd's environment active:
#
#   sbatch --nodes=4 --gpus-per-node=2 deploy/slurm.sbatch sweep my_space.yaml
#
# Options given to sbatch win over these.
#SBATCH --job-name=dsgd
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@60
#SBATCH --open-mode=append
#SBATCH --requeue
set -euo pipefail

: "${SLURM_JOB_ID:?submit this script with sbatch}"
if ! command -v dsgd >/dev/null; then
  echo "error: dsgd is not on PATH. Activate its environment, then call sbatch." >&2
  exit 2
fi
(($#)) || set -- sweep quickstart

# A job's folder has a known name, so that the job can resume it when it is requeued.
overrides=("cluster.nodes=$SLURM_JOB_NUM_NODES")
name=slurm-$SLURM_JOB_ID results=results previous='' kept=()
for argument; do
  case $previous:$argument in
  --results:*) results=$argument ;;
  *:--results=*) results=${argument#--results=} ;;
  *:name=*) name=${argument#name=} ;;
  --mirror:* | *:--mirror | *:--mirror=* | *:--json | *:--verbose) kept+=("$argument") ;;
  esac
  previous=$argument
done
if [[ $1 != resume ]]; then
  if ((${SLURM_RESTART_COUNT:-0})) && [[ -f $results/$name/summary.json ]]; then
    set -- resume "$name" --results "$results" "${kept[@]}"
  else
    overrides+=("name=$name")
  fi
fi

# A fresh token keeps this job out of every other cluster, and everyone else out of this one.
unset RAY_ADDRESS RAY_AUTH_TOKEN_PATH
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export AUTOSCALER_METRIC_PORT=0 DASHBOARD_METRIC_PORT=0
# Ray would wait as long as Slurm does before it kills the job, which leaves no time to clean up.
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0

# Starts Ray in the background, on this node's share of the allocation. It ends with this shell.
start_node() {
  # Not under TMPDIR, which may be too long for the paths of Ray's sockets.
  RAY_TMPDIR=$(mktemp -d "/tmp/dsgd-$SLURM_JOB_ID-XXXX")
  export RAY_TMPDIR
  trap stop_node EXIT

  local gpus=${SLURM_GPUS_ON_NODE:-0}
  ((gpus)) || export CUDA_VISIBLE_DEVICES=
  local size=("--num-cpus=$SLURM_CPUS_ON_NODE" "--num-gpus=$gpus")
  local megabytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_ON_NODE))}
  if ((megabytes)); then # else the job has all of the node's memory, which Ray finds by itself
    local bytes=$((megabytes << 20)) shared store
    shared=$(df --block-size=1 --output=avail /dev/shm | tail -n 1)
    store=$((bytes * 3 / 10 < shared * 9 / 10 ? bytes * 3 / 10 : shared * 9 / 10))
    size+=("--object-store-memory=$store" "--memory=$((bytes - store))")
  fi

  # Port 0 is any free one, so jobs can share a node.
  ray start --block "$@" "${size[@]}" --temp-dir="$RAY_TMPDIR/ray" \
    --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 >/dev/null &
  node=$!
}

# By process id: `ray stop` would also end your other jobs on this node.
# shellcheck disable=SC2317,SC2329  # called by a trap
stop_node() {
  trap '' TERM
  if [[ ${workers:-} ]]; then
    exec 9>&-
    wait "$workers" || true
  fi
  kill "${node:-}" 2>/dev/null || true
  wait
  rm -rf "$RAY_TMPDIR"
}

# Runs until its input closes. A signal to srun would kill it before it could clean up.
# shellcheck disable=SC2317,SC2329  # called through srun
join_head() {
  start_node --address="$RAY_ADDRESS"
  trap exit TERM INT
  read -r || true
}

# The Ray Client server can neither be turned off nor pick its own port.
port=$(python3 -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])')
start_node --head --port=0 --ray-client-server-port="$port" --include-dashboard=false
address_file=$RAY_TMPDIR/ray/ray_current_cluster
until [[ -s $address_file ]]; do
  if ! kill -0 "$node" 2>/dev/null; then
    echo "error: Ray did not start on $SLURMD_NODENAME." >&2
    exit 1
  fi
  sleep 0.5
done
RAY_ADDRESS=$(<"$address_file")
export RAY_ADDRESS
echo "Ray's head is at $RAY_ADDRESS." >&2

if ((SLURM_JOB_NUM_NODES > 1)); then
  others=$((SLURM_JOB_NUM_NODES - 1))
  exec 9> >(
    exec srun --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" --export=ALL \
      --cpu-bind=none bash -c "$(declare -f start_node stop_node join_head); join_head"
  )
  workers=$!
fi

# Slurm warns this shell before the time limit, and dsgd then saves its checkpoints.
dsgd "$@" "${overrides[@]}" "cluster.address=$RAY_ADDRESS" 9>&- &
driver=$!
trap 'kill "$driver" 2>/dev/null || true' TERM
while kill -0 "$driver" 2>/dev/null; do
  wait "$driver" || true # a signal ends the wait early
done
wait "$driver"
