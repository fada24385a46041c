/// @file
/// The link protocol, for one operand at a time: prepare it, poll until it is ready, commit its message, and send its
/// signal. A GPU gives each operand a thread, and a CPU thread loops over them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "notes.hpp"
#include "operand_state.hpp"
#include "ordering.hpp"
#include "runs.hpp"

namespace tutti::kit {

enum class Outcome : std::uint8_t { kBlocked, kProgressed, kDone, kFailed };

/// Where blocks differ in length, a lane gets a tile only if the lanes before it have this many bytes each.
inline constexpr std::uint64_t kSmallestUnevenTile = 4096;

/// A step's current tile.
struct TileSpan {
  std::uint64_t part_bytes;
  std::uint64_t first;
  std::uint32_t bytes;
};

/// The notes of one wait.
struct WaitState {
  std::uint32_t quiet_until;  ///< The last idle time that needs no note, in units of kNoteNanoseconds.
  std::uint32_t next_column;
  std::uint64_t abort_due;  ///< The idle time at which to read the abort flag again.
};

TUTTI_HOST_DEVICE LinkEnd end_of(const Port& port, std::uint32_t which, std::uint32_t lane) {
  const bool loan = port.wire >= TUTTI_WIRE_PULL;
  const bool lines = port.wire == TUTTI_WIRE_FLAGGED;
  const Role writes = loan ? kLends : (lines ? kWritesLines : kWritesBulk);
  const Role reads = loan ? (port.wire == TUTTI_WIRE_PULL ? kPulls : kPushes) : (lines ? kReadsLines : kReadsBulk);
  return {port.queues + (std::uint64_t{lane} * port.lane_bytes),
          port.payload_shift,
          port.slot_bytes,
          static_cast<std::uint32_t>(port.peer),
          port.writes != 0 ? writes : reads,
          port.depth,
          which};
}

/// Nothing here blocks, so no link waits behind another. Code for wires outside `kWires` is left out.
template <std::uint32_t kWires>
struct Lane {
  static constexpr bool kLoans = (kWires & kZeroCopy) != 0;
  static constexpr bool kRuns = (kWires & kMovesRuns) != 0;

  const Call* call;
  const Extent* extents;
  const Channel* channels;
  const Step* steps;
  const Operand* operands;
  const Port* ports;
  PortState* states;  ///< A GPU's copy of the ports' states; a CPU uses the originals.
  std::uint32_t index;
  std::uint32_t sequence;  ///< As in Note; 0 for a transfer.

  static TUTTI_HOST_DEVICE Lane of(const Call& call, const std::uint64_t* program, const Extent* extents,
                                   PortState* states = nullptr, std::uint32_t index = 0, std::uint32_t sequence = 0) {
    const auto* channels = reinterpret_cast<const Channel*>(program);
    const Step* steps = steps_of(call, program);
    const auto* ports = reinterpret_cast<const Port*>(program + call.program_words) - call.port_count;
    return {&call, extents, channels, steps,   reinterpret_cast<const Operand*>(steps + call.step_count),
            ports, states,  index,    sequence};
  }

  [[nodiscard]] TUTTI_HOST_DEVICE TileRange even_range(std::uint32_t part, bool empty) const {
    const std::uint64_t start = part * call->part_bytes;
    const std::uint64_t rest = start < call->block_bytes && !empty ? call->block_bytes - start : 0;
    return {start, rest < call->part_bytes ? rest : call->part_bytes, call->tile_bytes, call->tile_bytes * call->lanes};
  }

  [[nodiscard]] TUTTI_HOST_DEVICE TileRange range_of(const Step& step, std::uint32_t message) const {
    if (step.empty != 0 || (call->flags & kUneven) == 0) return even_range(step.part, step.empty != 0);
    // Both ends know this length, so both cut it alike.
    const std::uint64_t length = extent(step.measure, step.block + message).bytes;
    const std::uint64_t share = (((length * call->lane_reciprocal) >> 16U) + 512) & ~std::uint64_t{511};
    const std::uint64_t wanted = share < kSmallestUnevenTile ? kSmallestUnevenTile : share;
    const std::uint32_t tile = wanted < call->tile_bytes ? static_cast<std::uint32_t>(wanted) : call->tile_bytes;
    return {0, length, tile, tile * call->lanes};
  }

