#!/bin/sh
# Stands in for ssh in a test cluster: runs a command line on one of its hosts.
while [ "${1#-}" != "$1" ]; do
    case $1 in -o | -p | -l) shift ;; esac
    shift
done
host=$1
shift
# shellcheck disable=SC2016 # for the inner shell
exec ip netns exec "$host" unshare --uts sh -c 'hostname "$0" && exec sh -c "$1"' "$host" "$*"
