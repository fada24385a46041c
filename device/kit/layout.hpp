/// @file
/// What the library hands a kernel. Kernels compile these layouts in, so they change only with TUTTI_KERNEL_ABI.
///
/// A *lane* is one copy of a plan that works on its own tiles over its own queues: a block on a GPU. Addresses are
/// integers, since they may belong to another processor.
#pragma once

#include <tutti/module.h>

#include <cstdint>

#include "queue.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are host functions.
namespace tutti::kit {

/// A block's first `kThreads` threads run steps, while the warps after them find the next ones.
inline constexpr std::uint32_t kThreads = 448;
inline constexpr std::uint32_t kSchedulers = 2;
inline constexpr std::uint32_t kBlockThreads = kThreads + (32 * kSchedulers);
/// Every kernel must leave room for this many blocks.
inline constexpr std::uint32_t kBlocksPerMultiprocessor = 2;
inline constexpr std::uint32_t kSharedWorkspaceBytes = 44 * 1024;

/// Sets of wires.
inline constexpr std::uint32_t kBulk = 1U << TUTTI_WIRE_BULK;
inline constexpr std::uint32_t kFlagged = 1U << TUTTI_WIRE_FLAGGED;
inline constexpr std::uint32_t kZeroCopy = 1U << TUTTI_WIRE_PULL | 1U << TUTTI_WIRE_PUSH;
inline constexpr std::uint32_t kAllWires = kBulk | kFlagged | kZeroCopy;

/// A program is a rank's plan with its links connected: all channels, then steps, operands, each seat's channel,
/// duties and ports. A channel has a *seat* for each operand of its widest step.
struct Channel {
  std::uint32_t first_step;
  std::uint32_t step_count;
  std::uint32_t messages;  ///< Times that it runs, each on the next blocks; above 1 for transfers only.
  std::uint32_t first_seat;
  std::uint32_t seat_count;
  std::uint32_t reserved;
};

struct Step {
  std::uint32_t first_operand;
  std::uint32_t source_count;
  std::uint32_t operand_count;
  std::uint32_t part;
  std::uint32_t block;   ///< Whose length it has, in the table of `measure`.
  std::uint32_t weight;  ///< Of all its sources.
  std::uint8_t measure;  ///< TUTTI_OPERAND_INPUT or _OUTPUT.
  std::uint8_t wires;    ///< Of its links.
  std::uint8_t lends;    ///< It only offers a part of a buffer to peers.
  std::uint8_t empty;    ///< It carries the signature alone.
  std::uint32_t reserved;
};

struct Operand {
  std::uint32_t index;  ///< Block, scratch tile or port.
  std::uint32_t weight : 24;
  std::uint32_t kind : 8;
};

/// In a small program, each operand of each step has a scheduler thread of its own. This is that thread's part.
struct alignas(4) Duty {
  std::uint8_t step;
  std::uint8_t place;  ///< Among the step's operands.
  std::uint8_t after;  ///< A thread of the step that precedes this one in its channel.
  std::uint8_t flags;
};
enum DutyFlag : std::uint8_t { kOnDuty = 1, kFirstStep = 2, kOnlyStep = 4 };
inline constexpr std::uint32_t kDuties = 32 * kSchedulers;

/// One end of a link.
struct Port {
  std::uint64_t states;  ///< A PortState for each lane.
  std::uint64_t queues;
  std::uint64_t payload_shift;  ///< See kLongestNearPayload. It wraps, and is 0 on all but some network links.
  std::uint64_t doorbell;       ///< Of a peer that sleeps between phases, or 0.
  std::uint32_t lane_bytes;     ///< 0 if only lane 0 has a queue: every lane fetches a credit as it starts.
  std::uint32_t slot_bytes;
  std::int32_t peer;
  std::uint16_t depth;
  std::uint8_t wire;
  std::uint8_t writes;  ///< It writes the queue. On the push wire that is the end which receives the data.
};

struct alignas(16) PortState {
  std::uint64_t count;   ///< Messages so far.
  std::uint64_t credit;  ///< Of a writer: how many of them it knows to be finished with.
};

struct alignas(16) LaneState {
  std::uint64_t collectives;  ///< Finished so far: the sequence number, in lane 0.
  std::uint64_t failed;
};

/// A block of a buffer whose blocks differ in length.
struct Extent {
  std::uint64_t offset;
  std::uint64_t bytes;
};

/// Where a channel stands.
struct Cursor {
  std::uint32_t tile;
  std::uint32_t step;
  std::uint32_t message;
  std::uint16_t more;  ///< A step has a further tile.
  std::uint16_t lent;  ///< The step has made its loans, and waits for their return.
};

/// One tile of one step.
struct alignas(16) Job {
  std::uint32_t bytes;
  std::uint32_t source_count;
  std::uint32_t first_access;
  std::uint32_t misalignment;  ///< Has at least the low four bits that are set in any of its addresses.
  std::uint32_t operand_count;
  std::uint32_t step;
  std::uint64_t first;  ///< Its first byte, counted in its block.
};

/// Where a job's operand is.
struct alignas(16) Access {
  std::uint64_t address;
  std::uint64_t flag;  ///< Of its lines, on the flagged wire; else 0.
};

/// What an operand does with its link.
enum Role : std::uint16_t {
  kNoLink,
  kAwaitsReturn,
  kWritesBulk,
  kWritesLines,
  kLends,
  kReadsBulk,
  kReadsLines,
  kPulls,
  kPushes
};

/// What a step tells a peer: a header, or a credit in `line.value`.
struct Notice {
  Line line;
  std::uint64_t address;
  Role role;
  std::uint16_t depth;
  std::uint32_t port;
};

/// An operand of a channel's next step, with everything worked out that does not depend on a peer.
struct Seat {
  Notice notice;          ///< Until a reader takes its message, `line` is the header that it expects.
  Access access;          ///< Until a loan arrives, `address` is its owner's rank.
  std::uint64_t watched;  ///< The header or credit that it waits for; 0 once it is ready.
  std::uint64_t number;   ///< Of its message.
};

/// The bytes of its block that a step works through, in tiles.
struct Stretch {
  std::uint64_t start;
  std::uint64_t length;
  std::uint32_t tile_bytes;
  std::uint32_t pass_bytes;  ///< A tile of every lane.
};

/// One lane's view of a port.
struct LinkEnd {
  std::uint64_t queue;  ///< Also the address of its credit.
  std::uint64_t payload_shift;
  std::uint32_t slot_bytes;
  std::uint32_t peer;
  Role role;
  std::uint16_t depth;
  std::uint32_t port;
};

/// What a duty works out once. Its size keeps neighbours in different banks of shared memory.
struct alignas(16) Brief {
  Stretch stretch;
  LinkEnd end;
  std::uint64_t base;  ///< Of a buffer's block, or the offer for that.
  std::uint64_t channel_length;
  std::uint16_t source_count;
  std::uint16_t operand_count;
  std::uint32_t step;
};

/// A duty as the host has worked it out, for sprint.cuh.
struct alignas(16) Errand {
  LinkEnd end;  ///< Lane 0's.
  std::uint64_t states;
  std::uint32_t lane_bytes;
  std::uint32_t part;
  std::uint32_t block;  ///< Of `buffer`, which it touches or lends.
  std::uint32_t step_threads;
  std::uint8_t buffer;
  std::uint8_t empty;
  std::uint8_t leg;    ///< kLegs if the thread is off duty.
  std::uint8_t job;    ///< Its step's place among all legs' jobs.
  std::uint8_t leads;  ///< It writes that job.
  std::uint8_t step;
  std::uint8_t source_count;
  std::uint8_t operand_count;
};
inline constexpr std::uint32_t kLegs = 3;
enum LegBits : std::uint8_t { kLegJobs = 0x7f, kLegHasSteps = 0x80 };

enum Stage : std::uint32_t { kToAim, kAimed, kEnded };

struct ChannelState {
  Job job;  ///< Its next one, once it is aimed.
  Cursor cursor;
  Stage stage;
  std::uint32_t blocked_at;  ///< The last look at which one of its seats was not ready.
  std::uint32_t misalignment;
  std::uint32_t lends;
};

enum NoteKind : std::uint32_t { kNoNote, kMismatchNote, kTimeoutNote, kSendCapacityNote, kRecvCapacityNote, kWaitNote };

/// What a lane tells the watchdog. `serial` is written last.
struct Note {
  std::uint64_t serial;
  std::uint64_t kind;
  std::uint64_t call;
  std::uint64_t sequence;  ///< 1 + LaneState::collectives in lane 0; else 0.
  std::uint64_t peer;
  std::uint64_t sends;
  std::uint64_t own_bytes;
  std::uint64_t seen_bytes;
  std::uint64_t stamp_difference;
  std::uint64_t idle_nanoseconds;
};

/// A rank's page of host memory, shared with its lanes.
struct Status {
  alignas(64) std::uint64_t abort;
  std::uint64_t stopped;  ///< A lane gave up, so its call is incomplete.
  std::uint64_t fault_taken;
  Note fault;
  std::uint64_t borrower;           ///< 1 + a rank that still had a loan when a failed lane ended; or 0.
  std::uint64_t several_borrowers;  ///< It is not the only one.
  alignas(64) Note waits[2];        ///< Of a collective and of a transfer.
};

enum CallFlag : std::uint32_t {
  kUneven = 1,
  kTransfer = 2,
  kPrescale = 4,
  kPrescaleDeferred = 8,
  kDynamic = 16,
  kWakesItself = 32,  ///< A peer rings no doorbell, so the rank must not sleep between phases.
  kStreaming = 64,    ///< The buffers exceed the cache, and should not push the links out of it.
  kOwnSteps = 128,
  kHasDuties = 256,  ///< The program has kDuties of them, and they suit the call.
};

struct Buffer {
  std::uint64_t base;
  std::uint64_t origin;  ///< Zero-copy: this rank's address `a` is `view + rank * stride + a - origin` to its peers.
  std::uint64_t view;
  std::uint64_t stride;
};

/// A block's working memory holds its call's words, the program unless that is inline, and then the rest of these, at
/// offsets in bytes. There are two sets of notices, accesses and jobs: one is filled while the other is in use.
struct WorkspaceLayout {
  std::uint32_t program;
  std::uint32_t port_states;
  std::uint32_t seats;
  std::uint32_t briefs;
  std::uint32_t accesses;
  std::uint32_t jobs;
  std::uint32_t notices;  ///< From here on it starts zeroed.
  std::uint32_t channel_states;
  std::uint32_t end;
  std::uint32_t reserved;
};

/// One rank's part of a launch. The input's extents follow it, then the output's, then the program if that is inline.
struct Call {
  std::uint64_t program;    ///< 0 if inline.
  std::uint64_t workspace;  ///< For all lanes, if one's exceeds kSharedWorkspaceBytes; else 0.
  std::uint64_t lane_states;
  std::uint64_t errands;  ///< kDuties of them; 0 if the program has none.
  std::uint8_t legs[8];   ///< LegBits.
  std::uint32_t program_words;
  std::uint32_t port_count;
  std::uint32_t channel_count;
  std::uint32_t seat_count;
  WorkspaceLayout layout;
  std::uint32_t step_count;
  std::uint32_t operand_count;
  std::uint32_t split_channel;  ///< The second scheduler's first channel, and its first seat.
  std::uint32_t split_seat;
  std::uint32_t extent_counts[2];
  Buffer buffers[2];
  std::uint64_t block_bytes;
  std::uint64_t part_bytes;
  std::uint32_t tile_bytes;
  std::uint32_t lanes;
  std::uint32_t lane_reciprocal;  ///< From reciprocal_of(), to spare a division.
  std::uint32_t flags;
  std::uint32_t stamp;  ///< A hash of the signature.
  std::uint32_t rank_count;
  std::int32_t dtype;
  std::int32_t op;
  std::uint32_t element_bytes;
  std::uint32_t variant;
  std::uint32_t granule_bytes;
  std::uint32_t wire_bytes;  ///< Of a granule; 0 if the same.
  std::uint64_t prescale;    ///< Its bits, or its address if deferred.
  std::uint64_t scratch;     ///< Slot s of lane l is at (s * lanes + l) * tile_bytes.
  std::uint64_t counter_start;
  std::uint64_t status;
  std::uint64_t id;
  std::uint64_t timeout_nanoseconds;
  std::uint64_t resume;    ///< With phases: a word for each lane, set when it is done, and then each lane's cursors.
  std::uint64_t doorbell;  ///< With phases: this rank's, or 0.
  std::uint64_t dynamic_counts[2];
  std::uint64_t dynamic_offsets[2];
  std::uint64_t capacities[2];
  std::uint64_t home_state;
  std::uint64_t operands[TUTTI_MAX_OPERANDS];
  std::uint64_t arguments[TUTTI_ARGUMENT_BYTES / 8];
};

constexpr std::uint32_t reciprocal_of(std::uint32_t lanes) { return (65536 + lanes - 1) / lanes; }

enum Phase : std::uint32_t {
  kResumes = 1,  ///< An earlier launch started the calls.
  kYields = 2,   ///< A lane that must wait returns instead.
};

inline constexpr std::uint32_t kCallWords = sizeof(Call) / 8;
inline constexpr std::uint32_t kLaunchWords = 508;

/// A kernel's one parameter. Block (x, y) is lane x of call y, and word y gives that call's first word in its low half
/// and its number of words in its high half. Only the words in use are passed.
struct Launch {
  std::uint64_t spill;  ///< Where the words are, if they do not fit here; else 0.
  std::uint32_t phase;
  std::uint32_t sprints;  ///< 1 if every call has errands, and at most one tile a lane.
  std::uint64_t words[kLaunchWords];
};

template <typename T>
TUTTI_HOST_DEVICE T* at(std::uint64_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace tutti::kit
// NOLINTEND(modernize-avoid-c-arrays)
