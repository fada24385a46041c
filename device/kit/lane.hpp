/// @file
/// The link protocol: decides when a step may run, and posts its messages. GPU warps and CPU threads share this code.
#pragma once

#include <cstddef>
#include <cstdint>

#include "layout.hpp"
#include "notes.hpp"
#include "ordering.hpp"

namespace tutti::kit {

enum class Outcome : std::uint8_t { kBlocked, kJob, kDone, kFailed };

/// A `Crew` is the threads that look after one channel together, an operand each: a warp, or one CPU thread. It has
/// kWidth, index(), all(bool), sync(), and keeps_polling(), which says whether a blocked step is worth another look.
/// All of a crew's threads call a function together. Code for wires outside `kWires` is left out.
template <typename Crew, std::uint32_t kWires>
struct Lane {
  const Call* call;
  const Extent* extents;
  const Channel* channels;
  const Step* steps;
  const Operand* operands;
  const Port* ports;
  PortState* states;  ///< A GPU's copy of the ports' states; a CPU uses the originals.
  Access* accesses;
  Job* jobs;
  Cursor* cursors;
  std::uint32_t index;
  std::uint32_t sequence;  ///< As in Note; 0 for a transfer.
  bool has_written;        ///< Loans must publish what this launch wrote.
  bool progressed;

  TUTTI_HOST_DEVICE void point_at(const Call* running, const std::uint64_t* program) {
    call = running;
    channels = reinterpret_cast<const Channel*>(program);
    steps = reinterpret_cast<const Step*>(channels + running->channel_count);
    operands = reinterpret_cast<const Operand*>(steps + running->step_count);
    ports = reinterpret_cast<const Port*>(operands + running->operand_count);
  }

  /// Moves a channel on until it has a job, must wait, or ends. It never blocks, so no link waits behind another.
  TUTTI_HOST_DEVICE Outcome begin(std::uint32_t which, Crew& crew) {
    const Channel channel = channels[which];
    Cursor cursor = cursors[which];
    Outcome outcome = Outcome::kDone;
    while (cursor.message != channel.messages) {
      const std::uint32_t step_index = channel.first_step + cursor.step;
      const Step step = steps[step_index];
      const Span span = measure(step, cursor);
      cursor.more |= static_cast<std::uint16_t>(span.more);
      if (span.live) {
        outcome = (kWires & kZeroCopy) != 0 && step.lends != 0 ? lend(which, step, span, cursor, crew)
                                                               : gather(which, channel, step, span, cursor, crew);
        if (outcome == Outcome::kBlocked || outcome == Outcome::kFailed) break;
        progressed = true;
      }
      advance(channel, cursor);
      if (outcome == Outcome::kJob) {
        if (crew.index() == 0) start_job(which, channel, step_index, step, span);
        break;
      }
    }
    crew.sync();
    if (crew.index() == 0) {
      Cursor& kept = cursors[which];
      kept.tile = cursor.tile, kept.step = cursor.step, kept.message = cursor.message;
      kept.more = cursor.more, kept.lent = cursor.lent;
    }
    crew.sync();
    return outcome;
  }

  /// Posts the messages of a channel's job, once all of its data has been moved.
  TUTTI_HOST_DEVICE void finish(std::uint32_t which, Crew& crew) {
    const Job job = jobs[which];
    const Step step = steps[job.step];
    for (std::uint32_t i = crew.index(); i < step.operand_count; i += Crew::kWidth) {
      const Operand operand = operands[step.first_operand + i];
      if (operand.kind != TUTTI_OPERAND_LINK) continue;
      const Port& port = ports[operand.index];
      const std::uint64_t count = state(operand.index).count;
      if (port.writes == 0) {
        // A pushed tile must be visible before its loan returns. After mere reads there is nothing to publish: their
        // values arrived before the barrier that precedes this.
        const bool pushed = (kWires & kZeroCopy) != 0 && port.wire == TUTTI_WIRE_PUSH;
        pushed ? store_release(queue(port), number(count)) : store_alone(queue(port), number(count));
      } else if (!kOnGpu || port.wire != TUTTI_WIRE_FLAGGED) {
        // Release pairs with the acquire in arrived(): seeing the header means seeing the payload.
        store_line_release(slot(port, count), header(count, job.part_bytes, wire_bytes(port, job.bytes)));
      }
      count_message(operand.index, count);
    }
    crew.sync();
    if (crew.index() == 0) jobs[which].started = 0;
  }

