#include "exec/program/loader.hpp"

#include <algorithm>

#include "exec/program/memory_kind.hpp"

namespace tutti::exec {
namespace {

static_assert(kit::header_wire_bytes(kit::header_value(0, Geometry::kLargestTile)) == Geometry::kLargestTile);

tutti_wire wire_of_family(Family family) {
  if (family == Family::kFlagged || family == Family::kCheck) return TUTTI_WIRE_FLAGGED;
  if (family == Family::kPull) return TUTTI_WIRE_PULL;
  return family == Family::kPush ? TUTTI_WIRE_PUSH : TUTTI_WIRE_BULK;
}

}  // namespace

ProgramLoader::ProgramLoader(const transport::RankContext& context, const Geometry& geometry, const kit::Status& status)
    : gpu_{context.gpu.get()},
      driver_{device::find_driver(*context.settings)},
      rank_{context.control->rank()},
      geometry_{geometry},
      memory_{context.gpu},
      blank_call_{
          .lane_states = memory_.allocate((geometry.lanes() + 1) * sizeof(kit::LaneState)) + sizeof(kit::LaneState),
          .rank_count = static_cast<std::uint32_t>(context.topology->size()),
          .counter_start = context.settings->counter_start,
          .status = device::address_of(&status),
          .timeout_nanoseconds = context.settings->timeout_ms < 0
                                     ? kit::kNoTimeout
                                     : static_cast<std::uint64_t>(context.settings->timeout_ms) * 1'000'000} {}

void ProgramLoader::connect(std::span<const PortName> names) {
  std::vector<PortName> missing;
  std::vector<transport::LinkEnd> ends;
  for (const PortName& name : names) {
    if (ports_.contains(name.key())) continue;
    missing.push_back(name);
    const QueueSize size = geometry_.queue(name.family);
    const bool has_room = name.family == Family::kTransfer && geometry_.flags_transfers();
    // A loan's queue runs from the buffer's owner, which on the push wire is the end that receives.
    ends.push_back({.peer = name.peer,
                    .writes = name.sends != (name.family == Family::kPush),
                    .name = name.link(),
                    .shape = {size.lanes, size.depth,
                              size.payload_bytes + kit::kSlotOverhead + (has_room ? kit::kFlaggedTransferRoom : 0),
                              wire_of_family(name.family) == TUTTI_WIRE_FLAGGED ? 1U : 0U}});
  }
  if (missing.empty()) return;
  links_->connect(ends);
  for (std::size_t i = 0; i < ends.size(); ++i) {
    const transport::LinkEnd& end = ends[i];
    ports_.emplace(
        missing[i].key(),
        kit::Port{.states = memory_.allocate(geometry_.lanes() * sizeof(kit::PortState)),
                  .queues = device::address_of(end.memory),
                  .payload_shift = end.gpu_payloads == nullptr
                                       ? 0
                                       : device::address_of(end.gpu_payloads) - device::address_of(end.memory),
                  .doorbell = doorbell_of(end.peer, missing[i].family == Family::kTransfer),
                  .lane_bytes = end.shape.lanes == 1 ? 0 : static_cast<std::uint32_t>(end.shape.lane_bytes()),
                  .slot_bytes = end.shape.slot_bytes,
                  .peer = end.peer,
                  .depth = static_cast<std::uint16_t>(end.shape.depth),
                  .wire = static_cast<std::uint8_t>(wire_of_family(missing[i].family)),
                  .writes = static_cast<std::uint8_t>(end.writes)});
  }
}

std::shared_ptr<Program> ProgramLoader::link(const ProgramBuilder& builder) {
  auto program = std::make_shared<Program>(builder.finish());
  connect(builder.port_names());
  for (const PortName& name : builder.port_names())
    append_words<kit::Port>(program->words, {&ports_.at(name.key()), 1});
  return program;
}

std::shared_ptr<const Program> ProgramLoader::load(const ProgramBuilder& builder) {
  auto program = link(builder);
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
    bool flagged = false;
    // Sends to self and their receives share one run, in any order.
    for (; i < transfers.size() && transfers[i].peer == head.peer &&
           (transfers[i].sends == head.sends || head.peer == rank_);
         ++i) {
      const Transfer& transfer = transfers[i];
      flagged =
          flagged || (geometry_.flags_transfers() && head.peer != rank_ && kit::is_short_transfer(transfer.bytes));
      task.extents[transfer.sends ? next[1]++ : sends + next[0]++] = {transfer.address, transfer.bytes};
    }
    task.transfer_queues.push_back(head.queue(rank_));
    const std::size_t side = head.sends ? 1 : 0;
    if (head.peer == rank_) {
      builder.add_copies(first[1], first[0], next[1] - first[1]);
    } else {
      builder.add_transfers(head.peer, head.sends, first[side], next[side] - first[side], flagged);
    }
    if (flagged) call.flags |= kit::kFlaggedTransfers;
  }
  task.program = link(builder);

  const bool linked = task.program->port_count != 0;
  call.flags |= kit::kUneven | kit::kTransfer;
  const QueueSize queue = geometry_.queue(Family::kTransfer);
  call.tile_bytes = linked ? queue.payload_bytes : 1U << 20U;
  call.lanes = linked ? queue.lanes : geometry_.lanes();
  call.lane_reciprocal = kit::reciprocal_of(call.lanes);
  call.op = TUTTI_NO_OP;
  call.element_bytes = 1;
  task.program->describe_in(call);
  task.record = {.collective = transfers.size() != 1 ? "transfers" : (transfers[0].sends ? "send" : "recv"),
                 .count = transfers.size(),
                 .root = transfers.front().peer == transfers.back().peer ? transfers.front().peer : -1};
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
  connect(names);
}

}  // namespace tutti::exec
