#pragma once

#include <tutti/tutti.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

/// The harness's own shared memory, through which ranks meet and report without the library under test.
namespace tutti::test {

inline constexpr int kMostRanks = 32;

struct Seat {
  std::atomic<std::uint64_t> meetings;
  std::atomic<bool> gone;
  std::uint64_t checks;
  int failure_order;  ///< 0: none. The first failure is usually the cause of the rest.
  std::array<char, 2048> failure;
  std::array<char, 256> skipped;
  std::array<char, 256> activity;
};

struct Board {
  std::atomic<int> failures;
  std::atomic<bool> stopped;
  tutti_id_t id;
  std::array<std::atomic<std::int64_t>, kMostRanks> values;
  std::array<Seat, kMostRanks> seats;
};

/// Unwinds a body whose outcome is already on the board.
struct BodyEnded {};

[[nodiscard]] Board& board();
[[nodiscard]] Seat& own_seat();
/// Keeps a rank's first failure, and stops the world.
void record_failure(Seat& seat, std::string_view text);
inline void record_failure(std::string_view text) { record_failure(own_seat(), text); }

template <std::size_t Capacity>
void store_text(std::array<char, Capacity>& to, std::string_view text) {
  to[text.copy(to.data(), Capacity - 1)] = '\0';
}

}  // namespace tutti::test
