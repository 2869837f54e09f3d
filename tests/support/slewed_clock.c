// Preloaded into one process, this shows it the clocks of a machine that NTP is slewing: all but
// the raw one run at CLOCK_RATE. While the file CLOCK_SUSPENDED exists, a day of suspend has passed.
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const long long SECOND = 1000000000;

static long long nanos(struct timespec time) { return time.tv_sec * SECOND + time.tv_nsec; }

int clock_gettime(clockid_t clock, struct timespec *time) {
    int failed = syscall(SYS_clock_gettime, clock, time);
    if (failed || (clock != CLOCK_REALTIME && clock != CLOCK_MONOTONIC && clock != CLOCK_BOOTTIME))
        return failed;
    struct timespec raw;
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC_RAW, &raw);
    long long slewing_for = nanos(raw) - atoll(getenv("CLOCK_SLEWED_SINCE"));
    long long shown = nanos(*time) + (long long)(slewing_for * (atof(getenv("CLOCK_RATE")) - 1));
    if (clock != CLOCK_MONOTONIC && access(getenv("CLOCK_SUSPENDED"), F_OK) == 0)
        shown += 86400 * SECOND;
    *time = (struct timespec){shown / SECOND, shown % SECOND};
    return 0;
}
