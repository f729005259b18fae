/* One function, whose NAME and ROOM on the stack are chosen when it is compiled. */
#include <stdlib.h>

void NAME(void (*callback)(void)) {
    char room[ROOM];
    void *block = malloc(100);
    if (callback) callback();
    __asm__ volatile("" : : "r"(room), "r"(block) : "memory");
}
