#!/usr/lib/tasktrail/busybox sh
# shellcheck shell=dash
# Process 1 of a minimal guest: see docs/reference/microvm.md. Debian's static BusyBox prefers
# its own commands to those on the PATH, so this needs nothing of the root but its mount points.
set -eu

HOME_DIR=/usr/lib/tasktrail
STATE=/var/lib/tasktrail
# For the collector to start, and again for Kafka to take its first heartbeat.
START_SECONDS=${tasktrail_timeout:-60}
export PATH="$HOME_DIR:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

say() {
	echo "tasktrail-init: $*"
}

fail() {
	say "$*"
	exit 125
}

# Firecracker, and QEMU with -no-reboot, exit when the guest restarts.
leave() {
	say "exit $1"
	sync
	reboot -f
}

# No task can pivot away from an initramfs itself, so a second mount of it becomes the root.
leave_rootfs() {
	grep -q '^rootfs / ' /proc/mounts || return 0
	mount --bind / /tmp
	mount --move /proc /tmp/proc
	cd /tmp
	mount --move . /
	exec chroot . $HOME_DIR/init --rooted
}

# mount_new TYPE FOLDER OPTIONS
mount_new() {
	if grep -q " $2 " /proc/mounts; then return; fi
	mkdir -p "$2"
	mount -t "$1" -o "$3" "$1" "$2"
}

prepare_machine() {
	mount_new sysfs /sys nosuid
	mount_new devtmpfs /dev nosuid
	mount_new devpts /dev/pts ptmxmode=666
	mount_new cgroup2 /sys/fs/cgroup nsdelegate
	mount_new tmpfs /run mode=755
	mount_new tmpfs /tmp mode=1777
	mount_new tmpfs /var/tmp mode=1777
	mount_new tmpfs $STATE mode=700
	if [ -d /sys/kernel/security ]; then mount_new securityfs /sys/kernel/security nosuid; fi
	for module in "$HOME_DIR"/modules/*.ko; do
		if [ -e "$module" ]; then insmod "$module" || say "$module did not load"; fi
	done
	ip link set lo up

	# A policy's limits need an empty cgroup with the controllers. `run` names one that is missing.
	mkdir /sys/fs/cgroup/collector
	for controller in cpu memory pids; do
		echo +$controller >/sys/fs/cgroup/cgroup.subtree_control || true
	done
}

# They go to the state folder, which can be written, and which no task can reach.
take_settings() {
	cd $STATE
	if [ -d /etc/tasktrail ]; then cp -R /etc/tasktrail/. .; fi
	if [ -n "${tasktrail_settings:-}" ]; then
		tar -xof "$tasktrail_settings" || fail "$tasktrail_settings is no tar archive of settings"
	fi
	chmod -R go-rwx .
	for file in config.yaml command; do
		[ -f $file ] || fail "the settings have no $file: give it in /etc/tasktrail or on a drive"
	done
	grep -q '^isolation:' config.yaml || printf '\nisolation: microvm\n' >>config.yaml
	if [ -f setup ]; then sh -e ./setup || fail "setup failed"; fi
}

# Says in words why the status in $status is not yet the one awaited.
explain_status() {
	local problem
	problem=$(echo "$status" | sed -nE 's/.*"(kafka|journal)_problem": *"(([^"\\]|\\.)*)".*/\2/p')
	echo "${problem:-the collector names no cause}"
}

# Waits until the collector's status holds a text, and leaves that status in $status.
await_status() {
	local deadline=$(($(date +%s) + START_SECONDS))
	until status=$(tasktrail status --format json 2>/dev/null) && echo "$status" | grep -q "$1"; do
		kill -0 "$collector" 2>/dev/null || fail "the collector did not start"
		[ "$(date +%s)" -lt $deadline ] || fail "$2 within $START_SECONDS s: $(explain_status)"
		sleep 0.1
	done
}

start_collector() {
	local key
	key=$(tasktrail key) || fail "the settings are wrong"
	say "key $key"
	(
		echo 0 >/sys/fs/cgroup/collector/cgroup.procs
		exec tasktrail collector
	) &
	collector=$!
	until [ -S collector.sock ] || ! kill -0 $collector 2>/dev/null; do sleep 0.05; done
	await_status '"pid"' "the collector did not answer"
	echo "$status" | grep -q '"kafka": *true' ||
		fail "config.yaml names no kafka.brokers, so the history would end with the guest"
	await_status '"backlog": *0[,}]' "Kafka took nothing"
}

# A task writes to the console through this, so it cannot pass for the init or steer a terminal.
quote() {
	awk '{ gsub(/[^\t -~]/, "?"); print "| " $0; fflush() }'
}

run_command() {
	local code=0
	set -o pipefail
	sh ./command </dev/null 2>&1 | quote || code=$?
	tasktrail stop || fail "the history in Kafka is not whole; the command's exit code was $code"
	say "shipped"
	return $code
}

if [ $$ != 1 ]; then
	echo "$0 is a guest's process 1: boot with init=$HOME_DIR/init" >&2
	exit 2
fi
[ -e /proc/mounts ] || $HOME_DIR/busybox mount -t proc proc /proc
trap 'leave 125' EXIT
[ "${1:-}" = --rooted ] || leave_rootfs
prepare_machine
take_settings
start_collector
say "ready"
code=0
run_command || code=$?
leave $code
