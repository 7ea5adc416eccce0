#!/guest/busybox sh
# shellcheck shell=dash
# Process 1 of a guest. tools/guest.py puts it in the initramfs, beside what it reads in /guest:
# busybox, modules/, shares (a path a line), hostname, modprobe and command.
# If a step fails, process 1 exits, the kernel panics, and the host shows the console.
set -eu

# Builds the root: the host's files, read-only, with the guest's own mounts on top.
assemble_root() {
	mkdir /host /new
	mount -t devtmpfs dev /dev
	for module in /guest/modules/*; do
		# Of two drivers for one checksum, one may not suit the processor.
		insmod "$module" || echo "guest: $module did not load"
	done
	rm -r /guest/modules

	mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
	mount --bind /host /new
	mount -t proc proc /new/proc
	mount -t sysfs sys /new/sys
	mount -t cgroup2 -o nsdelegate cgroup2 /new/sys/fs/cgroup
	mount -t securityfs securityfs /new/sys/kernel/security
	mount -t tmpfs -o mode=755 run /new/run
	mount -t devtmpfs dev /new/dev
	mkdir /dev/pts /dev/shm
	mount -t devpts -o gid=5,mode=620,ptmxmode=666 devpts /new/dev/pts
	mount -t tmpfs shm /new/dev/shm
	ln -s /proc/self/fd /dev/fd
	ln -s /proc/self/fd/0 /dev/stdin
	ln -s /proc/self/fd/1 /dev/stdout
	ln -s /proc/self/fd/2 /dev/stderr
	mount -t ext4 -o noinit_itable /dev/vda /new/tmp
	mount -t ext4 -o noinit_itable /dev/vdb /new/var/tmp
	chmod 1777 /new/tmp /new/var/tmp

	while read -r path; do
		if [ -d "/host$path" ]; then
			mkdir -p "/new$path"
		else
			mkdir -p "/new${path%/*}"
			touch "/new$path"
		fi
		mount --bind "/host$path" "/new$path"
	done </guest/shares
	umount /host
	cp -a /guest /new/run/guest
	cp /init /new/run/guest
}

# Prints the device of the channel to the host with this name, which appears a moment after boot.
port() {
	local file
	until file=$(grep -lx "$1" /sys/class/virtio-ports/*/name); do sleep 0.05; done
	file=${file%/name}
	echo "/dev/${file##*/}"
}

run_command() {
	echo /run/guest/modprobe >/proc/sys/kernel/modprobe
	hostname -F /run/guest/hostname
	ip link set lo up

	# As under a service manager, the command gets a cgroup of its own with the controllers.
	local cgroup=/sys/fs/cgroup/command status=0
	echo +cpu +memory +pids >/sys/fs/cgroup/cgroup.subtree_control
	mkdir $cgroup
	# That one holds processes, so tests of limits get an empty one to hand controllers out from.
	mkdir /sys/fs/cgroup/delegated
	echo +cpu +memory +pids >/sys/fs/cgroup/delegated/cgroup.subtree_control

	mkfifo /run/guest/stdout /run/guest/stderr
	cat /run/guest/stdout >"$(port stdout)" &
	cat /run/guest/stderr >"$(port stderr)" &
	(
		echo 0 >$cgroup/cgroup.procs
		exec setsid /bin/sh /run/guest/command </dev/null >/run/guest/stdout 2>/run/guest/stderr
	) || status=$?

	# What the command left running would hold its output open.
	echo 1 >$cgroup/cgroup.kill
	wait
	echo $status >"$(port status)"
}

if [ -d /guest ]; then
	/guest/busybox mkdir /guest/bin /proc
	/guest/busybox mount -t proc proc /proc
	/guest/busybox --install /guest/bin
	PATH=/guest/bin
	assemble_root
	exec switch_root /new /run/guest/busybox sh /run/guest/init
fi
PATH=/run/guest/bin
run_command
poweroff -f
