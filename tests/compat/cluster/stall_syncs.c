// A library for LD_PRELOAD. Syncs wait while the working directory has a file named "stalled",
// and take 80 ms more while it has one named "slow".
#include <sys/syscall.h>
#include <unistd.h>

static int when_not_stalled(long call, int descriptor) {
    while (access("stalled", F_OK) == 0) {
        usleep(5000);
    }
    if (access("slow", F_OK) == 0) {
        usleep(80000);
    }
    return syscall(call, descriptor);
}

int fsync(int descriptor) { return when_not_stalled(SYS_fsync, descriptor); }

int fdatasync(int descriptor) { return when_not_stalled(SYS_fdatasync, descriptor); }
