#include "bindings/c/handles.hpp"

using tutti::api::guard;
using tutti::api::make_handle;
using tutti::api::Recycled;
using tutti::api::require;

namespace {

tutti::exec::Completion& completion_of(tutti_request_t* request) {
  require(request, "request").origin.require_own("request");
  return request->completion;
}

}  // namespace

tutti_status_t tutti_request_wait(tutti_request_t* request) {
  const Recycled<tutti_request> owned{request};
  return guard(__func__, [&] { completion_of(request).wait(); });
}

tutti_status_t tutti_request_test(tutti_request_t* request) {
  if (request != nullptr && !request->origin.inherited() && !request->completion.ended()) return TUTTI_IN_PROGRESS;
  return guard(__func__, [&] { completion_of(request).wait(); });
}

tutti_status_t tutti_request_notify(tutti_request_t* request, tutti_notify_fn callback, void* user_data) {
  return guard(__func__, [&] { completion_of(request).notify(require(callback, "callback"), user_data); });
}

tutti_status_t tutti_group_create(tutti_group_t** group) {
  return guard(__func__, [&] {
    require(group, "group") = nullptr;
    Recycled<tutti_group> made = make_handle<tutti_group>();
    if (made->request == nullptr) made->request.reset(make_handle<tutti_request>().release());
    *group = made.release();
  });
}

tutti_status_t tutti_group_submit(tutti_group_t* group, tutti_request_t** request) {
  const Recycled<tutti_group> owned{group};
  return guard(__func__, [&] {
    if (request != nullptr) *request = nullptr;
    require(group, "group").origin.require_own("group");
    if (request == nullptr) return group->calls.submit(nullptr);
    Recycled<tutti_request> handle{group->request.release()};
    group->calls.submit(&handle->completion);
    *request = handle.release();
  });
}

tutti_status_t tutti_group_discard(tutti_group_t* group) {
  const Recycled<tutti_group> owned{group};
  return TUTTI_OK;
}
