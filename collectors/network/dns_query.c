#include "collectors/network/dns.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum {
    PLAIN_UDP_SIZE = 512,
    /* The most that common clients offer. */
    MAX_UDP_SIZE = 4096,
    TYPE_AND_CLASS_SIZE = 4,
};

static char *format_byte(char *at, uint8_t byte)
{
    if (byte >= 'A' && byte <= 'Z')
        byte += 'a' - 'A';
    if ((byte >= 'a' && byte <= 'z') || (byte >= '0' && byte <= '9') || byte == '-' ||
        byte == '_') {
        *at = (char)byte;
        return at + 1;
    }
    return at + snprintf(at, sizeof("\\255"), "\\%03u", byte);
}

/* ldns would write a dot inside a label as "\.", which a match by suffix takes for a boundary. */
static void format_name(const uint8_t *wire, char *text)
{
    char *at = text;

    for (const uint8_t *label = wire; *label; label += *label + 1) {
        if (at != text)
            *at++ = '.';
        for (size_t i = 1; i <= *label; i++)
            at = format_byte(at, label[i]);
    }
    if (at == text)
        *at++ = '.';
    *at = '\0';
}

/* Apart from the rest of the message, so that a malformed one is still recorded by its name. */
static bool read_question(const uint8_t *data, size_t size, struct dns_query *query)
{
    CLEANUP(ldns_rdf_deep_freep) ldns_rdf *name = NULL;
    size_t at = LDNS_HEADER_SIZE;

    if (!LDNS_QDCOUNT(data) || ldns_wire2dname(&name, data, size, &at) != LDNS_STATUS_OK ||
        at > size || ldns_rdf_size(name) > sizeof(query->wire_name))
        return false;
    query->wire_name_size = ldns_rdf_size(name);
    memcpy(query->wire_name, ldns_rdf_data(name), query->wire_name_size);
    format_name(query->wire_name, query->name);
    if (size - at < TYPE_AND_CLASS_SIZE)
        return false;
    query->type = ldns_read_uint16(data + at);
    query->class = ldns_read_uint16(data + at + 2);
    return true;
}

static bool read_edns(const uint8_t *data, size_t size, struct dns_query *query)
{
    CLEANUP(ldns_pkt_freep) ldns_pkt *packet = NULL;

    if (ldns_wire2pkt(&packet, data, size) != LDNS_STATUS_OK)
        return false;
    query->has_edns = ldns_pkt_edns(packet);
    query->udp_size = MIN(MAX(ldns_pkt_edns_udp_size(packet), PLAIN_UDP_SIZE), MAX_UDP_SIZE);
    return ldns_pkt_edns_version(packet) == 0;
}

int dns_query_parse(const void *data, size_t size, struct dns_query *query)
{
    const uint8_t *header = data;

    if (size < LDNS_HEADER_SIZE || LDNS_QR_WIRE(header))
        return -EBADMSG;
    *query = (struct dns_query){
        .id = LDNS_ID_WIRE(header),
        .opcode = LDNS_OPCODE_WIRE(header),
        .wants_recursion = LDNS_RD_WIRE(header),
        .udp_size = PLAIN_UDP_SIZE,
    };

    bool well_formed = read_question(data, size, query) && LDNS_QDCOUNT(header) == 1 &&
                       read_edns(data, size, query);
    if (query->opcode != LDNS_PACKET_QUERY || (well_formed && query->class != LDNS_RR_CLASS_IN))
        query->problem = LDNS_RCODE_NOTIMPL;
    else if (!well_formed)
        query->problem = LDNS_RCODE_FORMERR;
    return 0;
}

ldns_pkt *dns_query_packet(const struct dns_query *query)
{
    CLEANUP(ldns_pkt_freep) ldns_pkt *packet = ldns_pkt_new();

    if (!packet || !query->wire_name_size)
        return TAKE(packet);

    ldns_rr *question = ldns_rr_new();
    if (!question)
        return NULL;
    ldns_rr_set_owner(question, ldns_dname_new_frm_data(query->wire_name_size, query->wire_name));
    ldns_rr_set_type(question, query->type);
    ldns_rr_set_class(question, query->class);
    ldns_rr_set_question(question, true);
    if (!ldns_rr_owner(question) || !ldns_pkt_push_rr(packet, LDNS_SECTION_QUESTION, question)) {
        ldns_rr_free(question);
        return NULL;
    }
    return TAKE(packet);
}

int dns_packet_encode(const ldns_pkt *packet, struct buf *out)
{
    AUTO_FREE uint8_t *wire = NULL;
    size_t size;

    if (ldns_pkt2wire(&wire, packet, &size) != LDNS_STATUS_OK)
        return -ENOMEM;
    buf_add(out, wire, size);
    return out->failed ? -ENOMEM : 0;
}

int dns_query_build(const struct dns_query *query, uint16_t id, bool edns, struct buf *out)
{
    CLEANUP(ldns_pkt_freep) ldns_pkt *packet = dns_query_packet(query);

    if (!packet)
        return -ENOMEM;
    /* The case of each letter could carry a bit. */
    ldns_dname2canonical(ldns_rr_owner(ldns_rr_list_rr(ldns_pkt_question(packet), 0)));
    ldns_pkt_set_id(packet, id);
    ldns_pkt_set_rd(packet, true);
    if (edns)
        ldns_pkt_set_edns_udp_size(packet, DNS_EDNS_SIZE);
    return dns_packet_encode(packet, out);
}
