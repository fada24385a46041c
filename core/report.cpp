// What a rank says about itself, to its caller and to `tutti status`.
#include <nlohmann/json.hpp>

#include "core/communicator.hpp"
#include "exec/gpu/native_memory.hpp"

namespace tutti::core {

tutti_comm_info_t Communicator::info() const {
  const transport::Links::Usage usage = executor_->usage();
  const transport::Topology& topology = *model()->topology();
  const exec::NativeMemory* native = executor_->native_memory();
  return {.rank = rank(),
          .size = size(),
          .home = resources_.gpu != nullptr ? TUTTI_HOME_DEVICE : TUTTI_HOME_HOST,
          .device = resources_.gpu != nullptr ? resources_.gpu->ordinal() : -1,
          .sharing = topology.sharing(rank()),
          .channels = model()->geometry().lanes(),
          .machine_count = topology.view().machine_count,
          .device_bytes = usage.device_bytes,
          .host_bytes = usage.host_bytes,
          .network_bytes_sent = usage.network_bytes_sent,
          .network_bytes_received = usage.network_bytes_received,
          .buffers_in_place = native != nullptr ? native->buffers_in_place : 0,
          .buffers_staged = native != nullptr ? native->buffers_staged : 0,
          .newcomers = agreement_.newcomers};
}

std::string Communicator::report() const {
  using nlohmann::json;
  json document{{"rank", rank()},
                {"size", size()},
                {"failure", nullptr},
                {"doing", nullptr},
                {"collectives", 0},
                {"waiting_for", json::array()},
                {"recent_calls", json::array()},
                {"links", json::array()}};
  if (failure_->raised()) document["failure"] = failure_->error().what();
  for (const exec::CallRecord& record : executor_->monitor().log().recent(16))
    document["recent_calls"].push_back(record.describe());
  document["collectives"] = executor_->monitor().log().collectives();
  const exec::Watchdog& watchdog = executor_->monitor().watchdog();
  const exec::RankName& name = watchdog.name_of(rank());
  document["communicator"] = exec::communicator_name(executor_->context().control->identity());
  document["job_rank"] = name.job_rank;
  document["status_address"] = name.status.port != 0 ? json(name.status.text()) : json{};
  document["waited_for"] = json::array();
  for (const exec::PeerWaits& total : executor_->monitor().wait_times().totals()) {
    document["waited_for"].push_back(
        {{"rank", total.peer}, {"waits", total.waits}, {"milliseconds", static_cast<double>(total.nanoseconds) / 1e6}});
  }
  for (const exec::Wait& wait : watchdog.waits()) {
    document["doing"] = wait.call;
    document["waiting_for"].push_back({{"rank", wait.peer},
                                       {"what", fmt::format("{}{} bytes", wait.sends ? "room for " : "", wait.bytes)},
                                       {"milliseconds", wait.milliseconds}});
  }
  for (const transport::LinkEnd& end : executor_->loader().links().connected()) {
    document["links"].push_back({{"peer", end.peer},
                                 {"writes", end.writes},
                                 {"carrier", kLinkClasses[end.carrier]},
                                 {"bytes", end.shape.bytes()}});
  }
  const transport::Topology& topology = *model()->topology();
  const transport::Place& place = topology.place(rank());
  const transport::LinkSpeeds& speeds = topology.speeds();
  document["nic"] = place.nic;
  document["gpu_direct"] = place.gpu_direct;
  document["nvswitch"] = place.nvswitch;
  document["speeds"] = {{"nvlink", speeds.nvlink}, {"pcie", speeds.pcie}, {"network", speeds.network}};
  document["fallbacks"] = json::array();
  for (const transport::FallbackText& fallback : topology.fallbacks(rank()))
    document["fallbacks"].push_back({{"name", fallback.name}, {"text", fallback.text}});
  return document.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace tutti::core
