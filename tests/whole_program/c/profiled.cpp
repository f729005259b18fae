// Allocates only through the standard library, from a namespace that Rust's runtime has too.
#include <map>
#include <string>
#include <vector>

namespace core {
__attribute__((noinline)) void load(std::map<int, std::vector<char>> &table) {
    table[0].resize(4 << 20);
}

__attribute__((noinline)) void greet(std::string &text) { text.append(2 << 20, 'x'); }
} // namespace core

int main() {
    core::load(*new std::map<int, std::vector<char>>);
    core::greet(*new std::string);
}
