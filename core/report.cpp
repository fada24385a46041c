// What a rank says about itself, to its caller and to `tutti status`.
#include <nlohmann/json.hpp>

#include "core/communicator.hpp"

namespace tutti::core {

std::string Communicator::report() const {
  using nlohmann::json;
  json document{{"rank", rank_},
                {"size", size_},
                {"failure", nullptr},
                {"doing", nullptr},
                {"collectives", 0},
                {"waiting_for", json::array()},
                {"recent_calls", json::array()},
                {"links", json::array()}};
  if (failure_->raised()) document["failure"] = failure_->error().what();
  for (const exec::CallRecord& record : runner_->log().recent(16))
    document["recent_calls"].push_back(record.describe());
  document["collectives"] = runner_->log().collectives();
  for (const exec::Wait& wait : runner_->watchdog().waits()) {
    document["doing"] = wait.call;
    document["waiting_for"].push_back({{"rank", wait.peer},
                                       {"what", fmt::format("{}{} bytes", wait.sends ? "room for " : "", wait.bytes)},
                                       {"milliseconds", wait.milliseconds}});
  }
  for (const transport::LinkEnd& end : runner_->links().connected()) {
    document["links"].push_back({{"peer", end.peer},
                                 {"writes", end.writes},
                                 {"carrier", kLinkClasses[end.carrier]},
                                 {"bytes", end.shape.bytes()}});
  }
  return document.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace tutti::core
