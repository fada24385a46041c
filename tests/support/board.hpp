#pragma once

#include <tutti/tutti.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

/// The harness's own shared memory, through which ranks synchronise and report without the library under test.
namespace tutti::test {

inline constexpr int kMostRanks = 32;

struct RankRecord {
  std::atomic<std::uint64_t> barriers;  ///< How many it has reached.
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
  std::array<RankRecord, kMostRanks> records;
};

/// Unwinds a body whose outcome is already on the board.
struct BodyEnded {};

[[nodiscard]] Board& board();
[[nodiscard]] RankRecord& own_record();
/// Keeps a rank's first failure, and stops the world.
void record_failure(RankRecord& record, std::string_view text);
inline void record_failure(std::string_view text) { record_failure(own_record(), text); }

template <std::size_t Capacity>
void store_text(std::array<char, Capacity>& to, std::string_view text) {
  to[text.copy(to.data(), Capacity - 1)] = '\0';
}

}  // namespace tutti::test
