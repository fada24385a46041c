#include <tutti/inspect.h>

#include <algorithm>

#include "base/abi_struct.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "bindings/c/handles.hpp"
#include "bindings/c/inspect/model_handle.hpp"
#include "exec/leftovers.hpp"
#include "transport/control/join.hpp"

namespace tutti::api {
namespace {

void check_home(tutti_home_t home) {
  if (home < TUTTI_HOME_AUTO || home > TUTTI_HOME_DEVICE) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "{} is no home; pass TUTTI_HOME_AUTO, TUTTI_HOME_HOST or TUTTI_HOME_DEVICE",
         home);
  }
}

/// `device` counts only with TUTTI_HOME_DEVICE. Null means the host.
std::shared_ptr<device::Gpu> open_home(tutti_home_t home, std::int32_t device, const Settings& settings) {
  check_home(home);
  if (home == TUTTI_HOME_DEVICE) return device::Gpu::open(device, settings);
  const int current = home == TUTTI_HOME_AUTO ? device::Gpu::current_ordinal(settings) : -1;
  return current >= 0 ? device::Gpu::open(current, settings) : nullptr;
}

tutti_comm_config_t checked_config(const tutti_comm_config_t* given) {
  const tutti_comm_config_t config = read_struct(given, "config");
  if ((config.flags & ~std::uint32_t{TUTTI_NONBLOCKING}) != 0) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT,
         "config.flags is {:#x}, with a bit that this release does not know; upgrade libtutti", config.flags);
  }
  if (config.timeout_ms < TUTTI_NO_TIMEOUT) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT,
         "config.timeout_ms is {}; pass milliseconds, 0 for the default, or TUTTI_NO_TIMEOUT", config.timeout_ms);
  }
  check_home(config.home);
  if (config.setting_count != 0) require(config.settings, "config.settings");
  return config;
}

/// What a checked config leaves open comes from `parent`, or else from the environment.
core::Equipment equipment_of(const tutti_comm_config_t& config, const core::Equipment* parent) {
  core::Equipment equipment = parent != nullptr ? *parent : core::Equipment{settings_of(config)};
  Settings& settings = equipment.settings;
  if (parent != nullptr) settings.apply({config.settings, config.setting_count});
  if (config.timeout_ms != 0) settings.timeout_ms = config.timeout_ms;
  if (config.max_channels != 0) settings.max_channels = config.max_channels;
  if (parent == nullptr || settings.tuning_file != parent->settings.tuning_file)
    equipment.tuning = core::read_tuning_file(settings);
  if (parent == nullptr || config.home != TUTTI_HOME_AUTO) {
    equipment.gpu = open_home(config.home, config.device, settings);
    equipment.budget = equipment.gpu != nullptr ? exec::BlockBudget::of(equipment.gpu) : nullptr;
  }
  if (config.registry != nullptr) {
    equipment.modules = config.registry->modules();
  } else if (parent == nullptr) {
    equipment.modules = core::Registry{settings}.modules();
  }
  return equipment;
}

using OwnedComm = std::unique_ptr<tutti_comm_t>;

/// If this throws, the other ranks have not heard of it.
OwnedComm start_joining(core::Entry entry, core::Equipment equipment, const tutti_comm_config_t& config) {
  auto comm = std::make_unique<tutti_comm_t>(std::move(entry), std::move(equipment));
  comm->start((config.flags & TUTTI_NONBLOCKING) != 0);
  return comm;
}

tutti_comm_t* hand_over(OwnedComm comm, const tutti_comm_config_t& config) {
  if ((config.flags & TUTTI_NONBLOCKING) == 0) comm->await_creation();
  return comm.release();
}

tutti_comm_t* join_child(const core::Entry& entry, core::Equipment equipment, const tutti_comm_config_t& config,
                         const Settings& parents) {
  OwnedComm comm;
  try {
    comm = start_joining(entry, std::move(equipment), config);
  } catch (...) {
    transport::report_failed_join(entry.ticket, parents, current_error());
    throw;
  }
  return hand_over(std::move(comm), config);
}

