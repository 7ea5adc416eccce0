/*
 * The system calls that a task's seccomp filter refuses and the record reports. The filter, the
 * kernel programs and the decoder all expand these lists, so that they cannot disagree.
 *
 * A record names a call by its place in TT_REFUSED_CALLS: add new ones at its end.
 */
#pragma once

#include <linux/types.h>

/* ALWAYS(call, reason) is refused with any arguments, and SOMETIMES(call, reason) with some. */
/* clang-format off */
#define TT_REFUSED_CALLS(ALWAYS, SOMETIMES)                                                        \
    SOMETIMES(clone, NAMESPACE) SOMETIMES(unshare, NAMESPACE) ALWAYS(setns, NAMESPACE)             \
    SOMETIMES(ioctl, TERMINAL) SOMETIMES(setsockopt, OPTION) SOMETIMES(socketpair, FAMILY)         \
    ALWAYS(mount, MOUNT) ALWAYS(umount2, MOUNT) ALWAYS(pivot_root, MOUNT) ALWAYS(chroot, MOUNT)    \
    ALWAYS(open_tree, MOUNT) ALWAYS(move_mount, MOUNT) ALWAYS(fsopen, MOUNT)                       \
    ALWAYS(fsconfig, MOUNT) ALWAYS(fsmount, MOUNT) ALWAYS(fspick, MOUNT)                           \
    ALWAYS(mount_setattr, MOUNT)                                                                   \
    ALWAYS(open_by_handle_at, PATHLESS) ALWAYS(pidfd_getfd, PATHLESS)                              \
    ALWAYS(fanotify_init, PATHLESS) ALWAYS(uselib, PATHLESS)                                       \
    ALWAYS(add_key, KEYRING) ALWAYS(request_key, KEYRING) ALWAYS(keyctl, KEYRING)                  \
    ALWAYS(bpf, SURFACE) ALWAYS(perf_event_open, SURFACE) ALWAYS(userfaultfd, SURFACE)             \
    ALWAYS(modify_ldt, SURFACE) ALWAYS(lookup_dcookie, SURFACE)                                    \
    ALWAYS(syslog, HOST) ALWAYS(init_module, HOST) ALWAYS(finit_module, HOST)                      \
    ALWAYS(delete_module, HOST) ALWAYS(kexec_load, HOST) ALWAYS(kexec_file_load, HOST)             \
    ALWAYS(reboot, HOST) ALWAYS(swapon, HOST) ALWAYS(swapoff, HOST) ALWAYS(acct, HOST)             \
    ALWAYS(quotactl, HOST) ALWAYS(quotactl_fd, HOST) ALWAYS(iopl, HOST) ALWAYS(ioperm, HOST)       \
    ALWAYS(vhangup, HOST) SOMETIMES(seccomp, LISTENER)

/* The flags of clone() and unshare(). */
#define TT_REFUSED_NAMESPACES(X)                                                                   \
    X(CLONE_NEWUSER) X(CLONE_NEWNS) X(CLONE_NEWNET) X(CLONE_NEWPID) X(CLONE_NEWIPC)                \
    X(CLONE_NEWUTS) X(CLONE_NEWCGROUP)

#define TT_REFUSED_IOCTLS(X) X(TIOCSTI) X(TIOCLINUX)

/* X(level, option). In the host's network, these would get round the judging of packets. */
#define TT_REFUSED_OPTIONS(X)                                                                      \
    /* The kernel itself announces a group that is joined, in a packet that is no socket's. */     \
    X(IPPROTO_IP, IP_ADD_MEMBERSHIP) X(IPPROTO_IP, IP_ADD_SOURCE_MEMBERSHIP)                       \
    X(IPPROTO_IP, MCAST_JOIN_GROUP) X(IPPROTO_IP, MCAST_JOIN_SOURCE_GROUP)                         \
    X(IPPROTO_IPV6, IPV6_ADD_MEMBERSHIP) X(IPPROTO_IPV6, MCAST_JOIN_GROUP)                         \
    X(IPPROTO_IPV6, MCAST_JOIN_SOURCE_GROUP)                                                       \
    /* With a forged source, an allowed server would answer anyone. */                             \
    X(IPPROTO_IP, IP_FREEBIND) X(IPPROTO_IPV6, IPV6_FREEBIND)                                      \
    /* On a shared port, another socket could get a packet than the one that was judged. */        \
    X(SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF)
/* clang-format on */

#define TT_CALL_ENUMERATOR(call, reason) TT_CALL_##call,

enum tt_refused_call {
    TT_CALL_NONE,
    /* Any 32-bit call, which kills its process. */
    TT_CALL_FOREIGN,
    TT_REFUSED_CALLS(TT_CALL_ENUMERATOR, TT_CALL_ENUMERATOR)
};

/* What a call was refused for. Both are 0 for one that is always refused. */
struct tt_refused_argument {
    /* The namespace flags, the request, the option, the family, or a 32-bit call's number. */
    __u32 value;
    /* Of an option. */
    __u32 level;
};
