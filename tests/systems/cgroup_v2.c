/* Preloaded on a hybrid host, where /proc/PID/cgroup would list v1's controllers too. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fnmatch.h>
#include <stdarg.h>

#define REDIRECT(name)                                                                         \
    int name(const char *path, int flags, ...) {                                               \
        va_list rest;                                                                          \
        va_start(rest, flags);                                                                 \
        int mode = va_arg(rest, int);                                                          \
        va_end(rest);                                                                          \
        int (*real)(const char *, int, int) = dlsym(RTLD_NEXT, #name);                         \
        return real(fnmatch("/proc/*/cgroup", path, 0) ? path : "/shim/cgroup", flags, mode);  \
    }
REDIRECT(open)
REDIRECT(open64)
