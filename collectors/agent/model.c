#include "collectors/agent/model.h"

#include "collectors/agent/model_answer.h"
#include "collectors/agent/model_inputs.h"
#include "collectors/agent/model_tools.h"

struct conversations {
    struct inputs inputs;
    struct tools tools;
};

struct model_exchange {
    struct conversations *conversations;
    struct model_sink sink;
    struct buf model;
    /* Null once the call has been handed out. */
    struct model_input *input;
    char input_id[INPUT_ID_SIZE];
    unsigned status;
    struct model_answer answer;
    /* What came after the answer's end, and how much. */
    struct buf rest;
    uint64_t rest_size;
};

struct conversations *conversations_new(void)
{
    return calloc(1, sizeof(struct conversations));
}

void conversations_free(struct conversations *conversations)
{
    if (!conversations)
        return;
    inputs_free(&conversations->inputs);
    tools_free(&conversations->tools);
    free(conversations);
}

static void exchange_free(struct model_exchange *exchange)
{
    model_input_free(exchange->input);
    model_answer_free(&exchange->answer);
    buf_free(&exchange->model);
    buf_free(&exchange->rest);
    free(exchange);
}
DEFINE_CLEANUP(struct model_exchange *, exchange_free)

int model_begin(struct conversations *conversations, const char *method, const char *path,
                ProtobufCBinaryData body, agent_sink_fn *sink, void *context,
                struct model_exchange **out, struct error *err)
{
    CLEANUP(model_request_free) struct model_request request;
    int r = model_request_read(method, path, body, &request, err);

    *out = NULL;
    if (r < 0 || !request.api)
        return r;

    CLEANUP(exchange_freep) struct model_exchange *exchange = calloc(1, sizeof(*exchange));
    if (!exchange || !(exchange->input = inputs_reduce(&conversations->inputs, &request)))
        return error_set(err, ENOMEM, "out of memory");
    exchange->conversations = conversations;
    exchange->sink = (struct model_sink){sink, context};
    exchange->answer.api = request.api;
    memcpy(exchange->input_id, exchange->input->id, INPUT_ID_SIZE);
    raw_decode(raw_get(request.body, "model"), &exchange->model);
    r = tools_take_request(&conversations->tools, &request, &exchange->sink);
    if (r < 0)
        return error_sys(err, r, "cannot record the request's tool results");
    *out = TAKE(exchange);
    return 0;
}

void model_answered(struct model_exchange *exchange, unsigned status, const char *content_type)
{
    (void)content_type;
    exchange->status = status;
}

static void count_tokens(const struct model_api *api, raw_json usage, Tt__ModelCall *call)
{
    raw_json details = raw_get_any(usage, "prompt_tokens_details input_tokens_details");
    uint64_t written = 0;

    if (raw_count(raw_get_any(usage, "prompt_tokens input_tokens"), &call->input_tokens))
        call->input_count_case = TT__MODEL_CALL__INPUT_COUNT_INPUT_TOKENS;
    if (raw_count(raw_get_any(usage, "completion_tokens output_tokens"), &call->output_tokens))
        call->output_count_case = TT__MODEL_CALL__OUTPUT_COUNT_OUTPUT_TOKENS;
    raw_count(raw_get(details, "cached_tokens"), &call->cached_tokens);
    if (api->cache_apart) {
        raw_count(raw_get(usage, "cache_read_input_tokens"), &call->cached_tokens);
        raw_count(raw_get(usage, "cache_creation_input_tokens"), &written);
        call->cached_tokens += written;
        call->input_tokens += call->cached_tokens;
    }
}

/* Says why there is no whole answer, if there is none. */
static void explain(const struct model_exchange *exchange, raw_json value, const char *problem,
                    struct buf *out)
{
    const struct model_answer *answer = &exchange->answer;
    raw_json error = raw_get_any(value, "error");
    raw_json message = raw_type(error) == '{' ? raw_get_any(error, "message") : error;
    bool refused = exchange->status >= 300;

    if (refused)
        buf_printf(out, "HTTP %u%s", exchange->status, error.len ? ": " : "");
    if (raw_type(message) == '"' && message.len > 2)
        raw_decode(message, out);
    else if (error.len)
        buf_add(out, error.data, error.len);
    if (out->size)
        return;
    if (problem && !answer->ended)
        buf_add_text(out, problem);
    else if (answer->fault.text[0])
        buf_add_text(out, answer->fault.text);
    else if (answer->form == ANSWER_STREAM && !answer->ended && !answer->assembly.whole)
        buf_add_text(out, "the stream was cut before its last event");
    else if (!raw_get(value, answer->api->answer).len)
        buf_printf(out, "the answer has no `%s`", answer->api->answer);
}

