#pragma once

#include "tests/support/buffer.hpp"
#include "tests/support/call.hpp"
#include "tests/support/inputs.hpp"

namespace tutti::test {

/// One rank's side of one call: it fills the buffers, makes the call, and knows every byte that must be there after.
class Trial {
 public:
  /// Fills the buffers. A call in place uses only `recv`.
  Trial(const Call& call, int rank, int size, Buffer& send, Buffer& recv);

  /// Adds the call's own options to `options`.
  [[nodiscard]] tutti_status_t start(tutti_comm_t* comm, tutti_options_t options, tutti_request_t** request) const;
  /// The same as the trial's construction, but with other data in the same places, as for a graph's replay.
  void refill(std::uint64_t data_seed);
  void verify(Where where = Where::current()) const;
  /// After a failed call: the output may hold anything, but nothing else may have changed.
  void verify_bounds(Where where = Where::current()) const;

 private:
  /// The blocks of a buffer, in elements.
  struct Blocks {
    std::vector<std::size_t> counts;
    std::vector<std::size_t> offsets;
    std::size_t start = 0;  // In bytes.
    bool packed = true;

    [[nodiscard]] const size_t* offsets_or_null() const { return packed ? nullptr : offsets.data(); }
  };

  [[nodiscard]] std::size_t cell(int from, int to) const;
  [[nodiscard]] Blocks blocks(bool per_rank, bool sending) const;
  void lay_out();
  [[nodiscard]] Image::Run run_of(const Blocks& blocks, std::size_t block, Pattern pattern, int pattern_shift) const;
  [[nodiscard]] bool sends() const;
  [[nodiscard]] bool receives() const;

  Call call_;
  int rank_;
  int size_;
  Buffer* send_;
  Buffer* recv_;
  Blocks input_;
  Blocks output_;
  Element factor_ = 0;
  Image send_image_;
  Image recv_image_;
};

}  // namespace tutti::test