  /// One thread calls this when the lane has done nothing for `idle` nanoseconds. Returns whether to go on waiting.
  /// `notes` counts the notes written during this wait.
  TUTTI_HOST_DEVICE bool keep_waiting(std::uint64_t idle, std::uint32_t& notes) const {
    if (aborted(*call)) return false;
    const bool late = idle >= call->timeout_nanoseconds;
    if (!late && idle < (notes + 1) * kNoteNanoseconds) return true;
    // Each note is of another blocked channel. A timeout names one that waits for data, if there is one.
    std::uint32_t which = 0;
    for (std::uint32_t i = 0, start = notes + index; i < call->channel_count; ++i) {
      const std::uint32_t next = (start + i) % call->channel_count;
      if (cursors[next].message == channels[next].messages) continue;
      which = next;
      if (!late || !sends(ports[cursors[next].blocked_port])) break;
    }
    const Cursor cursor = cursors[which];
    const Port& port = ports[cursor.blocked_port];
    const std::uint64_t bytes = measure(steps[channels[which].first_step + cursor.step], cursor).part_bytes;
    const auto peer = static_cast<std::uint64_t>(port.peer);
    const std::uint64_t sending = sends(port) ? 1 : 0;
    if (late) {
      report_fault(call->status, call->id, kTimeoutNote, sequence, peer, sending, bytes, 0, 0);
      return false;
    }
    ++notes;
    write_note(wait_note_of(*call), {idle + call->id, kWaitNote, call->id, sequence, peer, sending, bytes, 0, 0, idle});
    return true;
  }

  /// One thread calls this after a failure. It takes back open loans, and returns whether no peer is using one.
  TUTTI_HOST_DEVICE bool revoke_loans() const {
    bool settled = true;
    for (std::uint32_t i = 0; (kWires & kZeroCopy) != 0 && i < call->port_count; ++i) {
      const Port& port = ports[i];
      PortState& own = state(i);
      if (port.wire < TUTTI_WIRE_PULL || port.writes == 0 || own.credit == own.count) continue;
      const std::uint64_t claim = queue(port) + offsetof(QueueControl, claim);
      const std::uint64_t loan = number(own.count - 1);
      // The top bit of `credit` remembers that the peer had claimed the loan.
      if ((own.credit & kRevoked) == 0) own.credit = exchange(claim, kRevoked) == loan ? kRevoked : own.count;
      if (own.credit == kRevoked && (load_acquire(queue(port)) == loan || load_acquire(claim) == 0))
        own.credit = own.count;
      settled = settled && own.credit == own.count;
    }
    return settled;
  }

 private:
  static constexpr std::uint64_t kRevoked = std::uint64_t{1} << 63U;
  static constexpr std::uint64_t kSmallestUnevenTile = 4096;

  /// A step's current tile.
  struct Span {
    std::uint64_t part_bytes;
    std::uint64_t first;
    std::uint32_t bytes;
    bool live;  ///< The first tile runs even if empty, to carry the signature.
    bool more;
  };

  [[nodiscard]] TUTTI_HOST_DEVICE const Extent& extent(std::uint32_t buffer, std::uint32_t block) const {
    return extents[(buffer == TUTTI_OPERAND_INPUT ? 0 : call->extent_counts[0]) + block];
  }

