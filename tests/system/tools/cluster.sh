#!/bin/sh
# The first process of a test cluster: makes hosts h1 and h2, and holds them until its input ends.
# harness/cluster.py runs it in fresh namespaces.
set -e
[ $$ = 1 ] || { echo "$0 mounts over /run and /etc/hosts: it needs its own namespaces" >&2; exit 2; }

hostname head
mount -t sysfs sysfs /sys
for directory in /run /dev/shm; do mount --no-mtab -t tmpfs tmpfs $directory; done
mkdir /run/tmp
printf '%s\n' '127.0.0.1 localhost' '10.77.0.254 head' '10.77.0.1 h1' '10.77.0.2 h2' >/run/hosts
sed 's/^hosts:.*/hosts: files/' /etc/nsswitch.conf >/run/nsswitch.conf
for file in hosts nsswitch.conf; do mount --no-mtab --bind /run/$file /etc/$file; done
printf '%s\n' 'link set lo up' 'link add br0 up type bridge mcast_snooping 0' \
    'addr add 10.77.0.254/24 dev br0' | ip -batch -
for n in 1 2; do
    ip netns add h$n
    ip link add port$n up master br0 type veth peer name eth0 netns h$n
    printf '%s\n' 'link set lo up' 'link set eth0 addrgenmode none' \
        "addr add 10.77.0.$n/24 dev eth0" 'link set eth0 up' | ip -n h$n -batch -
done
# The kernel passes packets only once it has noticed the carrier.
until [ "$({ ip -n h1 link; ip -n h2 link; ip link; } | grep -c 'state UP')" = 5 ]; do
    sleep 0.01
done
echo ready
cat
exit # so that the shell stays, and reaps the orphans of daemons
