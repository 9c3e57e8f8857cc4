/* Preloaded into programs that have no option to listen on loopback alone. See loopback.py. */
#define _DEFAULT_SOURCE
#include <errno.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef union {
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
} Address;

static int option(int descriptor, int level, int name) {
    int value = 0;
    socklen_t size = sizeof value;
    getsockopt(descriptor, level, name, &value, &size);
    return value;
}

/* For a TCP address, write the same port at 127.0.0.1 to `moved`, and return 1. */
static int move(int descriptor, const struct sockaddr *given, socklen_t size, Address *moved) {
    if (!given || size < sizeof moved->four || size > sizeof(struct sockaddr_storage)) return 0;
    if (given->sa_family != AF_INET && given->sa_family != AF_INET6) return 0;
    if (given->sa_family == AF_INET6 && size < sizeof moved->six) return 0;
    if (option(descriptor, SOL_SOCKET, SO_TYPE) != SOCK_STREAM) return 0;
    memcpy(moved, given, size < sizeof *moved ? size : sizeof *moved);
    if (given->sa_family == AF_INET) {
        moved->four.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        return 1;
    }
    /* Only a socket that is for IPv6 alone gets ::1. */
    static const struct in6_addr mapped = {{{[10] = 255, 255, 127, 0, 0, 1}}};
    moved->six.sin6_addr = option(descriptor, IPPROTO_IPV6, IPV6_V6ONLY) ? in6addr_loopback : mapped;
    moved->six.sin6_scope_id = 0;
    return 1;
}

static int is_loopback(const struct sockaddr *given) {
    if (given->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)given)->sin_addr.s_addr) >> 24 == 127;
    const struct in6_addr *six = &((const struct sockaddr_in6 *)given)->sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(six) || (IN6_IS_ADDR_V4MAPPED(six) && six->s6_addr[12] == 127);
}

static socklen_t size_of(const Address *address) {
    return address->any.sa_family == AF_INET ? sizeof address->four : sizeof address->six;
}

/* A server that is not ours may listen at this very address. Then it can't be bound. */
static int is_silent(const struct sockaddr *address, socklen_t size) {
    int trial = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0), yes = 1;
    setsockopt(trial, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    int bound = syscall(SYS_bind, trial, address, size) == 0;
    close(trial);
    return bound;
}

/* The route to one of this machine's own addresses starts at that address. This sends nothing. */
static int is_own(const struct sockaddr *address, socklen_t size) {
    Address from, to;
    socklen_t length = sizeof from, other = sizeof to;
    int trial = socket(address->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    int found = !syscall(SYS_connect, trial, address, size) &&
                !getsockname(trial, &from.any, &length) && !getpeername(trial, &to.any, &other);
    close(trial);
    if (!found) return 0;
    if (from.any.sa_family == AF_INET) return from.four.sin_addr.s_addr == to.four.sin_addr.s_addr;
    return IN6_ARE_ADDR_EQUAL(&from.six.sin6_addr, &to.six.sin6_addr);
}

int bind(int descriptor, const struct sockaddr *given, socklen_t size) {
    Address moved;
    if (move(descriptor, given, size, &moved) && !is_loopback(given))
        return syscall(SYS_bind, descriptor, &moved, size_of(&moved));
    return syscall(SYS_bind, descriptor, given, size);
}

/* A socket that was never bound would get every interface. */
int listen(int descriptor, int backlog) {
    Address own, moved;
    socklen_t size = sizeof own;
    if (!getsockname(descriptor, &own.any, &size) && move(descriptor, &own.any, size, &moved) &&
        !own.four.sin_port)
        syscall(SYS_bind, descriptor, &moved, size_of(&moved));
    return syscall(SYS_listen, descriptor, backlog);
}

/* A client that goes by the host's name must find the server that was moved. That name may lead
   to the network's address, or as on Debian to 127.0.1.1. */
int connect(int descriptor, const struct sockaddr *address, socklen_t size) {
    Address moved;
    int before = errno;
    int follows = move(descriptor, address, size, &moved) &&
                  memcmp(&moved, address, size_of(&moved)) != 0 &&
                  (is_loopback(address) || is_own(address, size)) && is_silent(address, size);
    errno = before;
    return syscall(SYS_connect, descriptor, follows ? &moved.any : address,
                   follows ? size_of(&moved) : size);
}