  /// Returns whether there is a tile at `offset`. The first one runs even if empty, to carry the signature.
  static TUTTI_HOST_DEVICE bool cut(const TileRange& range, std::uint64_t offset, TileSpan& span) {
    const std::uint64_t left = offset < range.length ? range.length - offset : 0;
    span = {range.length, range.start + offset,
            left < range.tile_bytes ? static_cast<std::uint32_t>(left) : range.tile_bytes};
    return left != 0 || offset == 0;
  }

  /// Moves the cursor past steps that have no tile for this lane. Returns false if the channel ends first.
  TUTTI_HOST_DEVICE bool find_step(const Channel& channel, Cursor& cursor, TileSpan& span) const {
    for (; cursor.message != channel.messages; advance(channel, cursor)) {
      const TileRange range = range_of(steps[channel.first_step + cursor.step], cursor.message);
      const std::uint32_t pass = range.pass_bytes;
      const std::uint64_t offset = (std::uint64_t{cursor.tile} * pass) + (std::uint64_t{index} * range.tile_bytes);
      cursor.more |= static_cast<std::uint16_t>(offset + pass < range.length);
      if (cut(range, offset, span)) return true;
    }
    return false;
  }

  /// Moves the cursor on, once all operands are committed. A step that lends is committed twice: to offer, and to get
  /// back.
  static TUTTI_HOST_DEVICE void pass_step(const Channel& channel, bool lends, Cursor& cursor) {
    if (kLoans && lends) cursor.lent ^= 1U;
    if (!kLoans || cursor.lent == 0) advance(channel, cursor);
  }

  /// The address of an operand's block, or of its scratch tile.
  [[nodiscard]] TUTTI_HOST_DEVICE std::uint64_t locate(const Operand& operand, std::uint32_t message) const {
    if (operand.kind == TUTTI_OPERAND_SCRATCH) {
      return call->scratch + (std::uint64_t{(operand.index * call->lanes) + index} * call->tile_bytes);
    }
    const std::uint64_t block = (call->flags & kUneven) != 0 ? extent(operand.kind, operand.index + message).offset
                                                             : operand.index * call->block_bytes;
    return call->buffers[operand.kind].base + block;
  }

  /// What a step offers with byte 0 of its block. Each further byte adds 2, since the low bit names the buffer.
  [[nodiscard]] TUTTI_HOST_DEVICE std::uint64_t offer_of(const Step& step, std::uint32_t message) const {
    const Operand buffer = operands[step.first_operand + ((step.wires & (1U << TUTTI_WIRE_PULL)) != 0 ? 0 : 1)];
    return (locate(buffer, message) - call->buffers[buffer.kind].origin) << 1U | buffer.kind;
  }

