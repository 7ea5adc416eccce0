/* A bundle as a source. It is read once, so it may be a pipe. */
#include <fcntl.h>
#include <sys/stat.h>

#include "userspace/store/bundle.h"
#include "userspace/store/sorter.h"

struct bundle_source {
    struct source source;
    const char *path;
    struct sorter *sorter;
};

static int take_record(void *context, uint64_t number, ProtobufCBinaryData record,
                       struct error *err)
{
    struct bundle_source *self = context;

    return sorter_add_at(self->sorter, record, &(struct place){.first = (int64_t)number}, err);
}

static void take_damage(void *context, const char *words)
{
    struct bundle_source *self = context;

    source_say(&self->source, TROUBLE_DAMAGE, "the bundle %s %s", self->path, words);
}

static int load(struct bundle_source *self, int fd, struct error *err)
{
    CLEANUP(bundle_parser_closep)
    struct bundle_parser *parser =
        bundle_parser_open(self->path, &(struct bundle_sink){take_record, take_damage, self});
    uint8_t chunk[16 << 10];
    struct stat status;
    uint64_t done = 0,
             total = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
    ssize_t size;

    if (!parser)
        return error_sys(err, ENOMEM, "cannot read the bundle %s", self->path);
    while ((size = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof(chunk)))) > 0) {
        int r = bundle_parser_feed(parser, bytes_of(chunk, size), err);

        if (r < 0)
            return r;
        done += size;
        source_progress(&self->source, done, total);
    }
    if (size < 0)
        return error_sys(err, errno, "cannot read the bundle %s", self->path);
    return bundle_parser_end(parser, &self->source.is_partial, err)
               ?: sorter_end_history(self->sorter, err);
}

static int next_stream(struct source *source, struct stream_info *stream, struct error *err)
{
    return sorter_next_stream(((struct bundle_source *)source)->sorter, stream, err);
}

static int read_stream(struct source *source, const struct stream_info *stream, struct error *err)
{
    return sorter_read(((struct bundle_source *)source)->sorter, stream, err);
}

static void close_source(struct source *source)
{
    sorter_close(((struct bundle_source *)source)->sorter);
    free(source);
}

int source_open_bundle(const char *path, const struct source_request *request, struct source **out,
                       struct error *err)
{
    if (request->follow)
        return error_set(err, EINVAL, "a bundle cannot be followed");

    AUTO_CLOSE int fd =
        strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    struct bundle_source *self = fd < 0 ? NULL : calloc(1, sizeof(*self));
    if (!self)
        return error_sys(err, errno, "cannot read the bundle %s", path);
    self->source = (struct source){
        .next_stream = next_stream,
        .read = read_stream,
        .close = close_source,
        .name = "the bundle",
        .request = *request,
        .kind = SOURCE_BUNDLE,
    };
    self->path = strcmp(path, "-") == 0 ? "on standard input" : path;

    int r = sorter_open(&self->source, &self->sorter, err) ?: load(self, fd, err);
    if (r < 0) {
        close_source(&self->source);
        return r;
    }
    *out = &self->source;
    return 0;
}