/// Makes a communicator that has no parent. What stops this rank, such as a setting, a file or a GPU that its machine
/// lacks, must not leave the others waiting for it.
template <typename TicketOf>
tutti_comm_t* create_comm(const tutti_comm_config_t* given, TicketOf ticket_of) {
  const tutti_comm_config_t config = checked_config(given);
  OwnedComm comm;
  try {
    core::Equipment equipment = equipment_of(config, nullptr);
    const transport::Ticket ticket = ticket_of(equipment.settings);
    comm = start_joining({ticket}, std::move(equipment), config);
  } catch (...) {
    try {
      const Settings settings = Settings::load_the_good({config.settings, config.setting_count});
      transport::report_failed_join(ticket_of(settings), settings, current_error());
    } catch (...) {  // NOLINT(bugprone-empty-catch): this rank cannot find the others.
    }
    throw;
  }
  return hand_over(std::move(comm), config);
}

core::Communicator& created(tutti_comm_t* comm) {
  require(comm, "comm").await_creation();
  return *comm;
}

}  // namespace
}  // namespace tutti::api

using namespace tutti;
using namespace tutti::api;

tutti_status_t tutti_id_create(tutti_id_t* id) { return tutti_id_create_with(nullptr, id); }

tutti_status_t tutti_id_create_with(const tutti_comm_config_t* config, tutti_id_t* id) {
  return guard(__func__, [&] {
    require(id, "id");
    *id = transport::open_rendezvous(settings_of(read_struct(config, "config")));
  });
}

tutti_status_t tutti_comm_create(const tutti_id_t* id, int32_t rank, int32_t size, const tutti_comm_config_t* config,
                                 tutti_comm_t** comm) {
  return guard(__func__, [&] {
    require(comm, "comm") = nullptr;
    require(id, "id");
    if (size < 1 || size > TUTTI_MAX_RANKS) {
      fail(TUTTI_ERROR_INVALID_ARGUMENT, "size is {}; a communicator has 1 to {} ranks", size, int{TUTTI_MAX_RANKS});
    }
    if (rank < 0 || rank >= size) fail(TUTTI_ERROR_INVALID_ARGUMENT, "rank is {}; pass 0 to {}", rank, size - 1);
    *comm = create_comm(config, [&](const Settings&) { return transport::Ticket{*id, rank, size}; });
  });
}

tutti_status_t tutti_comm_create_from_env(const tutti_comm_config_t* config, tutti_comm_t** comm) {
  return guard(__func__, [&] {
    require(comm, "comm") = nullptr;
    *comm = create_comm(config, transport::ticket_from_environment);
  });
}

tutti_status_t tutti_comm_split(tutti_comm_t* comm, int32_t color, int32_t key, const tutti_comm_config_t* config,
                                tutti_comm_t** child) {
  return guard(__func__, [&] {
    require(child, "child") = nullptr;
    require(comm, "comm").take_part([&] {
      if (color < TUTTI_NO_COLOR)
        fail(TUTTI_ERROR_INVALID_ARGUMENT, "color is {}; pass 0 or more, or TUTTI_NO_COLOR", color);
      const tutti_comm_config_t checked = checked_config(config);
      core::Equipment equipment = equipment_of(checked, &comm->equipment());
      if (const auto entry = comm->split(color, key, equipment.settings))
        *child = join_child(*entry, std::move(equipment), checked, comm->equipment().settings);
    });
  });
}

tutti_status_t tutti_comm_shrink(tutti_comm_t* comm, const int32_t* lost, int32_t lost_count,
                                 const tutti_comm_config_t* config, tutti_comm_t** child) {
  return guard(__func__, [&] {
    require(child, "child") = nullptr;
    if (lost_count < 0) fail(TUTTI_ERROR_INVALID_ARGUMENT, "lost_count is {}; pass 0 or more", lost_count);
    if (lost_count != 0) require(lost, "lost");
    const tutti_comm_config_t checked = checked_config(config);
    const core::Equipment& parents = created(comm).equipment();
    const std::span ranks{lost, static_cast<std::size_t>(lost_count)};
    core::Equipment equipment;
    try {
      equipment = equipment_of(checked, &parents);
    } catch (...) {
      const Error error = current_error();
      if (!is_refusal(error.status()))
        transport::report_failed_join(comm->shrink(ranks, parents.settings).ticket, parents.settings, error);
      throw;
    }
    const core::Entry entry = comm->shrink(ranks, equipment.settings);
    *child = join_child(entry, std::move(equipment), checked, parents.settings);
  });
}

