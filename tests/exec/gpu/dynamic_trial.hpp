#pragma once

#include "tests/support/checker.hpp"

namespace tutti::test {

/// One rank's side of a dynamic all-to-all-v, with counts that change from round to round.
class DynamicTrial {
 public:
  /// A cell holds up to `most` 16-bit elements.
  DynamicTrial(Memory kind, int rank, int size, std::size_t most);

  void refill(std::uint64_t seed);
  /// `room` replaces the receive capacity, unless it is 0.
  [[nodiscard]] tutti_status_t start(tutti_comm_t* comm, const tutti_options_t& options, std::size_t room = 0) const;
  void verify();
  /// Nothing past `room` elements was written.
  void verify_untouched_from(std::size_t room);

 private:
  [[nodiscard]] std::vector<std::uint16_t> cell(int from, int to) const;
  [[nodiscard]] std::size_t capacity() const { return most_ * size_; }

  int rank_;
  int size_;
  std::size_t most_;
  std::uint64_t seed_ = 0;
  Buffer send_, recv_, send_counts_, send_offsets_, recv_counts_, recv_offsets_;
};

}  // namespace tutti::test
