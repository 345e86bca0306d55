#!/bin/sh
# two_hosts.sh MPIRUN...: run in fresh network and UTS namespaces. Makes a second pair, joins the two
# by a cable, runs the command as if on two hosts, and prints the bytes that crossed.
set -eu
if [ "${1:-}" = --shell ]; then
  shift 2
  exec nsenter --target "$FAR_HOST" --net --uts sh -c "$*"
fi

unshare --net --uts sleep 600 >/dev/null 2>&1 &
export FAR_HOST=$!
trap 'kill $FAR_HOST' EXIT
until [ "$(cat /proc/$FAR_HOST/comm)" = sleep ]; do sleep 0.01; done
ip link add name near type veth peer name far netns $FAR_HOST
configure='hostname $0 && ip link set lo up && ip address add $1/24 dev $0 && ip link set dev $0 up'
sh -c "$configure" near 192.0.2.1
nsenter --target $FAR_HOST --net --uts sh -c "$configure" far 192.0.2.2

OMPI_MCA_plm_rsh_agent="sh $0 --shell" "$@"
awk '$1 == "near:" { print "received", $2 }' /proc/net/dev
