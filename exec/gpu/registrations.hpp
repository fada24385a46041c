#pragma once

#include <tutti/device.h>

#include <condition_variable>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "exec/diagnose/monitor.hpp"
#include "exec/gpu/idle_unmapper.hpp"
#include "exec/gpu/stream_order.hpp"
#include "exec/program/home_memory.hpp"
#include "transport/memory/buffer_sharing.hpp"

namespace tutti::exec {

/// Which of a GPU rank's buffers its peers may use in place, and where they have them.
///
/// A *registration* only permits that. The first call on a part of it makes a *share*: the peers map the segments under
/// that part, and their addresses go in a row of this GPU's memory. A kernel reads the row when it runs, so zeroing it
/// makes a graph stage a buffer that is no longer registered.
class Registrations {
  struct Share;

 public:
  struct Registration {
    std::uint64_t first = 0;
    std::uint64_t end = 0;
    std::list<std::shared_ptr<Share>> shares;
    std::uint32_t launches = 0;  ///< That are being made on it now.
  };

  /// A launch's use of a buffer. If it has a share, launched() must follow.
  class Loan {
   public:
    Loan() = default;
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan();

    /// Returns what a graph must keep, if `stream` captures one.
    std::shared_ptr<const void> launched(const StreamState& stream, const EventRef& end);
    [[nodiscard]] explicit operator bool() const { return share_ != nullptr; }
    /// Points `buffer` at the share. `data` is the address that it is to stand for.
    void describe(std::uint64_t data, tutti_peer_buffer_t& buffer) const;

   private:
    friend class Registrations;
    Registrations* owner_ = nullptr;
    Registration* registration_ = nullptr;
    std::shared_ptr<Share> share_;
  };

  /// It gives the control plane a handler, which must be stopped before this goes.
  Registrations(const transport::RankContext& context, HomeMemory& memory, Monitor& monitor, const StreamOrder& order);

  // Any thread may call these three.
  [[nodiscard]] Registration* add(std::uint64_t first, std::uint64_t bytes);
  /// Waits for the calls on it, and then frees it.
  void remove(Registration* registration);
  void unmap_if_idle() { unmapper_.unmap_if_idle(); }

  /// Gives `loan` a share if peers can reach the range. Only the communicator's caller uses it.
  void lend(std::uint64_t first, std::uint64_t bytes, const StreamState& stream, Loan& loan);
  /// For the control thread.
  void tick();
  /// Once the rank's launches have ended for good.
  void close() noexcept;

 private:
  struct Share {
    std::uint64_t number = 0;
    std::uint64_t first = 0;
    std::uint64_t end = 0;
    std::vector<transport::Segment> segments;
    std::uint64_t row = 0;  ///< 0 if it could not be made, which is then not tried again.
    EventRef last_call;
    std::weak_ptr<const void> graphs;  ///< Each that uses it holds this.
    bool is_zeroed = false;
  };

  [[nodiscard]] Registration* covering(std::uint64_t first, std::uint64_t end);
  [[nodiscard]] bool is_taken_unasked(std::uint64_t first) const;
  [[nodiscard]] bool is_current(const Share& share) const;
  [[nodiscard]] std::shared_ptr<Share> make_share(std::uint64_t first, std::uint64_t end);
  [[nodiscard]] std::vector<transport::Segment> segments_under(std::uint64_t first, std::uint64_t end) const;
  [[nodiscard]] std::uint64_t free_row();
  void zero_row(Share& share) const;
  void retire(Share& share);
  void retire_stale(Registration& registration);

  transport::RankContext context_;
  HomeMemory& memory_;
  Monitor& monitor_;
  const StreamOrder& order_;
  IdleUnmapper unmapper_;
  transport::BufferSharing sharing_;
  std::uint64_t shares_made_ = 0;

  std::mutex mutex_;
  std::condition_variable launch_made_;
  std::multimap<std::uint64_t, Registration> by_first_;
  std::uint64_t longest_ = 0;
  Registration unasked_;                                                     ///< Has the shares of TUTTI_AUTO_REGISTER.
  std::list<std::pair<std::uint64_t, std::weak_ptr<const void>>> old_rows_;  ///< Each is free once its graphs are gone.
};

}  // namespace tutti::exec
