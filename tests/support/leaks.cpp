#include "tests/support/leaks.hpp"

namespace {

bool leaks_excused = false;

}  // namespace

void tutti::test::excuse_leaks_at_exit() { leaks_excused = true; }

// NOLINTNEXTLINE: the sanitizer gives the name.
extern "C" [[gnu::visibility("default")]] int __lsan_is_turned_off() { return leaks_excused ? 1 : 0; }
