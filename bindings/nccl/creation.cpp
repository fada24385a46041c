// The functions that make communicators.
#include <cstdio>

#include "bindings/nccl/group.hpp"
#include "bindings/nccl/growth.hpp"
#include "bindings/nccl/joining.hpp"

namespace tutti::nccl {
namespace {

void announce_once() {
  static std::atomic<bool> announced{false};
  if (debug_level() < DebugLevel::kBanner || announced.exchange(true)) return;
  const int version = tutti_version();
  std::fprintf(stderr, "Tutti %d.%d.%d, standing in for NCCL %d.%d.%d\n", version / 10000, version / 100 % 100,
               version % 100, kVersion / 10000, kVersion / 100 % 100, kVersion % 100);
}

/// Creation never blocks here, so that one thread can make several ranks of a communicator.
void begin_creation(Group& group, ncclComm_t* made, int size, const ncclUniqueId& id, int rank,
                    const ncclConfig_t* given, Home home) {
  required(made, "comm") = nullptr;
  if (rank < 0 || rank >= size) refuse(ncclInvalidArgument, "rank {} is not among {} ranks", rank, size);
  announce_once();
  const Settings settings{given};
  const Destination destination = destination_of(id, rank);
  const auto comm =
      std::make_shared<Comm>(start_joining(destination.id, rank, size, settings, home), settings, home, rank, size);
  group.add_creation(comm, made);
  *made = publish(comm);
  if (!destination.address.empty() && size > 1) seek_rank_zero(*comm, destination);
}

using Derive = std::function<tutti_status_t(Comm& parent, const tutti_comm_config_t& config, tutti_comm_t** child)>;

/// Has the group make a child of `handle`. A null config means the parent's.
void add_child(Group& group, ncclComm_t handle, ncclComm_t* made, const ncclConfig_t* given, Derive derive) {
  const std::shared_ptr<Comm> comm = find_comm(handle);
  required(made, "newcomm") = nullptr;
  const auto operation = [&parent = *comm, made, settings = given != nullptr ? Settings{given} : comm->settings,
                          derive = std::move(derive)] {
    std::vector<tutti_param_t> storage;
    tutti_comm_t* raw = nullptr;
    check(derive(parent, settings.config(storage), &raw));
    if (raw == nullptr) return;
    OwnedComm child{raw};
    tutti_comm_info_t info{.struct_size = sizeof(tutti_comm_info_t)};
    check(tutti_comm_info(raw, &info));
    *made = publish(std::make_shared<Comm>(std::move(child), settings, parent.home, info.rank, info.size));
  };
  group.add_operation(comm, operation, true);
}

}  // namespace
}  // namespace tutti::nccl

using namespace tutti::nccl;

ncclResult_t ncclGetVersion(int* version) {
  return guarded([&] {
    required(version, "version") = kVersion;
    return ncclSuccess;
  });
}

// There is nothing to reload: each creation reads the environment afresh.
void ncclResetDebugInit() {}
void ncclResetDebugInitInternal() {}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return guarded([&] {
    ncclUniqueId& result = required(id, "uniqueId");
    result = open_rendezvous();
    if (const char* address = variable("NCCL_COMM_ID")) remember_own_id(result, address);
    return ncclSuccess;
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* made, int size, ncclUniqueId id, int rank) {
  return as_group([&](Group& group) { begin_creation(group, made, size, id, rank, nullptr, current_home()); });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  return as_group([&](Group& group) { begin_creation(group, made, size, id, rank, config, current_home()); });
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t* made, int size, int rank, int id_count, ncclUniqueId* ids,
                                      ncclConfig_t* config) {
  return as_group([&](Group& group) {
    if (id_count < 1 || id_count > size) refuse(ncclInvalidArgument, "{} ids for {} ranks", id_count, size);
    // All ranks hold the same list, so its first id serves them all.
    begin_creation(group, made, size, required(ids, "commIds"), rank, config, current_home());
  });
}

ncclResult_t ncclCommInitAll(ncclComm_t* made, int size, const int* devices) {
  return as_group([&](Group& group) {
    required(made, "comms");
    if (size < 1 || size > TUTTI_MAX_RANKS) refuse(ncclInvalidArgument, "cannot make {} ranks", size);
    const ncclUniqueId id = open_rendezvous();
    Home home = current_home();
    for (int rank = 0; rank < size; ++rank) {
      if (home.kind == TUTTI_HOME_DEVICE) home.device = devices != nullptr ? devices[rank] : rank;
      begin_creation(group, made + rank, size, id, rank, nullptr, home);
    }
  });
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* made, ncclConfig_t* config) {
  return as_group([&](Group& group) {
    if (color < kNoColor) refuse(ncclInvalidArgument, "color {} is negative; use NCCL_SPLIT_NOCOLOR for none", color);
    add_child(group, comm, made, config, [=](Comm& parent, const tutti_comm_config_t& raw, tutti_comm_t** child) {
      OwnedComm revived;
      if (parent.state == Comm::State::kRevoked) {  // It was aborted, and only a shrink starts from such a one.
        tutti_comm_t* whole = nullptr;
        check(tutti_comm_shrink(parent.raw(), nullptr, 0, nullptr, &whole));
        revived.reset(whole);
      }
      tutti_comm_t* source = revived ? revived.get() : parent.raw();
      return tutti_comm_split(source, color == kNoColor ? TUTTI_NO_COLOR : color, key, &raw, child);
    });
  });
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int* excluded, int count, ncclComm_t* made, ncclConfig_t* config,
                            int flags) {
  return as_group([&](Group& group) {
    if (count < 1 || count >= find_comm(comm)->size) refuse(ncclInvalidArgument, "cannot exclude {} ranks", count);
    if ((flags & ~kShrinkAbort) != 0) refuse(ncclInvalidArgument, "the shrink flags {:#x} are unknown", flags);
    const int* first = &required(excluded, "excludeRanksList");
    const std::vector<std::int32_t> lost(first, first + count);
    add_child(group, comm, made, config, [=](Comm& parent, const tutti_comm_config_t& raw, tutti_comm_t** child) {
      if (flags == kShrinkAbort) parent.revoke();
      return tutti_comm_shrink(parent.raw(), lost.data(), count, &raw, child);
    });
  });
}

ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId* id) {
  return guarded([&] {
    const std::shared_ptr<Comm> parent = find_comm(comm);
    ncclUniqueId& result = required(id, "uniqueId");
    parent->await_background();
    result = parent->growth_id = open_rendezvous();
    return ncclSuccess;
  });
}

ncclResult_t ncclCommGrow(ncclComm_t comm, int size, const ncclUniqueId* id, int rank, ncclComm_t* made,
                          ncclConfig_t* config) {
  return as_group([&](Group& group) {
    if (comm == nullptr)
      return begin_creation(group, made, size, required(id, "uniqueId"), rank, config, current_home());
    if (const int old_size = find_comm(comm)->size; size <= old_size || rank != -1) {
      refuse(ncclInvalidArgument, "an existing rank passes ncclCommGrow rank -1 and a size above {}, not {} and {}",
             old_size, rank, size);
    }
    const ncclUniqueId own_id = id != nullptr ? *id : ncclUniqueId{};
    add_child(group, comm, made, config, [=](Comm& parent, const tutti_comm_config_t& raw, tutti_comm_t** child) {
      *child = grow(parent, own_id, size, raw).release();
      return TUTTI_OK;
    });
  });
}
