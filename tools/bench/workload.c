/* Repeats one operation and prints the nanoseconds that the loop took, start-up left out. */
#include <err.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void open_once(char *path)
{
    int fd = open(path, O_RDONLY);

    if (fd < 0)
        err(1, "open %s", path);
    close(fd);
}

static void exec_once(char *path)
{
    char *argv[] = {path, NULL}, *environment[] = {NULL};
    int status;
    pid_t child;

    if (posix_spawn(&child, path, NULL, NULL, argv, environment) ||
        waitpid(child, &status, 0) < 0 || status)
        errx(1, "%s did not run and succeed", path);
}

static long long now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int argc, char **argv)
{
    if (argc != 4 || (strcmp(argv[1], "open") && strcmp(argv[1], "exec")))
        errx(2, "usage: workload open|exec PATH COUNT");

    void (*operation)(char *) = strcmp(argv[1], "open") ? exec_once : open_once;
    long count = strtol(argv[3], NULL, 10);
    long long began = now();

    for (long i = 0; i < count; i++)
        operation(argv[2]);
    printf("%lld\n", now() - began);
    return 0;
}