  [[nodiscard]] TUTTI_HOST_DEVICE Span measure(const Step& step, const Cursor& cursor) const {
    std::uint64_t start = 0;
    std::uint64_t length = 0;
    std::uint32_t tile = call->tile_bytes;
    if (step.empty != 0) {
      length = 0;
    } else if ((call->flags & kUneven) != 0) {
      // Both ends know this length, so both cut it alike.
      length = extent(step.measure, step.block + cursor.message).bytes;
      const std::uint64_t share = (((length * call->lane_reciprocal) >> 16U) + 512) & ~std::uint64_t{511};
      const std::uint64_t wanted = share < kSmallestUnevenTile ? kSmallestUnevenTile : share;
      if (wanted < tile) tile = static_cast<std::uint32_t>(wanted);
    } else {
      start = step.part * call->part_bytes;
      const std::uint64_t rest = start < call->block_bytes ? call->block_bytes - start : 0;
      length = rest < call->part_bytes ? rest : call->part_bytes;
    }
    const std::uint64_t pass = std::uint64_t{call->lanes} * tile;
    const std::uint64_t offset = (cursor.tile * pass) + (std::uint64_t{index} * tile);
    const std::uint64_t left = offset < length ? length - offset : 0;
    return {length, start + offset, left < tile ? static_cast<std::uint32_t>(left) : tile, left != 0 || offset == 0,
            left > pass};
  }

  static TUTTI_HOST_DEVICE void advance(const Channel& channel, Cursor& cursor) {
    if (++cursor.step != channel.step_count) return;
    cursor.step = 0;
    cursor.tile = cursor.more != 0 ? cursor.tile + 1 : 0;
    cursor.message += cursor.more != 0 ? 0 : 1;
    cursor.more = 0;
  }

  [[nodiscard]] TUTTI_HOST_DEVICE std::uint64_t locate(const Operand& operand, const Span& span,
                                                       const Cursor& cursor) const {
    if (operand.kind == TUTTI_OPERAND_SCRATCH) {
      return call->scratch + (std::uint64_t{(operand.index * call->lanes) + index} * call->tile_bytes);
    }
    const std::uint64_t block = (call->flags & kUneven) != 0
                                    ? extent(operand.kind, operand.index + cursor.message).offset
                                    : operand.index * call->block_bytes;
    return call->buffers[operand.kind].base + block + span.first;
  }

  [[nodiscard]] TUTTI_HOST_DEVICE PortState& state(std::uint32_t port) const {
    return kOnGpu ? states[port] : at<PortState>(ports[port].states)[index];
  }
  [[nodiscard]] static TUTTI_HOST_DEVICE bool sends(const Port& port) {
    return (port.writes != 0) != (port.wire == TUTTI_WIRE_PUSH);
  }
  [[nodiscard]] TUTTI_HOST_DEVICE std::uint64_t number(std::uint64_t count) const {
    return call->counter_start + count + 1;
  }
  [[nodiscard]] TUTTI_HOST_DEVICE std::uint32_t stamp() const { return call->stamp + sequence; }
  /// Also the address of its credit.
  [[nodiscard]] TUTTI_HOST_DEVICE std::uint64_t queue(const Port& port) const {
    return port.queues + (std::uint64_t{index} * port.lane_bytes);
  }
  [[nodiscard]] TUTTI_HOST_DEVICE std::uint64_t slot(const Port& port, std::uint64_t count) const {
    return queue(port) + kControlBytes +
           std::uint64_t{(static_cast<std::uint32_t>(count) & (port.depth - 1U)) * port.slot_bytes};
  }
  [[nodiscard]] TUTTI_HOST_DEVICE Line header(std::uint64_t count, std::uint64_t part_bytes,
                                              std::uint32_t payload) const {
    return {header_value(part_bytes, payload), header_flag(number(count), stamp())};
  }
  [[nodiscard]] TUTTI_HOST_DEVICE std::uint32_t wire_bytes(const Port& port, std::uint32_t bytes) const {
    if (port.wire == TUTTI_WIRE_FLAGGED) return flagged_bytes(bytes);
    if (call->wire_bytes == 0) return bytes;
    return (bytes + call->granule_bytes - 1) / call->granule_bytes * call->wire_bytes;
  }

