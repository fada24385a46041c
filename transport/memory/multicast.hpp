#pragma once

#include <tutti/device.h>

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "transport/memory/symmetric.hpp"

namespace tutti::transport {

/// Gives pieces of symmetric memory a multicast address. As there, the control threads do it alone, when some rank
/// first asks.
class MulticastMemory {
 public:
  /// It gives the control plane a handler, which must be stopped before this goes. `symmetric` must outlive it.
  MulticastMemory(const RankContext& context, SymmetricMemory& symmetric);

  /// As SymmetricMemory::get(), with an address unless multicast is emulated. Throws UNSUPPORTED if the communicator
  /// has neither. Only the communicator's caller uses it.
  [[nodiscard]] tutti_symmetric_t get(std::uint64_t name, std::uint64_t bytes);

 private:
  using Key = std::pair<std::uint64_t, std::uint64_t>;  // Name and size.
  enum class Step : std::uint32_t { kAsked, kCreated, kAdded, kBound };
  struct Notice;

  /// This rank's hold on a multicast object. Letting go needs no other rank.
  struct Group {
    std::unique_ptr<Backing> object;
    bool is_bound = false;
    std::unique_ptr<AddressRange> addresses;
    std::vector<Step> steps;  // The latest that each rank has announced. Under the mutex.
    ~Group();
  };

  [[nodiscard]] Group& group_for(const Key& key);
  [[nodiscard]] void* await_address(const Key& key);
  void announce(const Key& key, Step step) const;
  void receive(Message message);
  void take_step(const Key& key, Step step, Message message);
  void create(const Key& key, Group& group, std::size_t bytes) const;
  void bind(Group& group, const Backing& part) const;

  RankContext context_;
  SymmetricMemory& symmetric_;
  std::int32_t rank_;
  std::int32_t ranks_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Key, Group> groups_;
  std::map<Key, tutti_symmetric_t> given_;
};

}  // namespace tutti::transport
