/* The programs that both engines need. */
#include "bpf/hooks/packets.h"
#include "bpf/hooks/process.h"
#include "bpf/hooks/residents.h"
#include "bpf/hooks/sockets.h"
#include "bpf/hooks/syscalls.h"
