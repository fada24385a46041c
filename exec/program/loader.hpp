#pragma once

#include <functional>
#include <memory>
#include <span>
#include <unordered_map>

#include "exec/program/home_memory.hpp"
#include "exec/program/task.hpp"
#include "transport/memory/links.hpp"

namespace tutti::exec {

/// Makes one rank's plans and transfers ready to run. It owns what programs point to: the links, their counters and
/// the rank's working memory. Only the communicator's caller adds to them.
class ProgramLoader {
 public:
  ProgramLoader(const transport::RankContext& context, const Geometry& geometry, const kit::Status& status);
  /// Collective. It gives the control plane handlers, so close() must follow unless it throws.
  void open(const transport::RankContext& context) { links_ = std::make_unique<transport::Links>(context); }
  void close() {
    if (links_ != nullptr) links_->close();
  }

  /// The fields that all the rank's calls share.
  [[nodiscard]] const kit::Call& blank_call() const { return blank_call_; }
  /// Connects the links, and stores the program in the home's memory.
  [[nodiscard]] std::shared_ptr<const Program> load(const ProgramBuilder& builder);
  /// One task for all of `transfers`, which are sorted by their queues. It has no kernel yet.
  [[nodiscard]] Task transfer_task(std::span<const Transfer> transfers);
  /// Connects the links of many transfers side by side.
  void connect_transfers(std::span<const Transfer> transfers);

  [[nodiscard]] const Geometry& geometry() const { return geometry_; }
  [[nodiscard]] HomeMemory& memory() { return memory_; }
  [[nodiscard]] transport::Links& links() { return *links_; }

  /// Gives a new port the doorbell that wakes `peer` for transfers or for collectives. By default no peer sleeps.
  std::function<std::uint64_t(std::int32_t peer, bool of_transfers)> doorbell_of = [](std::int32_t, bool) { return 0; };

 private:
  /// Connects those that are new.
  void connect(std::span<const PortName> names);
  [[nodiscard]] std::shared_ptr<Program> link(const ProgramBuilder& builder);

  const device::Gpu* gpu_;
  const device::Driver* driver_;
  std::int32_t rank_;
  Geometry geometry_;
  HomeMemory memory_;
  kit::Call blank_call_;
  std::unordered_map<std::uint64_t, kit::Port> ports_;  ///< Each has its counters once, whichever programs use it.
  std::unique_ptr<transport::Links> links_;
};

}  // namespace tutti::exec
