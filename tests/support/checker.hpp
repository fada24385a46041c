#pragma once

#include <tutti/inspect.h>

#include <optional>
#include <string>
#include <vector>

#include "tests/support/comm.hpp"
#include "tests/support/trial.hpp"

namespace tutti::test {

/// Makes calls on one communicator with one pair of buffers, and checks each result.
class Checker {
 public:
  /// Each buffer holds `bytes`. With window memory this is collective.
  Checker(const Rank& rank, const Comm& comm, std::size_t bytes, Memory send, Memory recv);
  Checker(const Rank& rank, const Comm& comm, std::size_t bytes, Memory both)
      : Checker{rank, comm, bytes, both, both} {}
  Checker(const Rank& rank, const Comm& comm, std::size_t bytes)
      : Checker{rank, comm, bytes, home_memory(rank.world)} {}
  Checker(const Checker&) = delete;
  Checker& operator=(const Checker&) = delete;
  ~Checker();

  void check(const Call& call, Where where = Where::current());
  void check_every_variant(Call call, Where where = Where::current());
  /// Makes peers map what the call needs of the buffers, with no launch. A rank's first call does that while its peers'
  /// kernels already wait, and compute-sanitizer rejects accesses to memory that was mapped after a kernel's launch.
  /// A barrier must follow.
  void map_without_launch(const Call& call);
  /// The variants that accept the call, by name. There is at least one.
  [[nodiscard]] std::vector<std::string> variants(const Call& call) const;

  [[nodiscard]] Trial prepare(const Call& call) { return {call, info_.rank, info_.size, send_, recv_}; }
  /// With the windows, if any, and in stream mode the stream.
  [[nodiscard]] tutti_options_t options(Mode mode = Mode::kBlocking) const;
  /// Runs the trial to its end. Without a GPU, stream mode means a request.
  [[nodiscard]] tutti_status_t run(const Trial& trial, Mode mode) const;

  [[nodiscard]] Buffer& send() { return send_; }
  [[nodiscard]] Buffer& recv() { return recv_; }
  [[nodiscard]] const Stream& stream() const { return required(stream_); }

 private:
  tutti_comm_t* comm_;
  tutti_comm_info_t info_;
  Buffer send_;
  Buffer recv_;
  tutti_window_t* send_window_ = nullptr;
  tutti_window_t* recv_window_ = nullptr;
  std::optional<Stream> stream_;
  tutti_model_t* model_ = nullptr;
  bool zero_copy_ = false;
};

}  // namespace tutti::test
