#pragma once

#include <future>
#include <optional>
#include <string>
#include <vector>

#include "transport/control/connections.hpp"
#include "transport/control/control_plane.hpp"

namespace tutti::transport {

/// Finds a job's rendezvous server. It may have several addresses and ports, of which some lead nowhere or to other
/// programs, and a name that resolves late. Each is tried soon after the one before, and the first to welcome this rank
/// wins.
class Dialer {
 public:
  struct Found {
    ConnectionId connection = 0;
    Address dialled;
    Address source;
  };

  Dialer(Connections& connections, const Ticket& ticket);
  Dialer(Dialer&&) = delete;
  ~Dialer() { close_all(); }

  /// Works for a few milliseconds at most. Throws only for a fault of this rank's own. It may be called again after it
  /// has found a connection, if that ends.
  [[nodiscard]] std::optional<Found> step();
  /// Why the search cannot succeed, once that is certain.
  [[nodiscard]] const std::optional<Error>& fatal_error() const { return fatal_error_; }
  /// Why nothing has been found so far.
  [[nodiscard]] std::string reasons() const;
  [[nodiscard]] const RendezvousInfo& info() const { return info_; }

 private:
  struct Candidate {
    Address address;
    bool is_guess = false;  ///< Loopback, in case the rendezvous server is here and its address does not lead back.
    ConnectionId connection = 0;
    Address source;
    Clock::time_point due;  ///< When to dial, or to stop waiting for the answer.
    Clock::time_point dialled_at;
    int timeouts = 0;
    int hang_ups = 0;
    int failures = 0;
    std::string reason = "no reply";
    std::optional<Error> refusal;  ///< What its latest answer means, if that came from another job or program.
  };

  void add_host(const Address& host, bool is_guess);
  [[nodiscard]] Address target_of(const Candidate& candidate) const;
  void follow_name();
  void dial_due_candidates();
  void note_failure(Candidate& candidate, const Connections::Event& event);
  void check_for_fatal_error();
  void close_all();

  Connections& connections_;
  RendezvousInfo info_;
  std::int32_t rank_;
  std::vector<Candidate> candidates_;  // Best first.
  std::future<std::vector<Address>> lookup_;
  Clock::time_point next_lookup_;
  int lookups_ = 0;
  std::string lookup_reason_;
  std::optional<Error> fatal_error_;
};

/// Refuses a rendezvous server off loopback for a job that has no secret.
[[nodiscard]] Error missing_token(const std::string& root);

}  // namespace tutti::transport
