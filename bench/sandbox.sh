#!/bin/sh
# Runs a command in fresh network, ipc, pid and mount namespaces with empty /dev/shm, /tmp and /run.
# Nothing can reach a real network, and nothing outlives the command.
# usage: sandbox.sh SECONDS COMMAND...
set -e
if [ "$1" != --inside ]; then
    limit=$1
    shift
    [ "$(id -u)" = 0 ] || as_root=--map-root-user
    exec timeout -s KILL "$limit" unshare ${as_root:+"$as_root"} --net --ipc --pid --fork \
        --kill-child --mount-proc "$0" --inside "$@"
fi
shift
mount -t sysfs sysfs /sys
for dir in /dev/shm /tmp /run; do mount -t tmpfs tmpfs $dir; done
ip link set lo up
"$@"