  /// The operand state for a link's next message. A loan's queue has one slot, so waiting for its return is waiting for
  /// room.
  [[nodiscard]] TUTTI_HOST_DEVICE OperandState prepare_link(LinkEnd end, const TileSpan& span) const {
    const bool in_room = (kWires & kFlagged) != 0 && (kWires & kBulk) != 0 && (call->flags & kFlaggedTransfers) != 0 &&
                         is_short_transfer(span.part_bytes);
    if (in_room) end.role = end.role == kWritesBulk ? kWritesLines : kReadsLines;
    const PortState own = state(end.port);
    const bool lines = (kWires & kFlagged) != 0 && (end.role == kWritesLines || end.role == kReadsLines);
    const bool loan = kLoans && (end.role == kLends || end.role >= kPulls);
    const bool reads = end.role >= kReadsBulk;
    const std::uint32_t payload = loan ? sizeof(Line) : wire_bytes(kWires == kFlagged || lines, span.bytes);
    const std::uint64_t number = call->counter_start + own.count + 1;
    const std::uint64_t slot =
        end.queue + (kControlBytes + ((static_cast<std::uint32_t>(own.count) & (end.depth - 1U)) * end.slot_bytes));
    const std::uint64_t shift = (kWires & kBulk) != 0 && payload > kLongestNearPayload ? end.payload_shift : 0;
    const bool has_room = static_cast<std::uint32_t>(own.count - own.credit) < end.depth;
    const Line header{header_value(span.part_bytes, payload), header_flag(number, call->stamp + sequence)};
    const std::uint64_t data =
        slot + (in_room ? end.slot_bytes - kFlaggedTransferRoom : payload_offset(payload) + shift);
    return {{header, reads ? end.queue : slot, end.role, end.depth, end.port},
            {loan ? end.peer : data, lines ? number : 0},
            reads ? slot : (has_room ? 0 : end.queue),
            number};
  }

  [[nodiscard]] TUTTI_HOST_DEVICE OperandState prepare(const Step& step, std::uint32_t place, const TileSpan& span,
                                                       const Cursor& cursor) const {
    const Operand operand = operands[step.first_operand + place];
    if (operand.kind != TUTTI_OPERAND_LINK) {
      const std::uint64_t first = operand.kind == TUTTI_OPERAND_SCRATCH ? 0 : span.first;
      return {{}, {locate(operand, cursor.message) + first, 0}, 0, 0};
    }
    const TileSpan message{span.part_bytes, span.first, kRuns && step.run != 0 ? span.bytes * step.run : span.bytes};
    OperandState pending = prepare_link(end_of(ports[operand.index], operand.index, index), message);
    if (kLoans && step.lends != 0) {
      pending.access.address = offer_of(step, cursor.message) + (2 * span.first);
      if (cursor.lent != 0) pending.signal.role = kAwaitsReturn;
    }
    return pending;
  }

  /// Polls what an operand waits for. Returns kProgressed if it is ready now, and kFailed for a message of
  /// another call or length, which it leaves in `published` for report_mismatch().
  [[nodiscard]] TUTTI_HOST_DEVICE Outcome poll(OperandState& pending, OperandState& published) const {
    const Signal signal = pending.signal;
    const std::uint64_t watched = pending.watched;
    const std::uint64_t number = pending.number;
    const bool reads = signal.role >= kReadsBulk;
    const bool borrows = kLoans && signal.role >= kPulls;
    const Line offer = borrows ? load_line(watched + sizeof(Line)) : Line{};
    // A GPU reads a credit as a line, so that readers and writers share one load.
    const Line line = !kOnGpu && !reads    ? Line{load_acquire(watched), 0}
                      : kWires == kFlagged ? load_line(watched)
                                           : load_line_acquire(watched);
    if (!reads) {
      if (line.value == 0 || number - line.value > signal.depth) return Outcome::kBlocked;
      state(signal.port).credit = line.value - call->counter_start;
    } else if (!header_is(line.flag, number) || (borrows && offer.flag != number)) {
      return Outcome::kBlocked;
    } else if (line.flag != signal.line.flag || header_part_bytes(line.value ^ signal.line.value) != 0) {
      published.access = {line.value, line.flag};
      published.watched = kMismatched;
      return Outcome::kFailed;
    } else if (borrows) {
      const Buffer& buffer = call->buffers[offer.value & 1U];
      pending.access.address = buffer.view + (pending.lender() * buffer.stride) + (offer.value >> 1U);
    }
    pending.watched = 0;
    return Outcome::kProgressed;
  }

