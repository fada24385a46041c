#include "bindings/c/handles.hpp"
#include "exec/profiler_range.hpp"

using tutti::api::guard;
using tutti::api::require;

tutti_status_t tutti_request_wait(tutti_request_t* request) {
  const std::unique_ptr<tutti_request> owned{request};
  return guard(__func__, [&] { require(request, "request").completion->wait(); });
}

tutti_status_t tutti_request_test(tutti_request_t* request) {
  if (request != nullptr && !request->completion->ended()) return TUTTI_IN_PROGRESS;
  return guard(__func__, [&] { require(request, "request").completion->wait(); });
}

tutti_status_t tutti_request_notify(tutti_request_t* request, tutti_notify_fn callback, void* user_data) {
  return guard(__func__,
               [&] { require(request, "request").completion->notify(require(callback, "callback"), user_data); });
}

tutti_status_t tutti_group_create(tutti_group_t** group) {
  return guard(__func__, [&] {
    require(group, "group") = nullptr;
    *group = new tutti_group;
  });
}

tutti_status_t tutti_group_submit(tutti_group_t* group, tutti_request_t** request) {
  const std::unique_ptr<tutti_group> owned{group};
  return guard(__func__, [&] {
    const tutti::exec::ProfilerRange range{"group"};
    tutti::api::with_request(request, [&](bool wanted) { return require(group, "group").batch.submit(wanted); });
  });
}

tutti_status_t tutti_group_discard(tutti_group_t* group) {
  delete group;
  return TUTTI_OK;
}
