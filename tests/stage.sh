# shellcheck shell=bash
# Named and timed steps, for tests/run and .ci/run.

failed_checks=()

# stage TITLE COMMAND...: under `set -e`, a failure ends the script.
stage() {
    local title=$1 status=0
    shift
    echo "==> $title"
    local TIMEFORMAT="<== $title: %0R s, with %0U + %0S s of user and system CPU"
    time "$@" || status=$?
    ((status == 0)) || echo "<== $title FAILED"
    return "$status"
}

# check TITLE COMMAND...: a failure is kept for report_checks, so that one run shows all that is wrong.
check() {
    stage "$@" || failed_checks+=("$1")
}

report_checks() {
    if ((${#failed_checks[@]})); then
        printf 'FAILED: %s\n' "${failed_checks[@]}" >&2
        return 1
    fi
    echo "$0 passed in $SECONDS s"
}
