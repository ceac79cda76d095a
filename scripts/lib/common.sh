# shellcheck shell=bash
# Sourced by every script.

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

fail() {
    say "$@"
    exit "${failure_status-1}"
}
