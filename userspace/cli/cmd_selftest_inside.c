#include "userspace/cli/cli.h"

int cmd_selftest_inside(int argc, char **argv)
{
    (void)argc;
    (void)argv;
    return CMD_HAND_OVER;
}
