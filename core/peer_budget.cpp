#include "core/peer_budget.hpp"

#include <map>
#include <mutex>
#include <set>

#include "base/process.hpp"

namespace tutti::core {
namespace {

using device::Uuid;

class PeerLedger {
 public:
  std::shared_ptr<void> acquire(const Uuid& from, const Uuid& to, std::uint32_t slots) {
    const std::lock_guard lock{mutex_};
    Account& a = accounts_[from];
    Account& b = accounts_[to];
    if (a.refused.contains(to)) return nullptr;
    if (auto held = a.connections[to].lock()) return held;
    if (a.connected().size() >= slots || b.connected().size() >= slots) return nullptr;
    std::shared_ptr<void> grant = std::make_shared<char>();
    a.connections[to] = b.connections[from] = grant;
    return grant;
  }

  void refuse(const Uuid& from, const Uuid& to) {
    const std::lock_guard lock{mutex_};
    accounts_[from].refused.insert(to);
    accounts_[to].refused.insert(from);
  }

  PeerUse use(const Uuid& gpu) {
    const std::lock_guard lock{mutex_};
    const Account& account = accounts_[gpu];
    return {account.connected(), {account.refused.begin(), account.refused.end()}};
  }

 private:
  struct Account {
    std::map<Uuid, std::weak_ptr<void>> connections;
    std::set<Uuid> refused;

    [[nodiscard]] std::vector<Uuid> connected() const {
      std::vector<Uuid> peers;
      for (const auto& [peer, grant] : connections) {
        if (!grant.expired()) peers.push_back(peer);
      }
      return peers;
    }
  };

  std::mutex mutex_;
  std::map<Uuid, Account> accounts_;
};

/// Communicators may differ in their limit; all draw on the one ledger.
class LimitedGrants final : public transport::PeerGrants {
 public:
  explicit LimitedGrants(std::uint32_t slots) : slots_{slots} {}
  std::shared_ptr<void> acquire(const Uuid& from, const Uuid& to) override {
    return process_wide<PeerLedger>().acquire(from, to, slots_);
  }
  void refused(const Uuid& from, const Uuid& to) override { process_wide<PeerLedger>().refuse(from, to); }

 private:
  std::uint32_t slots_;
};

struct GrantsByLimit {
  std::mutex mutex;
  std::map<std::uint32_t, LimitedGrants> all;
};

}  // namespace

transport::PeerGrants& peer_budget(const Settings& settings) {
  auto& [mutex, by_limit] = process_wide<GrantsByLimit>();
  const std::lock_guard lock{mutex};
  return by_limit.try_emplace(settings.peer_slots, settings.peer_slots).first->second;
}

PeerUse peer_use(const Uuid& gpu) { return process_wide<PeerLedger>().use(gpu); }

}  // namespace tutti::core
