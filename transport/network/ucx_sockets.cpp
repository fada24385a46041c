#include "transport/network/ucx_sockets.hpp"

#include <dlfcn.h>
#include <ucs/sys/event_set.h>
#include <ucs/sys/sock.h>

#include <atomic>
#include <cstring>
#include <utility>

#include "base/log.hpp"

namespace tutti::transport {
namespace {

thread_local const UcxCaller* ucx_caller = nullptr;

std::atomic<decltype(&::ucs_netif_get_addr)> real_get_address;
std::atomic<decltype(&::ucs_netif_is_active)> real_is_active;
std::atomic<decltype(&::ucs_socket_send)> real_send;
std::atomic<decltype(&::ucs_event_set_wait)> real_poll;
std::atomic<int (*)(int, const sockaddr*)> real_is_best_route;

const Address* only_address_of(const char* interface) {
  const bool ruled =
      ucx_caller != nullptr && ucx_caller->only && interface != nullptr && ucx_caller->only->name == interface;
  return ruled ? &ucx_caller->only->address : nullptr;
}

bool has_family(const Address& address, sa_family_t family) { return family == AF_UNSPEC || family == address.family; }

ucs_status_t get_ruled_address(const char* interface, sa_family_t family, sockaddr* address, sockaddr* netmask) {
  const Address* only = only_address_of(interface);
  if (only == nullptr) return real_get_address.load()(interface, family, address, netmask);
  if (!has_family(*only, family)) return UCS_ERR_NO_DEVICE;
  Address whole{.family = only->family};
  whole.host.fill(0xFF);
  for (const auto& [value, place] : {std::pair{*only, address}, std::pair{whole, netmask}}) {
    sockaddr_storage storage{};
    const socklen_t length = value.fill(storage);
    if (place != nullptr) std::memcpy(place, &storage, length);
  }
  return UCS_OK;
}

int has_ruled_address(const char* interface, sa_family_t family) {
  const Address* only = only_address_of(interface);
  return only == nullptr ? real_is_active.load()(interface, family) : static_cast<int>(has_family(*only, family));
}

int is_trusted_route(int interface, const sockaddr* peer) {
  return ucx_caller != nullptr && ucx_caller->trusts_routes ? 1 : real_is_best_route.load()(interface, peer);
}

/// It carries only UCX's few bytes of greeting and goodbye. A greeting always finds room, in its new socket. A goodbye
/// could land in the middle of a message that was cut short, and pass for the end of its payload.
ucs_status_t send_without_waiting(int socket, const void* data, std::size_t bytes) {
  if (ucx_caller == nullptr) return real_send.load()(socket, data, bytes);
  const bool sent =
      !ucx_caller->closing && std::cmp_equal(::send(socket, data, bytes, MSG_DONTWAIT | MSG_NOSIGNAL), bytes);
  return sent ? UCS_OK : UCS_ERR_CONNECTION_RESET;
}

ucs_status_t poll_unless_closing(ucs_sys_event_set_t* sockets, unsigned* events, int timeout_ms,
                                 ucs_event_set_handler_t handler, void* argument) {
  if (ucx_caller == nullptr || !ucx_caller->closing)
    return real_poll.load()(sockets, events, timeout_ms, handler, argument);
  *events = 0;
  return UCS_OK;
}

template <typename Function>
void redirect_in_libuct(void* libucp, const char* name, std::atomic<Function*>& real, Function* replacement) {
  if (void* found = ::dlsym(libucp, name)) {
    real = reinterpret_cast<Function*>(found);
    if (redirect_import(::dlsym(libucp, "uct_query_components"), name, reinterpret_cast<void*>(replacement))) return;
  }
  log(TUTTI_LOG_WARN, -1,
      "this UCX does not import {}, so over TCP it may take an interface's first address, or wait for a lost rank as "
      "it closes; use a release from 1.13 to 1.22",
      name);
}

}  // namespace

void redirect_ucx_sockets(void* libucp) {
  redirect_in_libuct(libucp, "ucs_netif_get_addr", real_get_address, get_ruled_address);
  redirect_in_libuct(libucp, "ucs_netif_is_active", real_is_active, has_ruled_address);
  redirect_in_libuct(libucp, "ucs_socket_send", real_send, send_without_waiting);
  redirect_in_libuct(libucp, "ucs_event_set_wait", real_poll, poll_unless_closing);
  constexpr const char* kRouteCheck = "ucs_netlink_is_best_route";
  if (::dlsym(libucp, kRouteCheck) != nullptr)
    redirect_in_libuct(libucp, kRouteCheck, real_is_best_route, is_trusted_route);
}

const UcxCaller* UcxCaller::current() { return ucx_caller; }
UcxCaller::Scope::Scope(const UcxCaller& caller) : previous_{std::exchange(ucx_caller, &caller)} {}
UcxCaller::Scope::~Scope() { ucx_caller = previous_; }

}  // namespace tutti::transport
