#include "bindings/nccl/joining.hpp"

#include <bit>
#include <cstdio>

#include "bindings/nccl/handles.hpp"

namespace tutti::nccl {
namespace {

using SeekClock = std::chrono::steady_clock;

/// A creation whose ranks have all come ends within this time, as a rule.
constexpr std::chrono::seconds kUsualCreationTime{5};

bool is_being_created(tutti_comm_t* comm) { return tutti_comm_status(comm, nullptr, 0) == TUTTI_IN_PROGRESS; }

/// An address does not say which communicator a rank comes for, so two at once could trade ranks unnoticed.
bool has_concurrent_creation(const Comm& comm) {
  return std::ranges::any_of(live_comms(), [&](const std::shared_ptr<Comm>& other) {
    return other.get() != &comm && other->rank == comm.rank && other->seeking;
  });
}

std::string describe_wait(Comm& comm, const std::string& address) {
  return fmt::format("unless the program broadcasts its ids, the ranks must meet at NCCL_COMM_ID {}: {}",
                     in_quotes(address),
                     comm.id_exchange ? comm.id_exchange->obstacle()
                                      : "this rank was creating another communicator; create them one after another");
}

/// Waits for the creation at the rank's own id, or for a better one at rank 0's.
void follow_creations(Comm& comm, const Destination& own) {
  OwnedComm at_rank_zero;
  bool warned = false;
  auto deadline = SeekClock::now() + kUsualCreationTime;
  for (; is_being_created(comm.raw()); std::this_thread::sleep_for(std::chrono::milliseconds{1})) {
    const std::optional<ncclUniqueId> id = comm.id_exchange ? comm.id_exchange->id() : std::nullopt;
    if (!id) {
      // Only the timeout can prove that the id was not broadcast, and that is far off.
      if (debug_level() < DebugLevel::kWarn || SeekClock::now() < deadline || std::exchange(warned, true)) continue;
      std::fprintf(stderr, "tutti (as NCCL): rank %d still waits for the others; %s\n", comm.rank,
                   describe_wait(comm, own.address).c_str());
    } else if (!at_rank_zero) {
      if (id->bytes == own.id.bytes) continue;
      at_rank_zero = start_joining(*id, comm.rank, comm.size, comm.settings, comm.home);
      deadline = SeekClock::now() + kUsualCreationTime;
    } else if (const tutti_status_t status = tutti_comm_status(at_rank_zero.get(), nullptr, 0);
               status == TUTTI_IN_PROGRESS) {
      deadline = SeekClock::now() + kUsualCreationTime;
    } else if (status == TUTTI_OK || SeekClock::now() >= deadline) {
      // A failure waits: that rank 0 may be another group's, while this rank's own group is only slow.
      break;
    }
  }
  // Also if the own one has failed: a rank of this process that shares the id ends it by moving first.
  if (at_rank_zero) comm.replace_creation(std::move(at_rank_zero));
}

}  // namespace

OwnedComm start_joining(const ncclUniqueId& id, int rank, int size, const Settings& settings, Home home) {
  std::vector<tutti_param_t> storage;
  tutti_comm_config_t config = settings.config(storage);
  config.flags = TUTTI_NONBLOCKING;
  config.home = home.kind;
  config.device = home.device;
  const auto rendezvous = std::bit_cast<tutti_id_t>(id);
  tutti_comm_t* raw = nullptr;
  check(tutti_comm_create(&rendezvous, rank, size, &config, &raw));
  return OwnedComm{raw};
}

void seek_rank_zero(Comm& comm, const Destination& destination) {
  comm.seeking = true;
  if (!has_concurrent_creation(comm)) {
    comm.id_exchange.emplace(comm.settings, destination.address, destination.id, comm.rank, comm.size);
  }
  comm.run_in_background([&comm, destination] {
    const auto leave_address = [](Comm* done) {
      if (done->id_exchange) done->id_exchange->stop();
      done->seeking = false;
    };
    const std::unique_ptr<Comm, decltype(leave_address)> at_end{&comm, leave_address};
    follow_creations(comm, destination);
    if (tutti_comm_status(comm.raw(), nullptr, 0) == TUTTI_ERROR_TIMEOUT) {
      comm.creation_advice = "; " + describe_wait(comm, destination.address);
    }
  });
}

}  // namespace tutti::nccl
