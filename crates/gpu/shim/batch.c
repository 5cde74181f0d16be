// Executions and PC samples, gathered into messages, since each hit of a probe costs microseconds.
// A message holds the names that it uses, so the loss of one does not spoil the next.

#include <string.h>

#include "shim.h"

// Two names and an item fit an empty message.
enum { MAX_NAME_BYTES = MAX_MESSAGE_BYTES - 512, MAX_NAMES = 64 };

struct totals totals;

static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static bool is_open;
static uint8_t bytes[MAX_MESSAGE_BYTES];
static size_t used = sizeof(struct header_item);
// CUPTI shares one string among the records of a kernel, so its address will do.
static const char *names[MAX_NAMES];
static uint16_t name_count;

static void send_message(void) {
    if (used > sizeof(struct header_item) && SEMAPHORE(message)) {
        struct header_item header = {.kind = ITEM_HEADER, .totals = totals};
        header.totals.launches = launch_count;
        succeeds(cupti.GetTimestamp(&header.now), "tell the time");
        memcpy(bytes, &header, sizeof header);
        PROBE_MESSAGE(bytes, used);
    }
    used = sizeof(struct header_item);
    name_count = 0;
}

static void append(const void *item, size_t size) {
    memcpy(bytes + used, item, size);
    used += (size + 3) & ~(size_t)3;
}

// Finds or adds `name`, and leaves `room` bytes free. Returns -1 if the message is too full.
static int add_name(const char *name, size_t room) {
    for (int i = name_count - 1; i >= 0; i--)
        if (names[i] == name)
            return used + room <= sizeof bytes ? i : -1;
    struct name_item item = {ITEM_NAME, strnlen(name, MAX_NAME_BYTES)};
    if (name_count == MAX_NAMES || used + sizeof item + item.length + 3 + room > sizeof bytes)
        return -1;
    append(&item, sizeof item);
    append(name, item.length);
    names[name_count] = name;
    return name_count++;
}

void batch_add_execution(struct execution_item item, const char *name) {
    if (item.start == 0 || item.end < item.start) {
        totals.untimed++;
        return;
    }
    int index;
    while ((index = add_name(name, sizeof item)) < 0)
        send_message();
    item.kind = ITEM_EXECUTION;
    item.name = index;
    append(&item, sizeof item);
    totals.executions++;
    totals.nanoseconds += item.end - item.start;
}

void batch_add_pc(struct pc_item item, const char *function, const char *stall) {
    int first, second;
    while ((first = add_name(function, 0)) < 0 || (second = add_name(stall, sizeof item)) < 0)
        send_message();
    item.kind = ITEM_PC;
    item.function = first;
    item.stall = second;
    append(&item, sizeof item);
    totals.pc_samples += item.samples;
}

// Fails between sessions, when CUPTI may still hand buffers back.
bool batch_hold(void) {
    if (!lock_soon(&lock))
        return false;
    if (is_open)
        return true;
    pthread_mutex_unlock(&lock);
    return false;
}

void batch_send_and_release(void) {
    send_message();
    pthread_mutex_unlock(&lock);
}

void batch_reset(bool open) {
    if (!lock_soon(&lock))
        return;
    totals = (struct totals){0};
    is_open = open;
    pthread_mutex_unlock(&lock);
}

// These go by the socket, which shows the loss of the last messages too.
void batch_send_totals(void) {
    struct totals last = {0};
    if (batch_hold()) {
        last = totals;
        last.launches = launch_count;
        batch_send_and_release();
    }
    link_send(PACKET_TOTALS, 0, &last, sizeof last, -1);
}
