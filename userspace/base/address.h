/* IP addresses, as text and as socket addresses. */
#pragma once

#include <netinet/in.h>
#include <stdint.h>

#include "bpf/rules.h"

#define ADDRESS_TEXT_SIZE INET6_ADDRSTRLEN

int address_parse(const char *text, size_t size, struct tt_address *address);

/* Reads 192.0.2.1:53 or [2001:db8::1]:53; without a port, `default_port` unless that is 0. */
int address_parse_endpoint(const char *text, uint16_t default_port, struct tt_destination *out);

/* Returns `text`. */
const char *address_format(const struct tt_address *address, char text[ADDRESS_TEXT_SIZE]);

/* Returns the socket address's size. */
socklen_t address_to_socket(const struct tt_destination *destination, struct sockaddr_storage *out);
