#include "userspace/cli/cli.h"

int cmd_freeze(int argc, char **argv)
{
    (void)argc;
    (void)argv;
    return EXIT_FAILED;
}

int cmd_thaw(int argc, char **argv)
{
    (void)argc;
    (void)argv;
    return EXIT_FAILED;
}

int cmd_kill(int argc, char **argv)
{
    (void)argc;
    (void)argv;
    return EXIT_FAILED;
}
