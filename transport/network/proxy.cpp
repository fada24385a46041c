#include "transport/network/proxy.hpp"

#include <sched.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <variant>

#include "base/log.hpp"
#include "base/thread.hpp"
#include "transport/network/relay.hpp"

namespace tutti::transport {
namespace {

using std::chrono::microseconds;

constexpr microseconds kStandByNap{1000};   // Between looks at whether a caller still does the work.
constexpr microseconds kQuietAfter{200};    // Then credit that was held back goes out.
constexpr microseconds kLongestNap{25000};  // Keeps an idle communicator far under 1% of a core.
constexpr std::int64_t kLongestDeliveryMs = 10000;

}  // namespace

/// Decides which thread runs the relay, and when.
class Proxy::Engine {
 public:
  explicit Engine(const Site& site)
      : relay{site},
        failure_{*site.failure},
        rank_{site.mesh->rank()},
        delivery_ms_{site.settings->timeout_ms < 0 ? kLongestDeliveryMs
                                                   : std::min(site.settings->timeout_ms, kLongestDeliveryMs)},
        // A GPU cannot do the work or wake the thread, so its proxy keeps looking for longer.
        spin_time_{site.gpu != nullptr ? microseconds{5000} : kQuietAfter},
        thread_{start_thread("tutti-network", [this, place = site.topology->place(rank_)] {
          bind_thread_near(place);
          serve();
        })} {}

  struct NewEnd {
    LinkEnd end;
    std::byte* queues;
  };
  using Order = std::variant<NewEnd, Message>;

  void submit(Order order) {
    const std::lock_guard lock{desk_mutex_};
    orders_.push_back(std::move(order));
    has_orders_.store(true, std::memory_order_relaxed);
    bell_.notify_one();
  }

  bool progress() {
    if (!driven_.load(std::memory_order_relaxed)) driven_.store(true, std::memory_order_relaxed);
    if (dozing_.load(std::memory_order_relaxed) && dozing_.exchange(false)) {
      const std::lock_guard lock{desk_mutex_};
      bell_.notify_one();
    }
    // It waits out a pass of the thread's, which may have missed what the caller has just written.
    return locked_pass(false);
  }

  void close() {
    if (!thread_.joinable()) return;
    {
      const std::lock_guard lock{desk_mutex_};
      stopping_ = true;
    }
    bell_.notify_one();
    thread_.join();
    const std::lock_guard lock{relay_mutex_};
    try {
      deliver();
      relay.hang_up();
    } catch (...) {
      failure_.raise(current_error());  // A destructor calls this.
    }
    closed_ = true;
  }

  Relay relay;

 private:
  bool pass(bool idle) {
    if (closed_ || failure_.raised()) return false;
    try {
      const bool ordered = has_orders_.load(std::memory_order_relaxed);
      if (ordered) fill_orders();
      return relay.pass(idle) || ordered;
    } catch (...) {
      failure_.raise(current_error());
      return false;
    }
  }

  void fill_orders() {
    std::vector<Order> orders;
    {
      const std::lock_guard lock{desk_mutex_};
      orders.swap(orders_);
      has_orders_.store(false, std::memory_order_relaxed);
    }
    for (const Order& order : orders) {
      if (const auto* fresh = std::get_if<NewEnd>(&order)) {
        relay.add(fresh->end, fresh->queues);
      } else {
        relay.take_notice(std::get<Message>(order));
      }
    }
  }

  void serve() {
    for (auto last_work = Clock::now(); !stopping_;) {
      const auto idle = std::chrono::duration_cast<microseconds>(Clock::now() - last_work);
      if (driven_.exchange(false, std::memory_order_relaxed)) {
        nap(kStandByNap);
        last_work = Clock::now();
      } else if (locked_pass(idle > kQuietAfter)) {
        last_work = Clock::now();
      } else if (idle <= spin_time_) {
        sched_yield();
      } else {
        // What comes during a nap waits for at most a fiftieth of the quiet before it.
        dozing_ = true;
        nap(std::clamp(idle / 50, microseconds{50}, kLongestNap));
        dozing_ = false;
      }
    }
  }

  bool locked_pass(bool idle) {
    const std::lock_guard lock{relay_mutex_};
    return pass(idle);
  }

  void nap(microseconds time) {
    std::unique_lock lock{desk_mutex_};
    const bool orders_wait = !orders_.empty() && !failure_.raised() && dozing_;
    if (!stopping_ && !orders_wait) bell_.wait_for(lock, time);
  }

  void deliver() {
    const Deadline limit{delivery_ms_};
    while (!failure_.raised()) {
      const bool moved = pass(false);
      if (relay.part()) return;
      if (limit.passed()) {
        failure_.raise(
            {TUTTI_ERROR_TIMEOUT, fmt::format("rank {} could not deliver its last data within {} ms of destroying the "
                                              "communicator; check the network, and that no rank is stopped",
                                              rank_, delivery_ms_)});
      }
      if (!moved) std::this_thread::sleep_for(microseconds{50});
    }
  }

  Failure& failure_;
  std::int32_t rank_;
  std::int64_t delivery_ms_;
  microseconds spin_time_;

  std::mutex relay_mutex_;
  bool closed_ = false;

  std::mutex desk_mutex_;  // Never held for long, so the mesh's thread does not wait for the network.
  std::condition_variable bell_;
  std::vector<Order> orders_;
  std::atomic<bool> has_orders_{false};
  std::atomic<bool> driven_{false};
  std::atomic<bool> dozing_{false};
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

Proxy::Proxy(const Site& site) : engine_{std::make_shared<Engine>(site)} {
  site.mesh->handle(Topic::kNetwork, [engine = engine_](Message message) { engine->submit(std::move(message)); });
}

Proxy::~Proxy() {
  try {
    close();
  } catch (...) {
    log(TUTTI_LOG_WARN, -1, "closing the network links failed: {}", current_error().what());
  }
}

void Proxy::carry(const LinkEnd& end, std::byte* host_queues) { engine_->submit(Engine::NewEnd{end, host_queues}); }
bool Proxy::progress() { return engine_->progress(); }
void Proxy::close() { engine_->close(); }
std::uint64_t Proxy::bytes_sent() const { return engine_->relay.bytes_sent.load(std::memory_order_relaxed); }
std::uint64_t Proxy::bytes_received() const { return engine_->relay.bytes_received.load(std::memory_order_relaxed); }

}  // namespace tutti::transport
