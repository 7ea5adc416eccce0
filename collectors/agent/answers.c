#include "collectors/agent/answers.h"

#include "collectors/agent/transcript.h"

#define STATUS_OK 200

static const struct model_api *const apis[] = {&model_api_chat, &model_api_responses,
                                               &model_api_messages};

/* The body follows it. */
struct head {
    struct mark request;
    uint32_t size;
    /* 0 where there is no whole answer. */
    uint16_t status;
    /* In `apis`. */
    uint8_t api;
    uint8_t is_given;
};

static raw_json json_of(const Tt__Content *content)
{
    raw_json value = RAW_NONE;
    struct error ignored;

    if (!content || content->value_case != TT__CONTENT__VALUE_JSON ||
        raw_check(content->json, false, &value, &ignored) < 0)
        return RAW_NONE;
    return value;
}

static uint8_t api_of(const Tt__ModelCall *call)
{
    const char *name = model_api_messages.provider;

    if (bytes_are(call->provider, name))
        return 2;
    return !raw_get(json_of(call->input), model_api_chat.messages).len &&
           !raw_get(json_of(call->output), model_api_chat.answer).len;
}

/* The record has an upstream's refusal as "HTTP 429: ...". */
static uint16_t status_of(const Tt__ModelCall *call)
{
    char words[sizeof("HTTP 429")] = "";

    if (!call->error.len)
        return json_of(call->output).len ? STATUS_OK : 0;
    if (call->error.len >= sizeof(words) - 1)
        memcpy(words, call->error.data, sizeof(words) - 1);

    long status = strncmp(words, "HTTP ", 5) == 0 ? strtol(words + 5, NULL, 10) : 0;
    return status >= 400 && status <= 599 ? status : 0;
}

bool answers_pack(struct buf *packed, const Tt__ModelCall *call, const struct mark *request)
{
    const Tt__Content *output = call->output;
    struct head head = {.request = *request, .status = status_of(call), .api = api_of(call)};
    bool has_body = output && (output->value_case == TT__CONTENT__VALUE_JSON ||
                               output->value_case == TT__CONTENT__VALUE_TEXT);

    if (has_body && packed->size + output->text.len > ANSWERS_MAX_BYTES)
        head.status = 0;
    head.size = head.status && has_body ? output->text.len : 0;
    buf_add(packed, &head, sizeof(head));
    if (head.size)
        buf_add(packed, output->text.data, head.size);
    return head.status;
}

static char *choose(const struct buf *packed, const struct model_api *api, const struct mark *mark)
{
    char *next = NULL;
    struct head head;

    for (size_t at = 0; packed->size - at >= sizeof(head); at += sizeof(head) + head.size) {
        memcpy(&head, packed->data + at, sizeof(head));
        if (head.size > packed->size - at - sizeof(head))
            break;
        if (head.is_given || head.api >= ARRAY_SIZE(apis) || apis[head.api] != api)
            continue;
        if (mark_same(&head.request, mark))
            return packed->data + at;
        next = next ?: packed->data + at;
    }
    return next;
}

int answers_give(struct buf *packed, const struct model_request *request, struct buf *http)
{
    CLEANUP(buf_free) struct buf events = {0};
    struct error ignored;
    struct mark mark;
    struct head head;
    raw_json answer;
    int r = transcript_fingerprint(request->body, &mark);
    char *place = r < 0 ? NULL : choose(packed, request->api, &mark);

    if (!place)
        return r < 0 ? r : -ENODATA;
    place[offsetof(struct head, is_given)] = true;
    memcpy(&head, place, sizeof(head));
    if (!head.status)
        return -EBADMSG;

    ProtobufCBinaryData body = bytes_of(place + sizeof(head), head.size);
    bool streams = head.status == STATUS_OK && raw_type(raw_get(request->body, "stream")) == 't' &&
                   raw_check(body, false, &answer, &ignored) == 0;
    if (streams) {
        answers_stream(request->api, answer, &events);
        body = bytes_of(events.data, events.size);
    }
    buf_printf(http, "HTTP/1.1 %u Recorded\r\nContent-Type: %s\r\nContent-Length: %zu\r\n\r\n",
               head.status, streams ? "text/event-stream" : "application/json", body.len);
    if (body.len)
        buf_add(http, body.data, body.len);
    return http->failed || events.failed ? -ENOMEM : 0;
}
