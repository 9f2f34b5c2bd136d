// Preloaded, it makes glibc refuse one allocation: the REFUSED-th of those that have at least LEAST bytes.
#include <errno.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdlib.h>

void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);

static atomic_long countdown;
static size_t least;

// Returns the number of allocations that the previous countdown had left.
long refuse(long position, size_t least_bytes) {
    least = least_bytes;
    return atomic_exchange(&countdown, position);
}

__attribute__((constructor)) static void start(void) {
    if (getenv("REFUSED")) refuse(atol(getenv("REFUSED")), atol(getenv("LEAST")));
}

static int is_refused(size_t bytes) {
    if (bytes < least || countdown <= 0 || atomic_fetch_sub(&countdown, 1) != 1) return 0;
    errno = ENOMEM;
    return 1;
}

void* malloc(size_t bytes) { return is_refused(bytes) ? NULL : __libc_malloc(bytes); }
void* calloc(size_t count, size_t size) { return is_refused(count * size) ? NULL : __libc_calloc(count, size); }
void* realloc(void* block, size_t bytes) { return is_refused(bytes) ? NULL : __libc_realloc(block, bytes); }