/* Where the output is text, `size` says how long that was before it was cut. */
static int send_call(const struct model_exchange *exchange, Tt__ModelCall *call, uint64_t size)
{
    Tt__Event__TruncatedEntry cut = TT__EVENT__TRUNCATED_ENTRY__INIT;
    Tt__Event__TruncatedEntry *cuts = &cut;
    Tt__Event event = TT__EVENT__INIT;

    call->provider = bytes_of_text(exchange->answer.api->provider);
    if (!call->model.len)
        call->model = bytes_of(exchange->model.data, exchange->model.size);
    if (call->output && call->output->value_case == TT__CONTENT__VALUE_TEXT &&
        size > AGENT_CONTENT_MAX) {
        if (call->output->text.len > AGENT_CONTENT_MAX)
            call->output->text.len = AGENT_CONTENT_MAX;
        cut.key = "output";
        cut.value = size;
        event.truncated = &cuts;
        event.n_truncated = 1;
    }
    event.kind_case = TT__EVENT__KIND_MODEL_CALL;
    event.model_call = call;
    return model_sink_send(&exchange->sink, &event);
}

static Tt__Content *fill(Tt__Content *content, bool is_json, ProtobufCBinaryData bytes)
{
    tt__content__init(content);
    content->value_case = is_json ? TT__CONTENT__VALUE_JSON : TT__CONTENT__VALUE_TEXT;
    content->text = bytes;
    return bytes.len ? content : NULL;
}

static int send_answer(struct model_exchange *exchange, raw_json value, const char *problem)
{
    CLEANUP(buf_free) struct buf model = {0};
    CLEANUP(buf_free) struct buf id = {0};
    CLEANUP(buf_free) struct buf error = {0};
    const struct model_answer *answer = &exchange->answer;
    const struct buf *prompt = &exchange->input->text;
    bool readable = !answer->fault.text[0];
    ProtobufCBinaryData names[MODEL_MAX_MEMBERS];
    Tt__ModelCall call = TT__MODEL_CALL__INIT;
    Tt__Content input;
    Tt__Content output;

    raw_decode(raw_get(value, "model"), &model);
    raw_decode(raw_get(value, "id"), &id);
    explain(exchange, value, problem, &error);
    call.model = bytes_of(model.data, model.size);
    call.response_id = bytes_of(id.data, id.size);
    call.error = bytes_of(error.data, error.size);
    call.input = fill(&input, true, bytes_of(prompt->data, prompt->size));
    call.output =
        fill(&output, readable, readable ? value : bytes_of(answer->text.data, answer->text.size));
    model_input_describe(exchange->input, &call, names);
    count_tokens(answer->api, raw_get(value, "usage"), &call);
    return send_call(exchange, &call, answer->size);
}

static int hand_out(struct model_exchange *exchange, const char *problem)
{
    struct conversations *conversations = exchange->conversations;
    raw_json value = model_answer_finish(&exchange->answer);
    int r = send_answer(exchange, value, problem);
    struct model_input *input = TAKE(exchange->input);

    if (r >= 0)
        r = tools_take_answer(&conversations->tools, exchange->answer.api, &input->marks, value,
                              &exchange->sink);
    /* Nothing may continue an input that is not in the history. */
    if (r >= 0)
        inputs_remember(&conversations->inputs, input);
    else
        model_input_free(input);
    model_answer_free(&exchange->answer);
    return r < 0 ? r : 1;
}

int model_feed(struct model_exchange *exchange, ProtobufCBinaryData piece)
{
    size_t taken = exchange->input ? model_answer_feed(&exchange->answer, piece) : 0;

    if (taken < piece.len && exchange->rest.size < AGENT_CONTENT_MAX)
        buf_add(&exchange->rest, piece.data + taken, piece.len - taken);
    exchange->rest_size += piece.len - taken;
    return exchange->input && exchange->answer.ended ? hand_out(exchange, NULL) : 0;
}

/* Whether it is more than the white space and the end markers that servers add. */
static bool says_something(const struct buf *rest)
{
    static const char *const idle[] = {" ", "\t", "\r", "\n", "data:", "[DONE]", "event: done"};

    for (size_t at = 0, i = 0; at < rest->size; at += strlen(idle[i])) {
        for (i = 0; strncmp(rest->data + at, idle[i], strlen(idle[i])) != 0;) {
            if (++i == ARRAY_SIZE(idle))
                return true;
        }
    }
    return false;
}

/* A client may read on where the answer has ended, so that is recorded too. */
static int send_rest(const struct model_exchange *exchange)
{
    CLEANUP(buf_free) struct buf error = {0};
    Tt__ModelCall call = TT__MODEL_CALL__INIT;
    Tt__Content output;

    buf_printf(&error, "this followed the end of the answer to %s", exchange->input_id);
    call.error = bytes_of(error.data, error.size);
    call.output = fill(&output, false, bytes_of(exchange->rest.data, exchange->rest.size));
    return send_call(exchange, &call, exchange->rest_size);
}

int model_end(struct model_exchange *exchange, const char *problem)
{
    int r = 0;

    if (!exchange)
        return 0;
    if (exchange->input)
        r = hand_out(exchange, problem);
    else if (says_something(&exchange->rest))
        r = send_rest(exchange);
    exchange_free(exchange);
    return r < 0 ? r : 0;
}
