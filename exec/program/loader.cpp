#include "exec/program/loader.hpp"

#include <algorithm>

#include "exec/program/memory_kind.hpp"

namespace tutti::exec {

ProgramLoader::ProgramLoader(const transport::RankContext& context, const Geometry& geometry, const kit::Status& status)
    : gpu_{context.gpu.get()},
      driver_{device::find_driver(*context.settings)},
      rank_{context.control->rank()},
      geometry_{geometry},
      memory_{context.gpu},
      blank_call_{.lane_states = memory_.allocate(geometry.lanes() * sizeof(kit::LaneState)),
                  .rank_count = static_cast<std::uint32_t>(context.topology->size()),
                  .counter_start = context.settings->counter_start,
                  .status = device::address_of(&status),
                  .timeout_nanoseconds = context.settings->timeout_ms < 0
                                             ? kit::kNoTimeout
                                             : static_cast<std::uint64_t>(context.settings->timeout_ms) * 1'000'000},
      links_{context} {}

std::shared_ptr<const Program> ProgramLoader::load(const ProgramBuilder& builder) {
  auto program = std::make_shared<Program>(builder.finish(ports_));
  if (gpu_ != nullptr) program->resident = memory_.store(program->words);
  return program;
}

Task ProgramLoader::transfer_task(std::span<const Transfer> transfers) {
  Task task{.call = blank_call_};
  kit::Call& call = task.call;
  const auto sends = static_cast<std::uint32_t>(
      std::count_if(transfers.begin(), transfers.end(), [](const Transfer& t) { return t.sends; }));
  call.extent_counts[0] = sends;
  call.extent_counts[1] = static_cast<std::uint32_t>(transfers.size()) - sends;
  task.extents.resize(transfers.size());

  ProgramBuilder builder;
  std::array<std::uint32_t, 2> next{};  // Receives, sends.
  for (std::size_t i = 0; i < transfers.size();) {
    const Transfer& head = transfers[i];
    const std::array<std::uint32_t, 2> first = next;
    // Sends to self and their receives share one run, in any order.
    for (; i < transfers.size() && transfers[i].peer == head.peer &&
           (transfers[i].sends == head.sends || head.peer == rank_);
         ++i) {
      const Transfer& transfer = transfers[i];
      task.extents[transfer.sends ? next[1]++ : sends + next[0]++] = {transfer.address, transfer.bytes};
    }
    task.transfer_queues.push_back(head.queue(rank_));
    const std::size_t side = head.sends ? 1 : 0;
    if (head.peer == rank_) {
      builder.add_copies(first[1], first[0], next[1] - first[1]);
    } else {
      builder.add_transfers(head.peer, head.sends, first[side], next[side] - first[side]);
    }
  }
  task.program = std::make_shared<Program>(builder.finish(ports_));

  const bool linked = task.program->port_count != 0;
  call.flags = kit::kUneven | kit::kTransfer;
  const QueueSize queue = geometry_.queue(Family::kTransfer);
  call.tile_bytes = linked ? queue.payload_bytes : 1U << 20U;
  call.lanes = linked ? queue.lanes : geometry_.lanes();
  call.lane_reciprocal = kit::reciprocal_of(call.lanes);
  call.op = TUTTI_NO_OP;
  call.element_bytes = 1;
  task.program->describe_in(call);
  task.record = {.collective = transfers.size() != 1 ? "transfers" : (transfers[0].sends ? "send" : "recv"),
                 .count = transfers.size()};
  for (const std::uint32_t buffer : {TUTTI_OPERAND_INPUT, TUTTI_OPERAND_OUTPUT})
    plan_staging(task, buffer, 0, driver_, gpu_);
  return task;
}

void ProgramLoader::connect_transfers(std::span<const Transfer> transfers) {
  std::vector<PortName> names;
  for (const Transfer& transfer : transfers) {
    const PortName name{transfer.peer, Family::kTransfer, 0, transfer.sends};
    if (transfer.peer != rank_ && (names.empty() || names.back().key() != name.key())) names.push_back(name);
  }
  ports_.connect(names);
}

}  // namespace tutti::exec
