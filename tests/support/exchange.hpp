#pragma once

#include <string>

#include "tests/support/checker.hpp"

namespace tutti::test {

/// A send and its receive. Those between two ranks match in the order of their list.
struct Transfer {
  int from;
  int to;
  std::size_t bytes;
};
using Transfers = std::vector<Transfer>;

/// One rank's side of a set of transfers, as Trial is for a collective.
class Exchange {
 public:
  Exchange(const Transfers& transfers, int rank, std::uint64_t seed, Buffer& send, Buffer& recv);

  /// Records the sends and receives, in an order of this rank's own that keeps each pair's.
  void post(tutti_comm_t* comm, const tutti_options_t& options) const;
  /// The same, where the communicator may fail meanwhile. Stops at the first error, and returns it.
  [[nodiscard]] tutti_status_t try_post(tutti_comm_t* comm, const tutti_options_t& options) const;
  void verify(Where where = Where::current()) const;

 private:
  struct Posting {
    bool sends;
    int peer;
    std::byte* data;
    std::size_t bytes;
  };

  Buffer* recv_;
  Image expected_;
  std::vector<Posting> postings_;
};

/// The room that the rank needs in the larger of its buffers.
[[nodiscard]] std::size_t busiest_bytes(const Transfers& transfers, int rank);
/// Runs the transfers as one group, and checks them.
void check_transfers(Checker& checker, const Comm& comm, const Transfers& transfers, std::uint64_t seed, Mode mode,
                     Where where = Where::current());

/// The cells that are not zero.
[[nodiscard]] Transfers transfers_of(const Matrix& bytes);
/// Reads a matrix from TEST_TRACES, or from the nearest shared/traces above the executable. Skips if there is none.
[[nodiscard]] Matrix read_trace(const std::string& name);

}  // namespace tutti::test