tutti_status_t tutti_comm_lost_ranks(tutti_comm_t* comm, int32_t* lost, int32_t capacity, int32_t* count) {
  return guard(__func__, [&] {
    if (capacity > 0) require(lost, "lost");
    const std::vector<std::int32_t> ranks = created(comm).lost_ranks();
    require(count, "count") = static_cast<std::int32_t>(ranks.size());
    std::copy_n(ranks.begin(), std::clamp(capacity, 0, *count), lost);
  });
}

tutti_status_t tutti_comm_status(tutti_comm_t* comm, char* text, size_t capacity) {
  bool in_progress = false;
  const tutti_status_t status = guard(__func__, [&] {
    if (text != nullptr && capacity != 0) text[0] = 0;
    const Error found = require(comm, "comm").status();
    if (text != nullptr && capacity != 0) text[printable(found.what()).copy(text, capacity - 1)] = 0;
    in_progress = found.status() == TUTTI_IN_PROGRESS;
    if (found.status() != TUTTI_OK && !in_progress) throw Error{found};
  });
  return in_progress ? TUTTI_IN_PROGRESS : status;
}

tutti_status_t tutti_comm_abort(tutti_comm_t* comm) {
  return guard(__func__, [&] { require(comm, "comm").abort(); });
}

tutti_status_t tutti_comm_flush(tutti_comm_t* comm) {
  return guard(__func__, [&] {
    created(comm).runner().flush();
    comm->require_sound();
  });
}

tutti_status_t tutti_comm_destroy(tutti_comm_t* comm) {
  // A forked child runs its parent's exit handlers. All that it could free, the parent still uses.
  if (comm == nullptr || comm->origin().inherited()) return TUTTI_OK;
  return guard(__func__, [&] {
    const std::unique_ptr<tutti_comm_t> owned{comm};
    if (const std::optional<Error> warning = comm->close()) throw Error{*warning};
  });
}

tutti_status_t tutti_comm_info(tutti_comm_t* comm, tutti_comm_info_t* info) {
  return guard(__func__, [&] {
    exec::Runner& runner = created(comm).runner();
    const transport::Links::Usage usage = runner.usage();
    const device::Gpu* gpu = runner.gpu();
    write_struct(info,
                 {.rank = comm->rank(),
                  .size = comm->size(),
                  .home = gpu != nullptr ? TUTTI_HOME_DEVICE : TUTTI_HOME_HOST,
                  .device = gpu != nullptr ? gpu->ordinal() : -1,
                  .sharing = runner.sharing(),
                  .channels = runner.lanes(),
                  .machine_count = comm->model()->topology()->view().machine_count,
                  .device_bytes = usage.device_bytes,
                  .host_bytes = usage.host_bytes,
                  .network_bytes_sent = usage.network_bytes_sent,
                  .network_bytes_received = usage.network_bytes_received},
                 "info");
  });
}

tutti_status_t tutti_comm_last_call(tutti_comm_t* comm, tutti_call_info_t* info) {
  return guard(__func__, [&] { write_struct(info, created(comm).last_call(), "info"); });
}

tutti_status_t tutti_describe_comm(tutti_comm_t* comm, char** json) {
  return guard(__func__, [&] {
    require(json, "json") = nullptr;
    *json = export_text(created(comm).report());
  });
}

tutti_status_t tutti_model_of_comm(tutti_comm_t* comm, tutti_model_t** model) {
  return guard(__func__, [&] {
    require(model, "model") = nullptr;
    *model = new tutti_model{created(comm).model()};
  });
}

tutti_status_t tutti_mem_alloc(tutti_home_t home, int32_t device, size_t bytes, void** data) {
  return guard(__func__, [&] {
    require(data, "data") = nullptr;
    exec::free_leftovers();
    *data = transport::allocate_shareable(open_home(home, device, settings_of({})),
                                          core::checked_bytes(bytes, 1, "`bytes`"));
  });
}

tutti_status_t tutti_mem_free(void* data) {
  return guard(__func__, [&] {
    exec::leave_over(transport::free_shareable(data));
    exec::free_leftovers();
  });
}

tutti_status_t tutti_window_register(tutti_comm_t* comm, void* data, size_t bytes, tutti_window_t** window) {
  return guard(__func__, [&] {
    require(window, "window") = nullptr;
    require(comm, "comm").take_part([&] { *window = comm->register_window(comm, data, bytes); });
  });
}

tutti_status_t tutti_window_deregister(tutti_window_t* window) {
  return guard(__func__, [&] {
    if (window != nullptr) window->comm->deregister_window(window);
  });
}
