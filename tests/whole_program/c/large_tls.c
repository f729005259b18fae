/* More thread-local storage than a small stack holds, which glibc takes out of each stack. */
#include <stdlib.h>

static __thread volatile char scratch[3950 << 10];

int main(void) {
    free(malloc(2 << 20));
    return scratch[0];
}
