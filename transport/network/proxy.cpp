#include "transport/network/proxy.hpp"

#include <sched.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <variant>

#include "base/thread.hpp"
#include "transport/network/exit_hook.hpp"
#include "transport/network/protocol.hpp"

namespace tutti::transport {
namespace {

using std::chrono::microseconds;
using Pass = NetworkProtocol::Pass;

constexpr microseconds kStandByNap{1000};  // Between looks at whether a caller still does the work.
constexpr microseconds kQuietAfter{200};   // Then credit that was held back goes out.
constexpr microseconds kPollNap{50};
constexpr microseconds kLongestNap{25000};  // Keeps an idle communicator far under 1% of a core.
constexpr std::int64_t kLongestDeliveryMs = 10000;
/// Registering memory with a card takes system calls and pins each page. Below this, a copy should cost less.
constexpr std::size_t kShortestUncachedRegistration = 1U << 20U;

}  // namespace

/// Decides which thread runs the relay, and when.
class Proxy::Engine {
  ExitHook exit_hook_;  // First, since it must cover the start of UCX.

 public:
  explicit Engine(const RankContext& context)
      : protocol_{context},
        failure_{*context.failure},
        rank_{context.control->rank()},
        on_host_{context.gpu == nullptr},
        timeout_ms_{context.settings->timeout_ms},
        delivery_ms_{context.settings->timeout_ms < 0 ? kLongestDeliveryMs
                                                      : std::min(context.settings->timeout_ms, kLongestDeliveryMs)},
        // A GPU cannot do the work or wake the thread, so its proxy keeps looking for longer.
        spin_time_{context.gpu != nullptr ? microseconds{5000} : kQuietAfter},
        thread_{start_thread("tutti-network", [this, place = context.topology->place(rank_)] {
          bind_thread_near(place);
          serve();
        })} {
    exit_hook_.arm({[this] { deliver_at_exit(); }, [this] { halt(); }});
  }
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine() { close(); }

  struct NewEnd {
    LinkEnd end;
    std::byte* queues;
    NetworkBuffer gpu_payloads;
  };
  using Order = std::variant<NewEnd, Message>;

  void submit(Order order) {
    const std::lock_guard lock{desk_mutex_};
    orders_.push_back(std::move(order));
    has_orders_.store(true, std::memory_order_relaxed);
    bell_.notify_one();
  }

  bool progress() {
    note_caller_polls();
    // It waits out a pass of the thread's, which may have missed what the caller has just written.
    const std::lock_guard lock{protocol_mutex_};
    refuse_if_halted();
    return pass(Pass::kExchange);
  }

  bool has_delivered(Delivery& delivery) {
    if (on_host_) note_caller_polls();
    const std::lock_guard lock{protocol_mutex_};
    refuse_if_halted();
    return advance(delivery, timeout_ms_);
  }

  void drain_arrived() {
    const std::lock_guard lock{protocol_mutex_};
    for (const Deadline limit{100}; failure_.raised() && pass(Pass::kExchange) && !limit.passed();) {
    }
  }

  void close() noexcept {
    if (!thread_.joinable()) return;
    {
      const std::lock_guard lock{desk_mutex_};
      stopping_ = true;
    }
    bell_.notify_one();
    thread_.join();
    {
      const std::lock_guard lock{protocol_mutex_};
      attempt([this] {
        pass(Pass::kExchange);  // Ends that are still on the desk may hold data.
        pass_until([this] { return protocol_.finish_sending(); });
      });
      attempt([this] { protocol_.close(); });
    }
    exit_hook_.disarm();
  }

  /// Calls `use` with the backend, unless that is gone.
  template <typename Use>
  void with_backend(Use use) {
    const std::lock_guard lock{protocol_mutex_};
    if (NetworkBackend* backend = protocol_.backend()) use(*backend);
  }

  void cancel_transfers() {
    const std::lock_guard lock{protocol_mutex_};
    attempt([this] { pass_until([this] { return protocol_.cancel_transfers(); }); });
    if (!protocol_.cancel_transfers()) protocol_.abort();
  }

  NetworkProtocol protocol_;

