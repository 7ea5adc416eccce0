/* The lsm engine. An object of its own, because many kernels refuse to load it. */
#include "bpf/hooks/lsm_files.h"
#include "bpf/hooks/lsm_network.h"
#include "bpf/hooks/lsm_unix.h"
