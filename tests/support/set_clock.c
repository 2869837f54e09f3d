// Preloaded into one process, this shows it a wall clock that is CLOCK_AHEAD seconds ahead.
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int failed = syscall(SYS_clock_gettime, clock, time);
    if (!failed && clock == CLOCK_REALTIME)
        time->tv_sec += atoll(getenv("CLOCK_AHEAD"));
    return failed;
}
