// Preloaded into `penstock`, it breaks the FAULT_AT-th call of FAULT_IN. With FAULT_ERRNO the call fails, and without it
// the process is killed. A write is torn in half first.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static atomic_long calls;

static int is_its_turn(const char *call) {
    return !strcmp(call, getenv("FAULT_IN")) && ++calls == atol(getenv("FAULT_AT"));
}

static int fail(const char *call) {
    REAL(write)(2, "broke ", 6);
    REAL(write)(2, call, strlen(call));
    if (!getenv("FAULT_ERRNO")) {
        kill(getpid(), SIGKILL);
    }
    errno = atoi(getenv("FAULT_ERRNO"));
    return -1;
}

#define BREAK(name, parameters, ...) \
    int name parameters { return is_its_turn(#name) ? fail(#name "\n") : REAL(name)(__VA_ARGS__); }

BREAK(fsync, (int file), file)
BREAK(fdatasync, (int file), file)
BREAK(ftruncate64, (int file, off64_t length), file, length)
BREAK(rename, (const char *from, const char *to), from, to)
BREAK(unlink, (const char *path), path)

ssize_t write(int file, const void *bytes, size_t count) {
    struct stat status;
    if (fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink > 0 && is_its_turn("write")) {
        REAL(write)(file, bytes, count / 2);
        return fail("write\n");
    }
    return REAL(write)(file, bytes, count);
}

ssize_t copy_file_range(int from, off64_t *from_at, int to, off64_t *to_at, size_t count, unsigned flags) {
    if (is_its_turn("copy_file_range")) {
        REAL(copy_file_range)(from, from_at, to, to_at, count < 100 ? count : 100, flags);
        return fail("copy_file_range\n");
    }
    return REAL(copy_file_range)(from, from_at, to, to_at, count, flags);
}