  TUTTI_HOST_DEVICE void report_mismatch(const OperandState& pending) const {
    if (pending.watched != kMismatched) return;
    const Signal& expected = pending.signal;
    report_fault(call->status, call->id, kMismatchNote, sequence, peer_of(expected), sends(expected),
                 header_part_bytes(expected.line.value), header_part_bytes(pending.access.address),
                 static_cast<std::uint32_t>(pending.access.flag - expected.line.flag));
  }

  /// An owner that has failed may hand its buffers back to its caller, so a loan is claimed before it is used.
  [[nodiscard]] static TUTTI_HOST_DEVICE bool claim(const OperandState& pending) {
    return !kLoans || pending.signal.role < kPulls ||
           exchange(pending.signal.address + offsetof(QueueControl, claim), pending.number) != kRevoked;
  }

  /// Counts an operand's message, once all of the step's operands are ready and claimed. Returns what to send.
  [[nodiscard]] TUTTI_HOST_DEVICE Signal commit(const OperandState& pending) const {
    Signal signal = pending.signal;
    if (signal.role <= kAwaitsReturn) return {};
    state(signal.port).count = pending.number - call->counter_start;
    if (signal.role >= kReadsBulk) signal.line = {pending.number, 0};
    if (kLoans && signal.role == kLends)
      store_line(signal.address + sizeof(Line), {pending.access.address, pending.number});
    return signal;
  }

  /// A bulk header or a credit is sent once the step's data has been moved. A loan must publish earlier stores only
  /// if the lane `has_written`.
  TUTTI_HOST_DEVICE void send(const Signal& signal, bool has_written) const {
    // After mere reads there is nothing to publish: their values have arrived.
    const bool publishes = ((kWires & kBulk) != 0 && signal.role == kWritesBulk) ||
                           (kLoans && (signal.role == kPushes || (signal.role == kLends && has_written)));
    if (!kOnGpu && signal.role >= kReadsBulk) {
      store_release(signal.address, signal.line.value);
    } else if (!publishes) {
      store_line(signal.address, signal.line);
    } else {
      store_line_release(signal.address, signal.line);  // Pairs with the acquire in poll().
    }
  }

  /// Follows send(), for a peer that sleeps between phases.
  TUTTI_HOST_DEVICE void wake_peer(const Signal& signal) const {
    if (const std::uint64_t doorbell = ports[signal.port].doorbell; doorbell != 0) ring(doorbell);
  }

  /// One thread calls this when the lane has done nothing for `idle` nanoseconds. Returns whether to go on waiting.
  TUTTI_HOST_DEVICE bool keep_waiting(const OperandState* operand_states, std::uint32_t count, std::uint64_t idle,
                                      WaitState& wait) const {
    if (idle >= wait.abort_due) {
      if (aborted(*call)) return false;
      wait.abort_due = idle + kAbortNanoseconds;
    }
    const bool late = idle >= call->timeout_nanoseconds;
    const auto units = static_cast<std::uint32_t>(idle / kNoteNanoseconds);
    if (!late && static_cast<std::int32_t>(units - wait.quiet_until) <= 0) return true;
    // Each note is of another link. A timeout names one that waits for data, if there is one.
    const Signal* blocked = nullptr;
    for (std::uint32_t i = 0; i < count; ++i) {
      const OperandState& pending = operand_states[wait.next_column++ % count];
      if (pending.watched == 0) continue;
      blocked = &pending.signal;
      if (!late || sends(*blocked) == 0) break;
    }
    if (blocked == nullptr) return true;
    const std::uint64_t bytes = header_part_bytes(blocked->line.value);
    if (late) {
      report_fault(call->status, call->id, kTimeoutNote, sequence, peer_of(*blocked), sends(*blocked), bytes, 0, 0);
      return false;
    }
    wait.quiet_until = units + note_interval(units) - 1;
    write_note(wait_note_of(*call),
               {idle + call->id, kWaitNote, call->id, sequence, peer_of(*blocked), sends(*blocked), bytes, 0, 0, idle});
    return true;
  }

