#include "bindings/nccl/id_exchange.hpp"

#include "bindings/nccl/comm.hpp"

namespace tutti::nccl {
namespace {

/// Lets ranks that hold one id find each other first. Most programs that broadcast thus never touch the address, where
/// ranks of different groups cannot be told apart.
constexpr std::chrono::milliseconds kHeadStart{1000};
constexpr std::chrono::milliseconds kLongestRetryPause{30000};

/// libtutti knows the address by the name of its own setting.
std::string naming_comm_id(std::string text) {
  constexpr std::string_view kOwnName = "TUTTI_ROOT";
  for (std::size_t at = text.find(kOwnName); at != std::string::npos; at = text.find(kOwnName, at)) {
    text.replace(at, kOwnName.size(), "NCCL_COMM_ID");
  }
  return text;
}

}  // namespace

IdExchange::IdExchange(Settings settings, const std::string& address, const ncclUniqueId& own_id, int rank, int size)
    : settings_{std::move(settings)} {
  settings_.set_rendezvous(address, rank, size);
  thread_ = std::jthread{[this, own_id](const std::stop_token& stop) { run(stop, own_id); }};
}

std::optional<ncclUniqueId> IdExchange::id() {
  const std::lock_guard lock{mutex_};
  return id_;
}

std::string IdExchange::obstacle() {
  const std::lock_guard lock{mutex_};
  return naming_comm_id(obstacle_);
}

void IdExchange::run(const std::stop_token& stop, ncclUniqueId id) noexcept {
  for (auto time = kHeadStart; pause(stop, time); time = std::min(2 * time, kLongestRetryPause)) {
    try {
      attempt(stop, id);
      return;
    } catch (const std::exception& error) {
      const std::lock_guard lock{mutex_};
      try {
        obstacle_ = "the last try gave " + in_quotes(error.what());
      } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the earlier text stays.
      }
    }
  }
}

void IdExchange::attempt(const std::stop_token& stop, ncclUniqueId id) {
  std::vector<tutti_param_t> storage;
  tutti_comm_config_t config = settings_.config(storage);
  config.flags = TUTTI_NONBLOCKING;
  config.home = TUTTI_HOME_HOST;
  tutti_comm_t* raw = nullptr;
  check(tutti_comm_create_from_env(&config, &raw));
  const OwnedComm comm{raw};
  {
    const std::stop_callback cancel{stop, [raw] { tutti_comm_abort(raw); }};
    check(tutti_broadcast(raw, &id, &id, sizeof id, TUTTI_U8, 0, nullptr, nullptr));
  }
  {
    const std::lock_guard lock{mutex_};
    id_ = id;
    obstacle_ = "all ranks have come there";
  }
  // The caller stops this once all ranks have joined the id, so that leaving disturbs none that is still here.
  while (pause(stop, kLongestRetryPause)) {
  }
}

bool IdExchange::pause(const std::stop_token& stop, std::chrono::milliseconds time) {
  std::unique_lock lock{mutex_};
  return !never_notified_.wait_for(lock, stop, time, [&] { return stop.stop_requested(); });
}

}  // namespace tutti::nccl
