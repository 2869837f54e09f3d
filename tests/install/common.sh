# shellcheck shell=bash
# Sourced by run and image: a scratch folder, and one server at a time.
checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
cd "$checkout" || exit
unset "${!LEASEHOLD_@}"
# Debug builds on the checkout's compiled dependencies keep a check short.
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export CARGO_TARGET_DIR CARGO_INCREMENTAL=0

scratch=$(mktemp --directory)
server=
trap '[[ -z $server ]] || { kill "$server"; wait "$server"; } || true; rm -rf "$scratch"' EXIT

fail() {
    echo "failed: $*" >&2
    exit 1
}

# Takes pairs such as pgrep:procps: a program, and the Debian package to install if it is missing.
need() {
    hash "${@%:*}" 2>/dev/null && return
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${@#*:}" >/dev/null
}
need pgrep:procps

# Runs the arguments as a server, and sets `port` once it listens.
start_server() {
    : >"$scratch/log"
    "$@" 2>>"$scratch/log" &
    server=$!
    for _ in {1..600}; do
        port=$(sed -n 's/.*listening on .*:\([0-9]*\)$/\1/p' "$scratch/log")
        [[ -z $port ]] || return 0
        kill -0 "$server" || break
        sleep 0.1
    done
    fail "the server did not start: $(<"$scratch/log")"
}

# Signals the server itself, as a container engine does. buildah would turn SIGTERM into SIGKILL.
stop_server() {
    local process=$server child
    while child=$(pgrep --newest --parent "$process"); do process=$child; done
    kill -TERM "$process"
    wait "$server" || fail "SIGTERM did not stop the server cleanly: $(<"$scratch/log")"
    server=
    grep --quiet 'stopping on SIGTERM' "$scratch/log" || fail "SIGTERM did not reach the server"
}

# Takes pairs of a command and the first line of its reply, and sends them on one connection.
converse() {
    local reply
    exec 3<>"/dev/tcp/127.0.0.1/$port"
    while (($#)); do
        printf '%s\r\n' "$1" >&3
        read -r -t 60 reply <&3
        [[ $reply == "$2"$'\r' ]] || fail "$1 answered $reply, not $2"
        shift 2
    done
    exec 3<&-
}
