#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "transport/memory/mapping.hpp"

namespace tutti::transport {

/// Addresses that hold one rank's queues, with memory behind them in pieces. A queue may span pieces, so none is
/// wasted. A process maps a region once, and all its ranks own that mapping together. Thread-safe.
class Region {
 public:
  struct Name {
    std::uint64_t id = 0;
    std::uint64_t bytes = 0;
  };
  struct Piece {
    std::size_t offset;
    const Backing* memory;
  };

  /// A null `gpu` means host memory.
  [[nodiscard]] static std::shared_ptr<Region> create(const std::shared_ptr<device::Gpu>& gpu, std::size_t bytes);
  /// This process's mapping of a region, which starts empty if there is none yet.
  [[nodiscard]] static std::shared_ptr<Region> attach(const std::shared_ptr<device::Gpu>& gpu, Name name);
  /// Null if no rank of this process holds it.
  [[nodiscard]] static std::shared_ptr<Region> find(std::uint64_t id);

  Region(const std::shared_ptr<device::Gpu>& gpu, Name name);
  ~Region();

  [[nodiscard]] Name name() const { return name_; }
  [[nodiscard]] bool on_gpu() const { return gpu_ != nullptr; }
  [[nodiscard]] std::byte* base() const { return addresses_.base(); }

  /// Puts new memory at `offset`.
  void grow(std::size_t offset, std::size_t bytes);
  /// Puts another process's piece at `offset`, unless it is there already.
  void adopt(std::size_t offset, std::size_t bytes, FileDescriptor file);
  /// The pieces that grow() made and that the range touches. They live as long as the region.
  [[nodiscard]] std::vector<Piece> pieces(std::size_t offset, std::size_t bytes) const;
  /// The range's address for `user`, or for the CPU if that is null. Throws if the driver refuses. The peer slot
  /// `grant`, which may be null, is held as long as the access.
  [[nodiscard]] std::byte* reach(std::size_t offset, std::size_t bytes, const std::shared_ptr<device::Gpu>& user,
                                 const std::shared_ptr<void>& grant = nullptr);

 private:
  struct Mapped {
    std::size_t bytes = 0;
    std::unique_ptr<Backing> memory;  // Only its maker keeps it, to share it; a mapping needs no descriptor.
    std::set<int> users;
  };

  [[nodiscard]] std::byte* pin(std::size_t offset, std::size_t bytes, const std::shared_ptr<device::Gpu>& user);

  std::shared_ptr<device::Gpu> gpu_;
  Name name_;
  mutable std::mutex mutex_;
  std::set<std::shared_ptr<void>> grants_;  // Before the addresses, so that slots go back after the driver's do.
  AddressRange addresses_;
  std::map<std::size_t, Mapped> mapped_;
  std::map<std::size_t, std::shared_ptr<device::Gpu>> pinned_;
};

/// The memory of one link, or of a rank's doorbells.
struct Extent {
  std::shared_ptr<Region> region;
  std::size_t offset = 0;
  std::size_t bytes = 0;

  [[nodiscard]] std::byte* data() const { return region->base() + offset; }
};

/// Hands out zeroed extents of one kind of memory. Not thread-safe.
class Arena {
 public:
  explicit Arena(std::shared_ptr<device::Gpu> gpu) : gpu_{std::move(gpu)} {}

  /// Host pages come from `numa_node` where they can.
  [[nodiscard]] Extent allocate(std::size_t bytes, std::int32_t numa_node = -1);
  /// Takes back an extent that was never written.
  void put_back(Extent extent);
  [[nodiscard]] std::uint64_t committed_bytes() const { return committed_; }

 private:
  void open_region(std::size_t bytes);

  std::shared_ptr<device::Gpu> gpu_;
  std::vector<std::shared_ptr<Region>> regions_;
  std::size_t used_ = 0;    // Of the last region.
  std::size_t backed_ = 0;  // Likewise, on a GPU.
  std::uint64_t committed_ = 0;
  std::multimap<std::size_t, Extent> unused_;
};

}  // namespace tutti::transport
