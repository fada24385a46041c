#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "base/file_descriptor.hpp"
#include "device/gpu.hpp"

/// Memory and addresses as separate things, alike for a GPU and for the host. A null `gpu` means the host.
namespace tutti::transport {

/// What a thread needs in order to manage a GPU's memory, even while it or another one captures a graph.
struct MemoryScope {
  explicit MemoryScope(const device::Gpu& gpu) : context{gpu.context()} {}
  device::ContextScope context;
  device::RelaxedCapture relaxed;
};

/// Sizes and offsets of mappings are multiples of this.
[[nodiscard]] std::size_t mapping_unit(const device::Gpu* gpu);

/// Memory that another process can map. It lives on while it is mapped anywhere, and has no name in any file system.
class Backing {
 public:
  /// Host memory starts zeroed and has no pages before commit(). GPU memory is all there, with any contents.
  Backing(std::shared_ptr<device::Gpu> gpu, std::size_t bytes);
  /// Takes what another process's share() gave.
  Backing(std::shared_ptr<device::Gpu> gpu, std::size_t bytes, FileDescriptor file);
  /// Takes another reference to the GPU memory that the caller has mapped at `address`.
  Backing(std::shared_ptr<device::Gpu> gpu, std::size_t bytes, device::Address address);
  /// Makes a multicast object, which is shared and mapped as memory is.
  Backing(std::shared_ptr<device::Gpu> gpu, const device::MulticastProperties& properties);
  ~Backing();

  /// Reserves host pages now, so that a lack of them is an error here and not a SIGBUS in mid-call.
  void commit(std::size_t offset, std::size_t bytes) const;
  [[nodiscard]] FileDescriptor share() const;
  [[nodiscard]] const std::shared_ptr<device::Gpu>& gpu() const { return gpu_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] device::Allocation allocation() const { return allocation_; }

 private:
  friend class AddressRange;
  std::shared_ptr<device::Gpu> gpu_;
  std::size_t bytes_;
  FileDescriptor file_;
  device::Allocation allocation_ = 0;
};

/// Reserved addresses, and what is mapped at them. Not thread-safe.
class AddressRange {
 public:
  /// On a GPU they start at a multiple of `alignment`, a power of two, if that is more than mapping_unit().
  AddressRange(std::shared_ptr<device::Gpu> gpu, std::size_t bytes, std::size_t alignment = 0);
  AddressRange(AddressRange&&) = delete;
  ~AddressRange();

  [[nodiscard]] std::byte* base() const { return base_; }
  /// Maps all of `memory`. On a GPU, nobody can use it before allow().
  void map(std::size_t offset, const Backing& memory);
  /// Opens one mapping to one GPU. For another GPU's memory this takes a peer slot, and the driver may refuse.
  void allow(std::size_t offset, std::size_t bytes, const device::Gpu& user) const;

 private:
  std::shared_ptr<device::Gpu> gpu_;
  std::size_t bytes_;
  std::byte* base_ = nullptr;
  std::vector<std::pair<std::size_t, std::size_t>> gpu_mappings_;  // Offset and length.
};

/// Asks that host pages not yet committed come from `numa_node`, unless that is negative. It never fails.
void prefer_numa_node(std::byte* memory, std::size_t bytes, std::int32_t numa_node);

}  // namespace tutti::transport
