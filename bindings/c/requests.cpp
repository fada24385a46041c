#include "bindings/c/handles.hpp"

using tutti::api::guard;
using tutti::api::require;

namespace {

tutti::exec::Completion& completion_of(tutti_request_t* request) {
  require(request, "request").origin.require_own("request");
  return *request->completion;
}

}  // namespace

tutti_status_t tutti_request_wait(tutti_request_t* request) {
  const std::unique_ptr<tutti_request> owned{request != nullptr && !request->origin.inherited() ? request : nullptr};
  return guard(__func__, [&] { completion_of(request).wait(); });
}

tutti_status_t tutti_request_test(tutti_request_t* request) {
  if (request != nullptr && !request->origin.inherited() && !request->completion->ended()) return TUTTI_IN_PROGRESS;
  return guard(__func__, [&] { completion_of(request).wait(); });
}

tutti_status_t tutti_request_notify(tutti_request_t* request, tutti_notify_fn callback, void* user_data) {
  return guard(__func__, [&] { completion_of(request).notify(require(callback, "callback"), user_data); });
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
    if (request != nullptr) *request = nullptr;
    require(group, "group").origin.require_own("group");
    if (request == nullptr) return static_cast<void>(group->calls.submit(false));
    // The handle was made with the group, since failing to make it now would drop calls that peers wait for.
    group->request->completion = group->calls.submit(true);
    *request = group->request.release();
  });
}

tutti_status_t tutti_group_discard(tutti_group_t* group) {
  delete group;
  return TUTTI_OK;
}
