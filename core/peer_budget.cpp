#include "core/peer_budget.hpp"

#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "base/process.hpp"

namespace tutti::core {
namespace {

using device::Uuid;

/// One GPU's peer connections. Each lasts as long as somebody holds its grant.
struct PeerAccount {
  std::map<Uuid, std::weak_ptr<void>> grants;
  std::set<Uuid> refused;

  [[nodiscard]] std::vector<Uuid> connected() const {
    std::vector<Uuid> peers;
    for (const auto& [peer, grant] : grants) {
      if (!grant.expired()) peers.push_back(peer);
    }
    return peers;
  }
};

struct PeerAccounts {
  std::mutex mutex;
  std::map<Uuid, PeerAccount> by_gpu;
};

/// Communicators may differ in their limit; all draw on the process's accounts.
class LimitedGrants final : public transport::PeerGrants {
 public:
  explicit LimitedGrants(std::uint32_t slots) : slots_{slots} {}

  std::shared_ptr<void> acquire(const Uuid& from, const Uuid& to) override {
    auto& [mutex, accounts] = process_wide<PeerAccounts>();
    const std::lock_guard lock{mutex};
    PeerAccount& a = accounts[from];
    PeerAccount& b = accounts[to];
    if (a.refused.contains(to)) return nullptr;
    if (auto held = a.grants[to].lock()) return held;
    if (a.connected().size() >= slots_ || b.connected().size() >= slots_) return nullptr;
    std::shared_ptr<void> grant = std::make_shared<char>();
    a.grants[to] = b.grants[from] = grant;
    return grant;
  }

  void refused(const Uuid& from, const Uuid& to) override {
    auto& [mutex, accounts] = process_wide<PeerAccounts>();
    const std::lock_guard lock{mutex};
    accounts[from].refused.insert(to);
    accounts[to].refused.insert(from);
  }

 private:
  std::uint32_t slots_;
};

}  // namespace

transport::PeerGrants& peer_budget(const Settings& settings) {
  auto& [mutex, by_limit] = process_wide<std::pair<std::mutex, std::map<std::uint32_t, LimitedGrants>>>();
  const std::lock_guard lock{mutex};
  return by_limit.try_emplace(settings.peer_slots, settings.peer_slots).first->second;
}

PeerUse peer_use(const Uuid& gpu) {
  auto& [mutex, accounts] = process_wide<PeerAccounts>();
  const std::lock_guard lock{mutex};
  const PeerAccount& account = accounts[gpu];
  return {account.connected(), {account.refused.begin(), account.refused.end()}};
}

}  // namespace tutti::core
