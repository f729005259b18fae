// Every form of new and delete. With REPLACE_BASIC_FORMS, the program brings four of its own.
#include <execinfo.h>

#include <initializer_list>
#include <new>

#include "check.h"

static const std::align_val_t WIDE{4096};
static const size_t TOO_MUCH = size_t{1} << 50;
static int own_news, own_deletes;

#ifdef REPLACE_BASIC_FORMS
// The offset makes it fatal for such a block to reach free directly, or another to come here.
void *operator new(size_t size, std::align_val_t) {
    own_news++;
    return static_cast<char *>(aligned_alloc(4096, size + 4096)) + 4096;
}
void operator delete(void *block, std::align_val_t) noexcept {
    own_deletes++;
    free(static_cast<char *>(block) - 4096);
}
void *operator new(size_t size) { return operator new(size, WIDE); }
void operator delete(void *block) noexcept { operator delete(block, WIDE); }
#endif

static void *used(void *block, size_t align) {
    CHECK(block && reinterpret_cast<uintptr_t>(block) % align == 0);
    return block;
}

static void every_form_allocates_and_frees() {
    const auto &nothrow = std::nothrow;
    for (size_t size : {size_t{100}, size_t{0}, 100 * KIB}) {
        size_t live = mallinfo2().uordblks;
        operator delete(used(operator new(size), 16));
        operator delete(used(operator new(size), 16), size);
        operator delete(used(operator new(size, nothrow), 16), nothrow);
        operator delete[](used(operator new[](size), 16));
        operator delete[](used(operator new[](size), 16), size);
        operator delete[](used(operator new[](size, nothrow), 16), nothrow);
        operator delete(used(operator new(size, WIDE), 4096), WIDE);
        operator delete(used(operator new(size, WIDE), 4096), size, WIDE);
        operator delete(used(operator new(size, WIDE, nothrow), 4096), WIDE, nothrow);
        operator delete[](used(operator new[](size, WIDE), 4096), WIDE);
        operator delete[](used(operator new[](size, WIDE), 4096), size, WIDE);
        operator delete[](used(operator new[](size, WIDE, nothrow), 4096), WIDE, nothrow);
        CHECK(mallinfo2().uordblks == live);
    }
}

static void the_other_forms_call_the_programs_own() {
    every_form_allocates_and_frees();
    CHECK(own_news == 36 && own_deletes == 36);
}

static int handler_calls;

static void give_up_on_the_third_call() {
    void *frames[32];
    int depth = backtrace(frames, COUNT(frames));
    CHECK(depth > 3);
    for (int i = 0; i < depth; i++) CHECK(!is_in_numapool(frames[i]));
    if (++handler_calls == 3) std::set_new_handler(nullptr);
}

template <typename New> static void expect_failure(bool throws, New attempt) {
    handler_calls = 0;
    std::set_new_handler(give_up_on_the_third_call);
    try {
        CHECK(attempt() == nullptr && !throws);
    } catch (const std::bad_alloc &) {
        CHECK(throws);
    }
    CHECK(handler_calls == 3);
}

extern "C" void failure_runs_the_handler_and_throws() {
    expect_failure(true, [] { return operator new(TOO_MUCH); });
    expect_failure(true, [] { return operator new[](TOO_MUCH); });
    expect_failure(true, [] { return operator new(TOO_MUCH, WIDE); });
    expect_failure(true, [] { return operator new[](TOO_MUCH, WIDE); });
    expect_failure(false, [] { return operator new(TOO_MUCH, std::nothrow); });
    expect_failure(false, [] { return operator new[](TOO_MUCH, std::nothrow); });
    expect_failure(false, [] { return operator new(TOO_MUCH, WIDE, std::nothrow); });
    expect_failure(false, [] { return operator new[](TOO_MUCH, WIDE, std::nothrow); });
}

int main(int argc, char **argv) {
    CHECK(is_exported("_Znam") && is_exported("_ZdlPvm"));
    CASE(every_form_allocates_and_frees)
    CASE(the_other_forms_call_the_programs_own)
    CASE(failure_runs_the_handler_and_throws)
    return 2;
}
