// Under a limit, new throws and the program goes on.
#include <memory>
#include <new>
#include <vector>

int main() {
    std::vector<std::unique_ptr<char[]>> blocks;
    blocks.reserve(100);
    try {
        while (blocks.size() < 100) blocks.emplace_back(new char[1 << 20]);
    } catch (const std::bad_alloc &) {
        return blocks.size() < 60 || new (std::nothrow) char[2 << 20];
    }
    return 2;
}
