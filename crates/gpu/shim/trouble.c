// CUPTI's errors. unspool's user hears of each, and the program goes on.

#include "shim.h"

atomic_bool is_cupti_gone;

// A call that fails at every round would otherwise fill the socket.
static struct {
    const char *_Atomic what;
    atomic_int result;
} reported[32];

void trouble_reset(void) {
    for (size_t i = 0; i < COUNT(reported); i++)
        reported[i].what = NULL;
    is_cupti_gone = false;
}

bool succeeds(int result, const char *what) {
    for (size_t i = 0; result != RESULT_SUCCESS && i < COUNT(reported); i++) {
        const char *taken = NULL;
        if (atomic_compare_exchange_strong(&reported[i].what, &taken, what)) {
            reported[i].result = result;
            complain("CUPTI cannot %s (%s)", what, library_explain(result));
            break;
        }
        if (taken == what && reported[i].result == result)
            break;
    }
    return result == RESULT_SUCCESS;
}

void trouble_notice(uint32_t id, const struct notice *notice) {
    const char *name = library_explain(notice->result);
    const char *details = notice->message ? notice->message : "it gives no details";
    if (id == STATE_FATAL_ERROR) {
        is_cupti_gone = true;
        is_recording = false;
        complain("CUPTI has shut down after a fatal error, so the process's later work is missing, "
                 "and any that was not yet reported (%s: %s)",
                 name, details);
    } else {
        complain("CUPTI reports %s (%s: %s)", id == STATE_ERROR ? "an error" : "a warning", name,
                 details);
    }
}
