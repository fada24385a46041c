/// @file
/// How `tutti status` reaches a rank, whichever communicators that has by now.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "transport/control/connections.hpp"

namespace tutti::transport {

class RendezvousHost;

/// Answers callers that know the job's token, on a thread of its own: a control thread goes with its communicator, and
/// may be held up by the driver.
class StatusServer {
 public:
  /// It must not wait for another rank. If it throws, the caller gets no answer.
  using Answer = std::function<Bytes(std::span<const std::byte> question)>;

  /// Listens at a free port of `address`. If there is a `root`, it also takes one of the local sockets at which
  /// ask_job() looks for a job whose rendezvous server is gone.
  StatusServer(const Address& address, const std::string& token, const std::string& root, std::int32_t rank,
               Answer answer);
  StatusServer(StatusServer&&) = delete;
  ~StatusServer();

  [[nodiscard]] const Address& address() const { return address_; }

  /// For rank 0, while it holds the launcher's rendezvous server: keeps that open, and has it lead callers here.
  void stay_at(const RendezvousInfo& launcher);

 private:
  void serve();

  std::unique_ptr<RendezvousHost> root_;
  Connections connections_;
  Address address_;
  Answer answer_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

/// Calls this user's status servers on this machine whose job has that root.
[[nodiscard]] std::vector<Dialled> dial_local_status_servers(const std::string& root);

/// Asks many status servers side by side, so that one that is stopped hides no other.
class StatusClient {
 public:
  struct Reply {
    std::size_t tag = 0;
    std::optional<Bytes> answer;  ///< None if nobody is there any more.
  };

  explicit StatusClient(const std::string& token);

  void ask(std::size_t tag, const Address& address, Bytes question);
  /// Nothing once all have replied, or time is up.
  [[nodiscard]] std::optional<Reply> next(const Deadline& deadline);

 private:
  struct Question {
    std::size_t tag;
    Address address;
    Bytes body;
  };

  Connections connections_;
  Secret secret_;
  std::deque<Question> unsent_;
  std::unordered_map<ConnectionId, std::size_t> tags_;
};

}  // namespace tutti::transport
