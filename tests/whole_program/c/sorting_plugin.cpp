// The loader's lock is held while a thread gets stable_sort's buffer from the nothrow `new`.
#include <algorithm>
#include <thread>
#include <vector>

__attribute__((constructor)) static void sort_on_a_thread() {
    std::vector<int> numbers{3, 1, 2};
    std::thread([&] { std::stable_sort(numbers.begin(), numbers.end()); }).join();
}