  TUTTI_HOST_DEVICE void count_message(std::uint32_t which, std::uint64_t count) const {
    const Port& port = ports[which];
    PortState& own = state(which);
    own.count = count + 1;
    if (kOnGpu) at<PortState>(port.states)[index] = own;
    if (port.doorbell != 0) ring(port.doorbell);
  }

  /// Whether fewer than `open` of the port's messages are unfinished. It looks at the link only if it has to.
  [[nodiscard]] TUTTI_HOST_DEVICE bool has_room(const Port& port, PortState& own, std::uint64_t open) const {
    if (own.count - own.credit < open) return true;
    const std::uint64_t credit = load_acquire(queue(port));
    if (credit != 0) own.credit = credit - call->counter_start;
    return own.count - own.credit < open;
  }

  /// Whether a message is in the slot. If it is of another call or length, this is reported and `wrong` is set.
  [[nodiscard]] TUTTI_HOST_DEVICE bool arrived(const Port& port, std::uint64_t address, std::uint64_t count,
                                               const Span& span, Access& access, bool& wrong) const {
    const bool loan = (kWires & kZeroCopy) != 0 && port.wire >= TUTTI_WIRE_PULL;
    const Line offer = loan ? load_line(address + sizeof(Line)) : Line{};
    const Line line = (kWires & ~kFlagged) == 0 ? load_line(address) : load_line_acquire(address);
    if (!header_is(line.flag, number(count)) || (loan && offer.flag != number(count))) return false;
    const std::uint32_t difference = static_cast<std::uint32_t>(line.flag) - stamp();
    if (difference != 0 || header_part_bytes(line.value ^ header_value(span.part_bytes, 0)) != 0) {
      report_fault(call->status, call->id, kMismatchNote, sequence, static_cast<std::uint64_t>(port.peer),
                   sends(port) ? 1 : 0, span.part_bytes, header_part_bytes(line.value), difference);
      wrong = true;
    }
    if (loan) {
      const Buffer& buffer = call->buffers[offer.value & 1U];
      access.address = buffer.view + (static_cast<std::uint64_t>(port.peer) * buffer.stride) + (offer.value >> 1U);
    }
    return true;
  }

  /// Finds a step's operands. It takes nothing from any link until all of them are ready.
  TUTTI_HOST_DEVICE Outcome gather(std::uint32_t which, const Channel& channel, const Step& step, const Span& span,
                                   const Cursor& cursor, Crew& crew) {
    bool wrong = false;
    for (std::uint32_t first = 0; first < step.operand_count; first += Crew::kWidth) {
      const std::uint32_t i = first + crew.index();
      const bool mine = i < step.operand_count;
      const Operand operand = operands[step.first_operand + (mine ? i : 0)];
      const bool linked = mine && operand.kind == TUTTI_OPERAND_LINK;
      const Port* port = linked ? &ports[operand.index] : nullptr;
      Access access{};
      std::uint64_t count = 0;
      std::uint64_t address = 0;
      if (linked) {
        count = state(operand.index).count;
        address = slot(*port, count);
        access = {address + payload_offset(wire_bytes(*port, span.bytes)),
                  port->wire == TUTTI_WIRE_FLAGGED ? number(count) : 0};
      } else if (mine) {
        access.address = locate(operand, span, cursor);
      }
      for (bool ready = !linked;;) {
        if (!ready) {
          ready = port->writes != 0 ? has_room(*port, state(operand.index), port->depth)
                                    : arrived(*port, address, count, span, access, wrong);
        }
        if (crew.all(ready)) break;
        if (!crew.keeps_polling()) {
          if (!ready) cursors[which].blocked_port = operand.index;
          return crew.all(!wrong) ? Outcome::kBlocked : Outcome::kFailed;
        }
      }
      if (mine) accesses[channel.first_access + i] = access;
    }
    if (!crew.all(!wrong)) return Outcome::kFailed;
    if ((kWires & step.wires & kZeroCopy) != 0 && !claim_loans(step, crew)) return Outcome::kFailed;
    if (kOnGpu && (step.wires & kFlagged) != 0) announce(step, span, crew);
    crew.sync();
    return Outcome::kJob;
  }

