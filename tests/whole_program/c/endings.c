/* Reaches a peak of 24 MiB, and then ends in a way that leaves no chance to report it. */
#include "check.h"
#include <signal.h>

static void returning(void) {}
static void closing_stderr(void) { close(STDERR_FILENO); }
static void exiting_at_once(void) { _exit(0); }
static void being_killed(void) { raise(SIGKILL); }

int main(int argc, char **argv) {
    void *halves[] = {malloc(12 * MIB), malloc(12 * MIB)};
    free(halves[0]);
    free(halves[1]);
    CASE(returning)
    CASE(closing_stderr)
    CASE(exiting_at_once)
    CASE(being_killed)
    return 2;
}
