// What the shim and unspool say to each other. Rust's types are generated from it.
#pragma once

#include <stdint.h>

#define PROTOCOL 1

// Packets on the socket. Each is a `struct packet`, and then its body.
enum {
    PACKET_HELLO = 1, // The number is PROTOCOL, and the body CUDA_VISIBLE_DEVICES.
    PACKET_CALLS,     // The names of the calls that tags count from 1, each with a zero after it.
                      // It also says that CUPTI works.
    PACKET_PROBLEM,   // A sentence for the user.
    PACKET_PREPARE,   // The first launch waits for ORDER_READY.
    PACKET_CUBIN,     // The number is its CRC. A sealed memfd comes with it.
    PACKET_TOTALS,    // The last packet.
};

struct packet {
    uint64_t kind, number;
};

// unspool answers with single bytes, each of which holds all these flags. It ends the session by
// shutting its side down.
enum { ORDER_TRACE = 1, ORDER_SAMPLE_PCS = 2, ORDER_START_PAUSED = 4, ORDER_READY = 8 };

// The argument of the probe `launch`: a correlation ID, a call, and a range's number.
enum { TAG_CALL_SHIFT = 32, TAG_RANGE_SHIFT = 42, MAX_CALLS = 1 << 10, MAX_RANGES = 1 << 22 };

// Running sums since the session began. They show what a lost message held.
struct totals {
    uint64_t launches, executions, nanoseconds, pc_samples;
    // What CUPTI did not deliver.
    uint64_t untimed, dropped, pc_dropped;
};

// The probe `message` gives a row of items. Names count from 0 in each message.
enum { MAX_MESSAGE_BYTES = 16 << 10 };
enum { ITEM_HEADER = 1, ITEM_NAME, ITEM_EXECUTION, ITEM_PC, ITEM_RANGE };

struct header_item {
    uint16_t kind, padding[3];
    uint64_t now; // On the clock of the executions.
    struct totals totals;
};

// Its bytes follow, padded to a multiple of 4.
struct name_item {
    uint16_t kind, length;
};

struct execution_item {
    uint16_t kind, name;
    uint32_t correlation, device, stream;
    uint64_t start, end;
};

struct pc_item {
    uint16_t kind, function, stall, padding;
    uint32_t offset, samples;
    uint64_t crc;
};

// The NVTX range of the thread's next launches.
struct range_item {
    uint16_t kind, name;
    uint32_t number;
};