  /// A GPU posts flagged headers ahead of their lines, so that the reader is already looking when those arrive.
  TUTTI_HOST_DEVICE void announce(const Step& step, const Span& span, Crew& crew) const {
    for (std::uint32_t i = step.source_count + crew.index(); i < step.operand_count; i += Crew::kWidth) {
      const Operand operand = operands[step.first_operand + i];
      if (operand.kind != TUTTI_OPERAND_LINK || ports[operand.index].wire != TUTTI_WIRE_FLAGGED) continue;
      const std::uint64_t count = state(operand.index).count;
      store_line(slot(ports[operand.index], count), header(count, span.part_bytes, flagged_bytes(span.bytes)));
    }
  }

  /// An owner that has failed may hand its buffers back to its caller, so a loan is claimed before it is used.
  TUTTI_HOST_DEVICE bool claim_loans(const Step& step, Crew& crew) const {
    bool claimed = true;
    for (int pass = 0; pass < 2; ++pass) {
      for (std::uint32_t i = crew.index(); i < step.operand_count; i += Crew::kWidth) {
        const Operand operand = operands[step.first_operand + i];
        if (operand.kind != TUTTI_OPERAND_LINK || ports[operand.index].wire < TUTTI_WIRE_PULL) continue;
        const std::uint64_t claim = queue(ports[operand.index]) + offsetof(QueueControl, claim);
        // The second pass gives all claims up again.
        claimed = exchange(claim, pass == 0 ? number(state(operand.index).count) : 0) != kRevoked && claimed;
      }
      if (pass == 0 && crew.all(claimed)) return true;
    }
    return false;
  }

  /// Offers a tile of this rank's buffer to peers, and ends when they have all given it back.
  TUTTI_HOST_DEVICE Outcome lend(std::uint32_t which, const Step& step, const Span& span, Cursor& cursor, Crew& crew) {
    const bool pulled = (step.wires & (1U << TUTTI_WIRE_PULL)) != 0;
    const Operand* links = &operands[step.first_operand + (pulled ? 1 : 0)];
    const std::uint32_t link_count = step.operand_count - 1;
    if (cursor.lent == 0) {
      const Operand buffer = operands[step.first_operand + (pulled ? 0 : 1)];
      const std::uint64_t offer =
          (locate(buffer, span, cursor) - call->buffers[buffer.kind].origin) << 1U | buffer.kind;
      for (std::uint32_t i = crew.index(); i < link_count; i += Crew::kWidth) {
        const std::uint64_t count = state(links[i].index).count;
        const std::uint64_t address = slot(ports[links[i].index], count);
        const Line line = header(count, span.part_bytes, sizeof(Line));
        store_line(address + sizeof(Line), {offer, number(count)});
        has_written ? store_line_release(address, line) : store_line(address, line);
        count_message(links[i].index, count);
      }
      cursor.lent = 1;
    }
    do {
      bool back = true;
      for (std::uint32_t i = crew.index(); i < link_count; i += Crew::kWidth) {
        if (has_room(ports[links[i].index], state(links[i].index), 1)) continue;
        back = false;
        cursors[which].blocked_port = links[i].index;
      }
      if (crew.all(back)) {
        cursor.lent = 0;
        has_written = true;  // A peer's writes may be lent on.
        return Outcome::kDone;
      }
    } while (crew.keeps_polling());
    return Outcome::kBlocked;
  }

  TUTTI_HOST_DEVICE void start_job(std::uint32_t which, const Channel& channel, std::uint32_t step_index,
                                   const Step& step, const Span& span) const {
    const Access* found = &accesses[channel.first_access];
    const bool in_place =
        step.operand_count == 2 && found[0].address == found[1].address && (call->flags & (kPrescale | kOwnSteps)) == 0;
    jobs[which] = {span.part_bytes,
                   span.first,
                   span.bytes,
                   step_index,
                   channel.first_access,
                   1,
                   static_cast<std::uint16_t>(span.bytes != 0 && !in_place)};
  }
};

}  // namespace tutti::kit
