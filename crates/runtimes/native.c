// SPDX-License-Identifier: MIT OR Apache-2.0
// The runtimes' steps, compiled natively.
#include "native.h"

#include "runtimes.h"

int unspool_step_runtime(struct walker *w, int step) {
    return step_runtime(w, step);
}