 private:
  /// Tells the thread that a caller does its work for now.
  void note_caller_polls() {
    if (!caller_polls_.load(std::memory_order_relaxed)) caller_polls_.store(true, std::memory_order_relaxed);
    if (sleeping_.load(std::memory_order_relaxed) && sleeping_.exchange(false)) {
      const std::lock_guard lock{desk_mutex_};
      bell_.notify_one();
    }
  }

  /// A rank may be lost because it finished its last call and left. The others' part of that call still needs carrying.
  [[nodiscard]] bool is_running() const {
    return !broken_ && protocol_.backend() != nullptr &&
           (!failure_.raised() || failure_.status() == TUTTI_ERROR_PEER_LOST);
  }

  /// What `action` throws stops the proxy and fails the communicator.
  template <typename Action>
  void attempt(Action action) noexcept {
    try {
      action();
    } catch (...) {
      broken_ = true;
      failure_.raise(current_error());
    }
  }

  bool pass(Pass kind) {
    if (!is_running()) return false;
    bool moved = false;
    attempt([&] {
      const bool ordered = has_orders_.load(std::memory_order_relaxed);
      if (ordered) fill_orders();
      moved = protocol_.pass(kind) || ordered;
    });
    return moved;
  }

  bool advance(Delivery& delivery, std::int64_t timeout_ms) {
    const bool first = delivery.number == 0;
    if (first) delivery.number = protocol_.begin_delivery();
    // Most calls end at the first look, which takes nothing in: that would delay the next call's first message.
    if (pass(first ? Pass::kSend : Pass::kExchange)) delivery.limit.reset();
    if (broken_) throw failure_.error();
    if (!is_running()) return true;
    const std::optional<std::int32_t> peer = protocol_.undelivered_peer(delivery.number);
    if (!peer) return true;
    if (!delivery.limit) delivery.limit.emplace(timeout_ms);
    if (!delivery.limit->passed()) return false;
    failure_.raise({TUTTI_ERROR_TIMEOUT, fmt::format("rank {} has taken none of rank {}'s data for {} ms; check the "
                                                     "network, and that it is not stopped",
                                                     *peer, rank_, timeout_ms)});
    throw failure_.error();
  }

  /// The thread that exits may hold the lock already, if a signal handler has interrupted its call.
  [[nodiscard]] std::unique_lock<std::mutex> lock_at_exit() {
    std::unique_lock lock{protocol_mutex_, std::defer_lock};
    for (const Deadline limit{1000}; !lock.try_lock() && !limit.passed();) std::this_thread::sleep_for(kPollNap);
    return lock;
  }

  /// A call on a stream has ended once the GPU has written its last message, which may then still be in its queue.
  void deliver_at_exit() noexcept {
    const std::unique_lock lock = lock_at_exit();
    if (!lock) return;
    attempt([this] {
      const Deadline limit{kLongestDeliveryMs};
      for (Delivery last; !failure_.raised() && !advance(last, delivery_ms_) && !limit.passed();)
        std::this_thread::sleep_for(kPollNap);
    });
  }

  void halt() noexcept {
    const std::unique_lock lock = lock_at_exit();
    if (!lock) return;
    halted_ = true;
    protocol_.leak_backend();
  }

