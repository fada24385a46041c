// Opens rendezvous servers and starts their threads: for a launcher's job, and for an id.
#include "transport/control/rendezvous_host.hpp"

#include <memory>

#include "base/log.hpp"
#include "base/thread.hpp"
#include "transport/control/control_plane.hpp"

namespace tutti::transport {
namespace {

struct SharedServer {
  std::unique_ptr<RendezvousServer> server;
  std::thread thread;
  int holders = 0;
};

struct ServerTable {
  std::mutex mutex;
  std::map<std::string, SharedServer> by_key;
};

std::string server_key(const RendezvousInfo& info) {
  return fmt::format("{} {} {}", info.root(), info.secret.words[0], info.job);
}

/// A name may lead other machines to any address of this one, and so may an address that is not its own, such as a
/// Kubernetes Service's.
std::unique_ptr<RendezvousServer> open_launcher_server(const RendezvousInfo& info, const Settings& settings) {
  Address address = info.address;
  std::string advice;
  if (!info.host_name.empty()) {
    address = info.is_public ? Address{} : kLoopbackAddress;
    advice = fmt::format("; {} must lead every rank to the machine of rank 0", info.root());
  } else if (!is_own_address(address)) {
    address = {};
    advice = fmt::format("; {} is not an address of rank 0's machine, so it must be forwarded there", info.root());
    log(TUTTI_LOG_WARN, 0, "listening at all addresses{}", advice);
  }
  std::vector<FileDescriptor> listeners(1);
  for (int tried = 0; !listeners[0]; ++tried) {
    address.port = static_cast<std::uint16_t>(info.address.port + tried);
    listeners[0] = listen_at(address, tried + 1 < info.ports);
  }
  if (address.port != info.address.port) {
    log(TUTTI_LOG_INFO, 0, "port {} is taken, so the meeting point has port {}", info.address.port, address.port);
  }
  return std::make_unique<RendezvousServer>(std::move(listeners), info, settings, std::move(advice));
}

/// Any interface may lead nowhere, so an id names as many as it can hold, and each rank finds out for itself.
std::vector<Address> addresses_for_id(const Settings& settings) {
  RendezvousInfo all;
  for (const Interface& interface : sort_interfaces(list_interfaces(), settings.interface)) {
    if (all.address.family == AF_UNSPEC) {
      all.address = interface.address;
    } else if (!all.address.is_loopback() && !interface.address.is_loopback()) {
      all.alternatives.push_back(interface.address);
    }
  }
  std::vector<Address> addresses = RendezvousInfo::decode(all.encode()).alternatives;
  addresses.insert(addresses.begin(), all.address);
  return addresses;
}

}  // namespace

RendezvousHost::RendezvousHost(const RendezvousInfo& info, const Settings& settings) {
  try {
    hold(info, settings);
  } catch (...) {
    announce_failure(info, settings, 0, current_error());
    throw;
  }
}

RendezvousHost::RendezvousHost(const RendezvousInfo& info) : key_{server_key(info)} {
  auto& table = process_wide<ServerTable>();
  const std::lock_guard lock{table.mutex};
  SharedServer& shared = table.by_key.at(key_);
  server_ = shared.server.get();
  ++shared.holders;
}

void RendezvousHost::announce_failure(const RendezvousInfo& info, const Settings& settings, std::int32_t size,
                                      const Error& error) noexcept {
  try {
    RendezvousHost host;
    host.hold(info, settings);
    host.server_->give_up(size, error);
  } catch (...) {
    log(TUTTI_LOG_WARN, 0, "cannot tell the other ranks of the failure");
  }
}

void RendezvousHost::hold(const RendezvousInfo& info, const Settings& settings) {
  key_ = server_key(info);
  auto& table = process_wide<ServerTable>();
  const std::lock_guard lock{table.mutex};
  // The entry comes first, since nothing may fail once the thread runs.
  SharedServer& shared = table.by_key[key_];
  try {
    if (shared.holders == 0) shared.server = open_launcher_server(info, settings);
    shared.server->begin_round();
    if (shared.holders == 0) {
      shared.thread = start_thread("tutti-meeting", [serving = shared.server.get()] { serving->serve(); });
    }
  } catch (...) {
    if (shared.holders == 0) table.by_key.erase(key_);
    throw;
  }
  server_ = shared.server.get();
  ++shared.holders;
}

RendezvousHost::~RendezvousHost() {
  if (server_ == nullptr) return;
  server_->withdraw(this);
  auto& table = process_wide<ServerTable>();
  const std::lock_guard lock{table.mutex};
  const auto found = table.by_key.find(key_);
  if (--found->second.holders > 0) return;
  server_->stop();
  found->second.thread.join();
  table.by_key.erase(found);
}

tutti_id_t open_rendezvous(const Settings& settings, const std::optional<Address>& proven,
                           std::optional<std::weak_ptr<const void>> attempt) {
  const std::vector<Address> addresses = proven ? std::vector{*proven} : addresses_for_id(settings);
  RendezvousInfo info{.secret = Secret::random()};
  std::vector<FileDescriptor> listeners;
  for (const Address& address : addresses) {
    const bool is_last_choice = listeners.empty() && &address == &addresses.back();
    FileDescriptor listener = listen_at(address.at_port(info.address.port), !is_last_choice);
    if (!listener) continue;
    (listeners.empty() ? info.address : info.alternatives.emplace_back()) = local_address(listener);
    listeners.push_back(std::move(listener));
  }
  const tutti_id_t id = info.encode();
  auto server = std::make_shared<RendezvousServer>(std::move(listeners), info, settings);
  if (attempt) server->tie_to(std::move(*attempt));
  server->begin_round();
  log(TUTTI_LOG_INFO, -1, "meeting point at {} and {} other addresses", info.root(), info.alternatives.size());
  // An id has no destroy function, so the thread owns the rendezvous server.
  start_thread("tutti-meeting", [server = std::move(server)] { server->serve(); }).detach();
  return id;
}

}  // namespace tutti::transport
