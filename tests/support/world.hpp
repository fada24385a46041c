#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "tests/support/expect.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/skip.hpp"

/// Runs one test body on several ranks. The environment chooses the default world:
///   TEST_HOME=host|gpu   TEST_LAUNCH=threads|processes   TEST_MACHINES=<pretend machines>
///   TEST_EFFORT=light|normal|full
namespace tutti::test {

[[nodiscard]] bool gpu_by_default();
[[nodiscard]] bool processes_by_default();
[[nodiscard]] int machines_by_default();
[[nodiscard]] bool fake_driver();

/// Light is for sanitizers, the fake driver and processes that take turns on a GPU; full for a real GPU and TEST_LONG.
enum class Effort : std::uint8_t { kLight, kNormal, kFull };
[[nodiscard]] Effort effort();

template <class T>
[[nodiscard]] T scaled(const T& light, const T& normal, const T& full) {
  return std::array{light, normal, full}[static_cast<std::size_t>(effort())];
}

struct World {
  int ranks = 1;
  bool gpu = gpu_by_default();
  bool processes = processes_by_default();
  int machines = machines_by_default();
  int mortal = -1;     ///< The rank whose process may be killed.
  bool exits = false;  ///< Each rank's process calls exit(0) after the body, and must end with that status.
  int seconds = long_run() ? 900 : 90;
};

/// What a body knows of its place in the world.
struct Rank {
  int index;
  int size;
  World world;

  /// Waits for every rank that is still running, without the library under test.
  void barrier() const;
  /// Numbers that all ranks see. They start at zero.
  [[nodiscard]] static std::atomic<std::int64_t>& shared(int which);
  [[nodiscard]] int next() const { return (index + 1) % size; }
  [[nodiscard]] int previous() const { return (index + size - 1) % size; }
};

/// A body in a form that can go to a forked process.
struct PackedBody {
  Rank rank;
  void (*invoke)(const void* closure, const Rank& rank);
  alignas(16) std::array<std::byte, 512> closure;
};

void run_body(const PackedBody& packed);
void run_world(PackedBody packed);

/// `body` must capture by value, and point only to constants, since it may run in a process forked long before.
template <class Body>
void run_ranks(const World& world, const Body& body) {
  static_assert(std::is_trivially_copyable_v<Body> && sizeof(Body) <= sizeof(PackedBody::closure));
  PackedBody packed{{0, world.ranks, world},
                    [](const void* closure, const Rank& rank) { (*static_cast<const Body*>(closure))(rank); }};
  if constexpr (!std::is_empty_v<Body>) std::memcpy(packed.closure.data(), &body, sizeof body);
  run_world(packed);
}

/// A clock that all processes share.
[[nodiscard]] std::int64_t now_ms();
void sleep_ms(double milliseconds);

/// A seeded generator that is the same on every platform.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_{seed * 0xD1342543DE82EF95U} {}

  std::uint64_t bits() {
    std::uint64_t mixed = state_ += 0x9E3779B97F4A7C15U;
    mixed = (mixed ^ (mixed >> 30U)) * 0xBF58476D1CE4E5B9U;
    mixed = (mixed ^ (mixed >> 27U)) * 0x94D049BB133111EBU;
    return mixed ^ (mixed >> 31U);
  }
  template <class T>
  T below(T limit) {
    return static_cast<T>(bits() % static_cast<std::uint64_t>(limit));
  }
  bool one_in(int odds) { return below(odds) == 0; }
  /// Up to `limit`, with every order of magnitude equally likely.
  std::size_t size(std::size_t limit) {
    int width = 0;
    while ((limit >> width) != 0) ++width;
    return below((limit >> below(width + 1)) + 1);
  }

 private:
  std::uint64_t state_;
};

}  // namespace tutti::test