  /// One thread calls this after a failure, when no step runs. It gives up the lane's claims, takes back its loans, and
  /// returns whether no peer is using one.
  [[nodiscard]] TUTTI_HOST_DEVICE bool revoke_loans() const {
    bool settled = true;
    for (std::uint32_t i = 0; kLoans && i < call->port_count; ++i) {
      const Port& port = ports[i];
      if (port.wire < TUTTI_WIRE_PULL) continue;
      const std::uint64_t claim = queue(port) + offsetof(QueueControl, claim);
      if (port.writes == 0) store_release(claim, 0);
      PortState& own = state(i);
      if (port.writes == 0 || own.credit == own.count) continue;
      const std::uint64_t loan = call->counter_start + own.count;
      // The top bit of `credit` remembers that the peer had claimed the loan.
      if ((own.credit & kRevoked) == 0) own.credit = exchange(claim, kRevoked) == loan ? kRevoked : own.count;
      if (own.credit == kRevoked && (load_acquire(queue(port)) == loan || load_acquire(claim) == 0))
        own.credit = own.count;
      settled = settled && own.credit == own.count;
    }
    return settled;
  }

  /// Follows a revoke_loans() that did not succeed in time, so that the caller hears who may still use its buffers.
  TUTTI_HOST_DEVICE void report_open_loans() const {
    for (std::uint32_t i = 0; kLoans && i < call->port_count; ++i) {
      if (ports[i].wire < TUTTI_WIRE_PULL || ports[i].writes == 0 || state(i).credit != kRevoked) continue;
      const std::uint64_t borrower = static_cast<std::uint64_t>(ports[i].peer) + 1;
      const std::uint64_t other = exchange_at_home(call->status + offsetof(Status, borrower), borrower);
      if (other != 0 && other != borrower) store_release(call->status + offsetof(Status, several_borrowers), 1);
    }
  }

  [[nodiscard]] TUTTI_HOST_DEVICE std::uint64_t peer_of(const Signal& signal) const {
    return static_cast<std::uint64_t>(ports[signal.port].peer);
  }
  /// 1 if the data goes to the peer.
  [[nodiscard]] TUTTI_HOST_DEVICE std::uint64_t sends(const Signal& signal) const {
    const Port& port = ports[signal.port];
    return (port.writes != 0) != (port.wire == TUTTI_WIRE_PUSH) ? 1 : 0;
  }

 private:
  static constexpr std::uint64_t kMismatched = 1;
  static constexpr std::uint64_t kRevoked = std::uint64_t{1} << 63U;

  [[nodiscard]] TUTTI_HOST_DEVICE const Extent& extent(std::uint32_t buffer, std::uint32_t block) const {
    return extents[(buffer == TUTTI_OPERAND_INPUT ? 0 : call->extent_counts[0]) + block];
  }

  static TUTTI_HOST_DEVICE void advance(const Channel& channel, Cursor& cursor) {
    if (++cursor.step != channel.step_count) return;
    cursor.step = 0;
    cursor.tile = cursor.more != 0 ? cursor.tile + 1 : 0;
    cursor.message += cursor.more != 0 ? 0 : 1;
    cursor.more = 0;
  }

  [[nodiscard]] TUTTI_HOST_DEVICE PortState& state(std::uint32_t port) const {
    return kOnGpu ? states[port] : at<PortState>(ports[port].states)[index];
  }
  [[nodiscard]] TUTTI_HOST_DEVICE std::uint64_t queue(const Port& port) const {
    return port.queues + (std::uint64_t{index} * port.lane_bytes);
  }
  [[nodiscard]] TUTTI_HOST_DEVICE std::uint32_t wire_bytes(bool lines, std::uint32_t bytes) const {
    if (lines) return flagged_bytes(bytes);
    if (call->wire_bytes == 0) return bytes;
    return (bytes + call->granule_bytes - 1) / call->granule_bytes * call->wire_bytes;
  }
};

}  // namespace tutti::kit
