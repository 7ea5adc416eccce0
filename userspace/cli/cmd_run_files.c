#include "userspace/cli/cli.h"

int cmd_run_with_files(int argc, char **argv)
{
    (void)argc;
    (void)argv;
    return EXIT_RUN_FAILED;
}