  void refuse_if_halted() {
    if (halted_) attempt(ExitHook::refuse);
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
        protocol_.add(fresh->end, fresh->queues, fresh->gpu_payloads);
      } else {
        protocol_.on_control_message(std::get<Message>(order));
      }
    }
  }

  void serve() {
    for (auto last_work = Clock::now(); !stopping_;) {
      const auto idle = std::chrono::duration_cast<microseconds>(Clock::now() - last_work);
      if (caller_polls_.exchange(false, std::memory_order_relaxed)) {
        nap(kStandByNap);
        last_work = Clock::now();
      } else if (locked_pass(idle > kQuietAfter ? Pass::kIdle : Pass::kExchange)) {
        last_work = Clock::now();
      } else if (idle <= spin_time_) {
        sched_yield();
      } else {
        // What comes during a nap waits for at most a fiftieth of the quiet before it.
        sleeping_ = true;
        nap(std::clamp(idle / 50, microseconds{50}, kLongestNap));
        sleeping_ = false;
      }
    }
  }

  bool locked_pass(Pass kind) {
    const std::lock_guard lock{protocol_mutex_};
    return pass(kind);
  }

  void nap(microseconds time) {
    std::unique_lock lock{desk_mutex_};
    const bool orders_wait = !orders_.empty() && !failure_.raised() && sleeping_;
    if (!stopping_ && !orders_wait) bell_.wait_for(lock, time);
  }

  /// Ends early if the communicator fails, as it does when time runs out.
  template <typename Condition>
  void pass_until(Condition is_done) {
    for (const Deadline limit{delivery_ms_}; !halted_ && !failure_.raised() && !is_done();) {
      if (limit.passed()) {
        failure_.raise(
            {TUTTI_ERROR_TIMEOUT, fmt::format("rank {} could not deliver its last data within {} ms of destroying the "
                                              "communicator; check the network, and that no rank is stopped",
                                              rank_, delivery_ms_)});
      }
      if (!pass(Pass::kExchange)) std::this_thread::sleep_for(kPollNap);
    }
  }

  Failure& failure_;
  std::int32_t rank_;
  bool on_host_;
  std::int64_t timeout_ms_;
  std::int64_t delivery_ms_;
  microseconds spin_time_;

  std::mutex protocol_mutex_;
  bool broken_ = false;
  bool halted_ = false;

  std::mutex desk_mutex_;  // Never held for long, so the control plane's thread does not wait for the network.
  std::condition_variable bell_;
  std::vector<Order> orders_;
  std::atomic<bool> has_orders_{false};
  std::atomic<bool> caller_polls_{false};
  std::atomic<bool> sleeping_{false};
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

Proxy::Proxy(const RankContext& context)
    : topology_{context.topology},
      rank_{context.control->rank()},
      place_{topology_->place(rank_)},
      engine_{std::make_shared<Engine>(context)} {
  engine_->with_backend([&](NetworkBackend& backend) { gpu_payloads_ = GpuPayloads{context, backend}; });
  context.control->handle(Topic::kNetwork, [engine = engine_](Message message) { engine->submit(std::move(message)); });
}

Proxy::~Proxy() { close(); }

std::byte* Proxy::carry(const LinkEnd& end, std::byte* host_queues) {
  const bool direct = has_bulk_messages(end.shape) && topology_->place(end.peer).gpu_direct;
  const NetworkBuffer gpu_payloads = direct ? gpu_payloads_.take(end.shape.bytes()) : NetworkBuffer{};
  engine_->submit(Engine::NewEnd{end, host_queues, gpu_payloads});
  return gpu_payloads.bytes.data();
}

bool Proxy::carries(std::int32_t peer) const { return topology_->place(peer).machine != place_.machine; }

std::optional<MemoryRegistration> Proxy::register_memory(std::span<std::byte> memory) {
  std::optional<MemoryRegistration> registration;
  engine_->with_backend([&](NetworkBackend& backend) {
    if (backend.caches_registrations() || memory.size() >= kShortestUncachedRegistration)
      registration = backend.register_memory(memory, false);
  });
  return registration;
}

void Proxy::deregister_memory(MemoryRegistration registration) {
  engine_->with_backend([&](NetworkBackend& backend) { backend.deregister_memory(registration); });
}

void Proxy::cancel_transfers() { engine_->cancel_transfers(); }
// A system call empties the CPU's return predictor, so each frame above it delays a short message.
[[gnu::flatten]] bool Proxy::progress() { return engine_->progress(); }
[[gnu::flatten]] bool Proxy::has_delivered(Delivery& delivery) { return engine_->has_delivered(delivery); }
void Proxy::drain_arrived() { engine_->drain_arrived(); }
void Proxy::close() { engine_->close(); }
std::uint64_t Proxy::bytes_sent() const { return engine_->protocol_.bytes_sent.load(std::memory_order_relaxed); }
std::uint64_t Proxy::bytes_received() const {
  return engine_->protocol_.bytes_received.load(std::memory_order_relaxed);
}

}  // namespace tutti::transport
