/* A bundle gives the same records however it is cut into pieces, and the writer's read back. */
#include "tests/fuzz/fuzz_bundle.h"

struct reading {
    /* Each after its size. */
    struct buf records;
    uint64_t count;
    bool is_damaged, is_partial, is_refused;
};

static void reading_free(struct reading *reading)
{
    buf_free(&reading->records);
}

static int take_record(void *context, uint64_t number, ProtobufCBinaryData record,
                       __attribute__((unused)) struct error *err)
{
    struct reading *reading = context;

    REQUIRE(number > reading->count && record.len <= RECORD_MAX_SIZE);
    reading->count = number;
    buf_add(&reading->records, &record.len, sizeof(record.len));
    buf_add(&reading->records, record.data, record.len);
    return 0;
}

static void take_damage(void *context, const char *words)
{
    REQUIRE(*words);
    ((struct reading *)context)->is_damaged = true;
}

static struct reading read_all(const uint8_t *data, size_t size, size_t piece)
{
    struct reading reading = {0};
    struct bundle_parser *parser =
        bundle_parser_open("b", &(struct bundle_sink){take_record, take_damage, &reading});
    struct error err;
    int r = 0;

    for (size_t at = 0; r == 0 && at < size; at += piece)
        r = bundle_parser_feed(parser, bytes_of(data + at, piece < size - at ? piece : size - at),
                               &err);
    reading.is_refused = r < 0 || bundle_parser_end(parser, &reading.is_partial, &err) < 0;
    bundle_parser_close(parser);
    return reading;
}

static void check_writer(const uint8_t *data, size_t size)
{
    AUTO_BUF struct buf bundle = {0};

    REQUIRE(io_read_file(AT_FDCWD,
                         fuzz_bundle(&(ProtobufCBinaryData){size, (uint8_t *)data}, 1, size % 2),
                         SIZE_MAX / 8, &bundle) == 0);

    CLEANUP(reading_free) struct reading whole = read_all((uint8_t *)bundle.data, bundle.size, 100);
    REQUIRE(!whole.is_refused && !whole.is_damaged && whole.is_partial == size % 2 &&
            whole.count == 1);
    REQUIRE(fuzz_same(whole.records.data + sizeof(size), whole.records.size - sizeof(size), data,
                      size));

    CLEANUP(reading_free)
    struct reading cut = read_all((uint8_t *)bundle.data, bundle.size - 1 - size % 20, 100);
    REQUIRE(cut.is_refused || cut.is_damaged);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP(reading_free) struct reading whole = read_all(data, size, size);
    CLEANUP(reading_free) struct reading in_pieces = read_all(data, size, 1 + size % 7);

    REQUIRE(whole.is_refused == in_pieces.is_refused);
    REQUIRE(whole.is_refused ||
            (whole.is_damaged == in_pieces.is_damaged && whole.is_partial == in_pieces.is_partial));
    REQUIRE(fuzz_same_bufs(&whole.records, &in_pieces.records));
    check_writer(data, size);
    return 0;
}
