#!/bin/bash
# A server, feeders and a worker on every node; the first node's server is the chief. Arguments go to the chief:
#   sbatch --nodes 4 --gpus-per-node 8 --time 4:00:00 train.sbatch --recipe goyal --data /scratch/imagenet
# Submit it from a folder that all nodes share, with belfry on the PATH. A requeued job resumes.
#SBATCH --job-name=belfry
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
# shellcheck disable=SC2317  # The functions run on the nodes, through `declare -f`.
set -u

# keep COMMAND [OPTION...]: runs a role, and again after a crash. 0, 1 and 2 are meant, and 143 was asked for.
keep() {
    local status stopping=false again=()
    trap 'stopping=true' TERM
    for _ in {1..6}; do
        belfry "$@" "${again[@]}"
        status=$?
        if $stopping || [[ $status =~ ^(0|1|2|143)$ ]]; then break; fi
        echo "belfry $1 on $SLURMD_NODENAME crashed with status $status" >&2
        [[ $1 == ps ]] && again=(--overwrite=false)
        sleep 1
        if $stopping; then break; fi
    done
    ((status == 0)) || $stopping || kill -USR2 $$
    return "$status"
}

# One feeder for every two GPUs, as in `belfry train`. They share the node's cores.
start_feeders() {
    local gpus=${SLURM_GPUS_ON_NODE:-$(compgen -G '/dev/nvidia[0-9]*' | wc -l)} feeders cores number
    feeders=$((gpus > 2 ? (gpus + 1) / 2 : 1))
    # Each feeder would fill a cache of its own with the same images.
    [[ ${BELFRY_CACHE:-0} == 0 && ${BELFRY_DEVICE:-} != cpu ]] || feeders=1
    feeders=${BELFRY_FEEDERS:-$feeders}
    cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
    for ((number = 0; number < feeders; number++)); do
        keep feeder --threads="${BELFRY_THREADS:-$(((cores + feeders - 1) / feeders))}" &
    done
}

# One node's roles. A role that fails for good ends the node's task, and srun then ends the others.
run_node() {
    # Without cgroups, Slurm loses track of roles that outlive the task.
    trap 'kill -- -$$; exit 1' USR2
    trap : TERM
    if ((SLURM_NODEID == 0)); then
        local port=${BELFRY_JOIN##*:}
        BELFRY_JOIN='' keep ps --ps="$SLURM_JOB_NUM_NODES" --listen=":$port" "$@" &&
            echo yes >"$FINISHED_FILE" &
    else
        keep ps &
    fi
    start_feeders
    keep worker &
    # TERM cuts a wait short, while the servers still write a checkpoint.
    until wait; do :; done
}

if [[ ! ${BELFRY_FEEDERS:-1} =~ ^[1-9][0-9]{0,2}$ ]]; then
    echo "BELFRY_FEEDERS is '$BELFRY_FEEDERS'; give the number of feeders on each node, or unset it" >&2
    exit 2
fi

# Jobs that share a node get different ports.
chief=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export BELFRY_JOIN=$chief:$((20000 + SLURM_JOB_ID % 10000))
export BELFRY_KEY=$PWD/.belfry-$SLURM_JOB_ID.key
rm -f "$BELFRY_KEY"
if ! said=$(belfry keygen "$BELFRY_KEY" 2>&1); then
    echo "$said" >&2
    exit 1
fi
# Whether the chief ended with 0. srun cannot say: a task that passed on 143 would have the others killed at once.
export FINISHED_FILE=$PWD/.belfry-$SLURM_JOB_ID.finished
trap 'rm -f "$BELFRY_KEY" "$FINISHED_FILE"' EXIT
: >"$FINISHED_FILE"
((${SLURM_RESTART_COUNT:-0} == 0)) || set -- "$@" --overwrite=false

# Slurm sends USR1 shortly before the time limit, and TERM to every process when it requeues or cancels.
trap 'echo "The time limit is near; requeueing" >&2; scontrol requeue "$SLURM_JOB_ID"' USR1
trap : TERM
srun --export=ALL --cpu-bind=none --kill-on-bad-exit --wait=120 \
    bash -c "$(declare -f keep start_feeders run_node)"$'\nrun_node "$@"' belfry "$@" &
step=$!
while kill -0 "$step" 2>/dev/null; do wait "$step"; done
wait "$step"
status=$?
[[ $(<"$FINISHED_FILE") == yes ]] && exit "$status"

# Preemption with GraceTime signals the roles alone, and Slurm does not requeue a job that ends within that time.
job=$(SLURM_TIME_FORMAT=standard scontrol --oneliner show job "$SLURM_JOB_ID")
if [[ $job == *" JobState=RUNNING "*" PreemptTime="[0-9]* ]]; then
    echo "The job is preempted; requeueing" >&2
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $((status ? status : 143))
