/* Hashing the programs of a task that has ended, a slice at a time between the loop's other work.
 */
#include <fcntl.h>
#include <linux/openat2.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "userspace/base/clock.h"
#include "userspace/base/hex.h"
#include "userspace/daemon/programs_parts.h"
#include "userspace/daemon/pump.h"

/* `run` waits for this, and a task can make sparse programs of any size. */
#define MAX_FILE_BYTES (512ULL << 20)
#define MAX_TASK_BYTES (1ULL << 30)
/* A few milliseconds' work. */
#define SLICE_BYTES (2 << 20)
#define READ_SIZE (64 << 10)
#define CACHE_SIZE 1024
/* A file that changed this recently could change again within the same tick of its clock. */
#define SETTLED_NS (2 * NS_PER_SECOND)
/* The clock of files lags that of events by a few ticks. */
#define LAG_NS (NS_PER_SECOND / 20)

struct version {
    uint64_t device, inode, size, modified, changed;
};

static struct cached {
    struct version version;
    char digest[DIGEST_TEXT_SIZE];
} cache[CACHE_SIZE];

struct survey {
    struct daemon *daemon;
    struct event *timer;
    int root_fd;
    uint64_t total;
    /* Null once all are done. While `fd` is open, it has been hashed up to `offset`. */
    struct program *program;
    int fd;
    struct version version;
    uint64_t offset;
    EVP_MD_CTX *hash;
};

static struct version version_of(const struct stat *st)
{
    return (struct version){st->st_dev, st->st_ino, st->st_size,
                            st->st_mtim.tv_sec * NS_PER_SECOND + st->st_mtim.tv_nsec,
                            st->st_ctim.tv_sec * NS_PER_SECOND + st->st_ctim.tv_nsec};
}

static struct cached *place_of(const struct version *version)
{
    return &cache[(version->inode ^ version->device) % CACHE_SIZE];
}

/* A write through a descriptor that was open already is no event. */
static const char *doubt_digest(const struct survey *survey, const struct program *program)
{
    return survey->version.changed + LAG_NS > program->time
               ? "it last changed about when it ran, and perhaps after"
               : NULL;
}

/* The result of these three is the program's note, or null. */
static const char *open_content(struct survey *survey, int path_fd)
{
    char path[32];

    if (survey->version.size > MAX_FILE_BYTES)
        return "too large to hash";
    if (survey->total + survey->version.size > MAX_TASK_BYTES)
        return "the task's programs are too large together to hash them all";
    survey->total += survey->version.size;
    survey->offset = 0;
    snprintf(path, sizeof(path), "/proc/self/fd/%d", path_fd);
    if (EVP_DigestInit_ex(survey->hash, EVP_sha256(), NULL) != 1 ||
        (survey->fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)) < 0)
        return "unreadable";
    return NULL;
}

static const char *begin_program(struct survey *survey, struct program *program)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS};
    AUTO_CLOSE int fd =
        (int)syscall(SYS_openat2, survey->root_fd, program->path, &how, sizeof(how));
    struct stat st;

    if (fd < 0 || fstat(fd, &st) < 0)
        return errno == ENOENT ? "gone" : errno == ELOOP ? NOTE_CHANGED : "unreadable";
    if (!S_ISREG(st.st_mode))
        return "not a regular file";
    survey->version = version_of(&st);
    if (survey->version.changed > program->time)
        return NOTE_CHANGED;
    program->file.size = st.st_size;
    program->file.executable = st.st_mode & 0111;

    const struct cached *cached = place_of(&survey->version);
    if (memcmp(&cached->version, &survey->version, sizeof(cached->version)) != 0)
        return open_content(survey, fd);
    program->file.sha256 = memcpy(program->digest, cached->digest, DIGEST_TEXT_SIZE);
    return doubt_digest(survey, program);
}

static const char *end_program(struct survey *survey, struct program *program)
{
    AUTO_CLOSE int fd = TAKE_FD(survey->fd);
    struct cached *cached = place_of(&survey->version);
    uint8_t digest[DIGEST_SIZE];
    struct stat st;

    if (survey->offset < survey->version.size || fstat(fd, &st) < 0 ||
        EVP_DigestFinal_ex(survey->hash, digest, NULL) != 1)
        return "unreadable";

    struct version now = version_of(&st);
    if (memcmp(&now, &survey->version, sizeof(now)) != 0)
        return NOTE_CHANGED;
    program->file.sha256 = hex_encode(digest, sizeof(digest), program->digest);
    if (now.changed + SETTLED_NS < clock_ns(CLOCK_REALTIME)) {
        cached->version = now;
        memcpy(cached->digest, program->digest, DIGEST_TEXT_SIZE);
    }
    return doubt_digest(survey, program);
}

/* Returns whether there is more of it to read. */
static bool read_more(struct survey *survey)
{
    static uint8_t data[READ_SIZE];
    ssize_t size = read(survey->fd, data, MIN(sizeof(data), survey->version.size - survey->offset));

    if (size <= 0 || EVP_DigestUpdate(survey->hash, data, size) != 1)
        return false;
    survey->offset += size;
    return survey->offset < survey->version.size;
}

static void work(struct survey *survey)
{
    for (int steps = SLICE_BYTES / READ_SIZE; survey->program && steps; steps--) {
        struct program *program = survey->program;
        const char *note = NULL;

        if (survey->fd < 0 && !*program->file.note)
            note = begin_program(survey, program);
        if (survey->fd >= 0 && read_more(survey))
            continue;
        if (survey->fd >= 0)
            note = end_program(survey, program);
        if (note)
            program->file.note = (char *)note;
        survey->program = program->hh.next;
    }
    if (survey->program && evtimer_add(survey->timer, &(struct timeval){0}) < 0)
        survey->program = NULL;
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    struct survey *survey = context;

    (void)fd;
    (void)what;
    work(survey);
    if (!survey->program)
        pump_now(survey->daemon);
}

bool programs_settle(struct task *task)
{
    struct survey *survey = task->programs.survey;

    if (survey)
        return !survey->program;
    if (!task->finish || !(survey = task->programs.survey = calloc(1, sizeof(*survey))))
        return true;
    survey->daemon = task->daemon;
    survey->fd = -1;
    survey->root_fd = open(task->finish->root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    survey->timer = evtimer_new(task->daemon->loop, on_timer, survey);
    survey->hash = EVP_MD_CTX_new();
    if (survey->root_fd >= 0 && survey->timer && survey->hash)
        survey->program = task->programs.table;
    work(survey);
    return !survey->program;
}

void survey_free(struct survey *survey)
{
    if (!survey)
        return;
    if (survey->timer)
        event_free(survey->timer);
    EVP_MD_CTX_free(survey->hash);
    cleanup_close(&survey->fd);
    cleanup_close(&survey->root_fd);
    free(survey);
}
