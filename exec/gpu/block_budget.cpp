#include "exec/gpu/block_budget.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/process.hpp"
#include "device/kit/abi/layout.hpp"

namespace tutti::exec {
namespace {

/// A communicator that has just used blocks will probably want them again, so others leave it its part for this long.
/// Otherwise the first launch of each training step would take all, and leave one block to the next.
constexpr std::chrono::seconds kDemandLasts{5};

std::uint32_t left_of(std::uint32_t whole, std::uint32_t taken) { return whole - std::min(whole, taken); }

}  // namespace

// The GPU spreads blocks over all multiprocessors before it doubles up, so each counts as a whole one. On an H200's
// 132, 112 waiting blocks leave room for clusters of four blocks that each need a whole multiprocessor; 116 leave room
// for clusters of two.
std::uint32_t block_budget(std::int32_t multiprocessors, std::uint32_t setting) {
  constexpr std::uint32_t kPercent = 85;
  const auto all = static_cast<std::uint32_t>(multiprocessors);
  return std::max(setting != 0 ? std::min(setting, all * kit::kBlocksPerMultiprocessor) : all * kPercent / 100, 1U);
}

std::shared_ptr<BlockBudget> BlockBudget::of(const std::shared_ptr<device::Gpu>& gpu) {
  return shared_in_process<BlockBudget>(gpu.get(), gpu);  // It keeps its GPU alive, so no other has that address.
}

BlockBudget::BlockBudget(std::shared_ptr<device::Gpu> gpu) : gpu_{std::move(gpu)}, census_{*gpu_} {}

std::uint32_t BlockBudget::recount() { return contexts_ = census_.count(); }

void BlockBudget::Account::release_ended() {
  while (!captured && held_until != nullptr && held_until->reached()) {
    held = std::exchange(held_after, 0);
    held_until = held != 0 ? last : nullptr;
  }
}

BlockBudget::Account& BlockBudget::account_of(const Demand& demand) {
  const StreamState& stream = demand.stream;
  const bool captured = stream.capture != 0;
  // Transfers on different streams may run side by side. A capturing stream has no id; if its handle is used again, two
  // streams share an account, which orders nothing.
  const std::uint64_t stream_key = !demand.transfers ? 0 : (captured ? device::address_of(stream.stream) : stream.id);
  const auto found = std::ranges::find_if(accounts_, [&](const Account& account) {
    return account.owner == demand.owner && account.transfer_stream == stream_key && account.captured == captured;
  });
  const Account fresh{demand.owner, stream_key, captured, stream.capture};
  if (found != accounts_.end()) return found->capture == stream.capture ? *found : *found = fresh;
  // Streams come and go, and their accounts must not pile up.
  for (Account& account : accounts_) account.release_ended();
  const Clock::time_point long_ago = Clock::now() - kDemandLasts;
  std::erase_if(accounts_, [&](const Account& account) { return account.held == 0 && account.wanted_at < long_ago; });
  return accounts_.emplace_back(fresh);
}

/// A graph is replayed out of the library's sight, so its launches hold blocks only against each other.
BlockBudget::Others BlockBudget::others_of(const Account& own, const StreamState& stream, Clock::time_point now,
                                           bool asks_gpu) {
  Others others;
  for (Account& other : accounts_) {
    const bool own_collectives = other.owner == own.owner && other.transfer_stream == 0 && own.transfer_stream == 0;
    if (&other == &own || own_collectives || (other.captured && other.capture != stream.capture)) continue;
    if (asks_gpu) other.release_ended();
    if (asks_gpu && other.last != nullptr && other.last->precedes(stream)) continue;
    const std::uint32_t wanted = now - other.wanted_at < kDemandLasts ? other.wanted : 0;
    others.held += other.capture == stream.capture ? other.held : 0;
    others.wanted += wanted;
    others.wanted_whole += other.divisible ? 0 : wanted;
    others.divisible += other.divisible && wanted != 0 ? 1 : 0;
  }
  return others;
}

std::uint32_t BlockBudget::take(const Demand& demand) {
  const std::uint32_t part = std::max(demand.gpu_budget / contexts_, 1U);
  const Clock::time_point now = Clock::now();
  const std::lock_guard lock{mutex_};
  Account& own = account_of(demand);
  Others others = others_of(own, demand.stream, now, false);
  if (std::max(others.held, others.wanted) + demand.blocks > part) others = others_of(own, demand.stream, now, true);
  const std::uint32_t fair =
      std::max(left_of(part, others.wanted), left_of(part, others.wanted_whole) / (others.divisible + 1));
  const std::uint32_t room =
      std::max(demand.divisible ? std::min(fair, left_of(part, others.held)) : left_of(part, others.held), 1U);
  if (room < demand.blocks && !std::exchange(warned_, true)) {
    log(TUTTI_LOG_WARN, -1,
        "a call wants {} blocks, but other calls leave {} of the {} that this process has on GPU {}, so it {}; lower "
        "max_channels, or see TUTTI_GPU_BLOCKS",
        demand.blocks, room, part, gpu_->ordinal(),
        demand.divisible ? "runs on fewer" : "leaves less room for other kernels");
  }

  const std::uint32_t blocks = demand.divisible ? std::min(room, demand.blocks) : demand.blocks;
  if (demand.blocks >= own.wanted || now - own.wanted_at >= kDemandLasts) {
    own.wanted = demand.blocks;
    own.wanted_at = now;
    own.divisible = demand.divisible;
  }
  own.last = nullptr;
  if (blocks >= own.held) {
    own.held = blocks;
    own.held_until = nullptr;
  }
  own.held_after = own.held_until != nullptr ? std::max(own.held_after, blocks) : 0;
  return blocks;
}

void BlockBudget::launched(const Demand& demand, const EventRef& end) {
  const std::lock_guard lock{mutex_};
  Account& own = account_of(demand);
  own.last = end;
  if (own.held_until == nullptr) own.held_until = end;
}

void BlockBudget::forget(const void* owner) {
  const std::lock_guard lock{mutex_};
  std::erase_if(accounts_, [&](const Account& account) { return account.owner == owner; });
}

}  // namespace tutti::exec
