#include "tests/support/comm.hpp"

#include <fmt/core.h>

#include <utility>

#include "tests/support/board.hpp"

namespace tutti::test {
namespace {

thread_local std::vector<tutti_comm_t*> live_comms;

tutti_comm_t* join_world(const Rank& rank, const CommOptions& options) {
  tutti_comm_t* handle = nullptr;
  expect_ok(Comm::create(Comm::share_id(rank), rank, options, &handle));
  return handle;
}

}  // namespace

Comm::Comm(const Rank& rank, const CommOptions& options) : Comm{join_world(rank, options)} {}
Comm::Comm(tutti_comm_t* handle) : handle_{handle} {
  if (handle != nullptr) live_comms.push_back(handle);
}
Comm::Comm(Comm&& other) noexcept : handle_{std::exchange(other.handle_, nullptr)} {}

Comm::~Comm() {
  std::erase(live_comms, handle_);
  if (tutti_comm_destroy(handle_) != TUTTI_OK) record_failure(tutti_last_error());
}

void Comm::destroy() { expect_ok(tutti_comm_destroy(release())); }

tutti_comm_t* Comm::release() {
  std::erase(live_comms, handle_);
  return std::exchange(handle_, nullptr);
}

tutti_id_t Comm::share_id(const Rank& rank) {
  if (rank.index == 0) expect_ok(tutti_id_create(&board().id));
  rank.barrier();
  const tutti_id_t id = board().id;
  rank.barrier();
  return id;
}

tutti_status_t Comm::create(const tutti_id_t& id, const Rank& rank, const CommOptions& options, tutti_comm_t** handle) {
  const std::string machine = fmt::format("pretend{}", rank.index * rank.world.machines / rank.size);
  std::vector<tutti_param_t> settings = options.settings;
  if (rank.world.machines > 1) settings.push_back({"TUTTI_MACHINE", machine.c_str()});
  const bool real_gpu = rank.world.gpu && !fake_driver();
  const std::int32_t default_timeout_ms = real_gpu ? 10'000 : 30'000;
  const tutti_comm_config_t config{
      .struct_size = sizeof config,
      .flags = options.flags,
      .home = rank.world.gpu && !options.on_host ? TUTTI_HOME_AUTO : TUTTI_HOME_HOST,
      .timeout_ms = options.timeout_ms != 0 ? options.timeout_ms : default_timeout_ms,
      .max_channels = options.max_channels,
      .registry = options.registry,
      .settings = settings.data(),
      .setting_count = settings.size(),
  };
  return tutti_comm_create(&id, rank.index, rank.size, &config, handle);
}

std::vector<Comm> Comm::create_all(const World& world, int size) {
  tutti_id_t id;
  expect_ok(tutti_id_create(&id));
  std::vector<Comm> comms;
  for (int index = 0; index < size; ++index) {
    tutti_comm_t* handle = nullptr;
    expect_ok(create(id, {index, size, world}, {.flags = TUTTI_NONBLOCKING}, &handle));
    comms.emplace_back(handle);
  }
  for (const Comm& comm : comms) {
    while (tutti_comm_status(comm, nullptr, 0) == TUTTI_IN_PROGRESS) sleep_ms(1);
    expect_ok(tutti_comm_status(comm, nullptr, 0));
  }
  return comms;
}

void Comm::stop_all_of_this_thread() {
  for (tutti_comm_t* comm : live_comms) tutti_comm_abort(comm);
  for (tutti_comm_t* comm : live_comms) tutti_comm_flush(comm);
}

tutti_comm_info_t Comm::info() const {
  tutti_comm_info_t info{.struct_size = sizeof info};
  expect_ok(tutti_comm_info(handle_, &info));
  return info;
}

tutti_call_info_t Comm::last_call() const {
  tutti_call_info_t info{.struct_size = sizeof info};
  expect_ok(tutti_comm_last_call(handle_, &info));
  return info;
}

std::string Comm::failure_text() const {
  std::array<char, 4096> text{};
  tutti_comm_status(handle_, text.data(), text.size());
  return text.data();
}

tutti_options_t group_options() {
  tutti_options_t options = default_options();
  expect_ok(tutti_group_create(&options.group));
  return options;
}

}  // namespace tutti::test
