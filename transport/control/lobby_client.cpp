#include "transport/control/lobby_client.hpp"

#include <unistd.h>

#include <array>
#include <list>

#include "base/log.hpp"
#include "base/text.hpp"
#include "base/thread.hpp"
#include "transport/control/dialer.hpp"
#include "transport/control/host_identity.hpp"

namespace tutti::transport {
namespace {

constexpr int kLobbyNapMs = 10;
constexpr int kLobbyHeartbeatMs = 200;

std::string newcomer_name(const Settings& settings) {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  return fmt::format("the newcomer with process id {} on {}", ::getpid(),
                     settings.machine.empty() ? host.data() : settings.machine);
}

/// The calls to one of the lobby's hosts.
struct LobbySearch {
  LobbySearch(const RendezvousInfo& host, int timeout_ms)
      : connections{std::make_unique<Connections>(timeout_ms, kLargestLobbyFrame)},
        dialer{*connections, {host.encode()}} {}

  std::unique_ptr<Connections> connections;
  Dialer dialer;
};

}  // namespace

LobbyClient::LobbyClient(const Settings& settings, Bytes terms, const Failure& failure)
    : settings_{settings}, address_{settings}, terms_{std::move(terms)}, failure_{failure} {}

LobbyClient::~LobbyClient() {
  stopping_ = true;
  if (thread_.joinable()) thread_.join();
}

Ticket LobbyClient::await_ticket() {
  for (const Deadline deadline{settings_.timeout_ms}; !deadline.passed();) {
    if (connections_ == nullptr) find_lobby(deadline);
    failure_.throw_if_raised();
    if (const std::optional<Ticket> ticket = listen()) {
      thread_ = start_thread("tutti-lobby", [this] { keep_in_touch(); });
      return *ticket;
    }
  }
  fail(TUTTI_ERROR_TIMEOUT,
       "the job at {} did not take this newcomer in within {} ms; its ranks must call tutti_comm_grow, or else raise "
       "TUTTI_TIMEOUT_MS",
       settings_.lobby, settings_.timeout_ms);
}

void LobbyClient::find_lobby(const Deadline& deadline) {
  std::list<LobbySearch> searches;
  for (const RendezvousInfo& host : address_.hosts) searches.emplace_back(host, address_.silence_ms);
  while (true) {
    std::string reasons;
    std::optional<Error> refusal;
    bool has_hope = false;
    for (LobbySearch& search : searches) {
      if (const std::optional<Dialer::Found> found = search.dialer.step()) {
        connections_ = std::move(search.connections);
        lobby_ = found->connection;
        log(TUTTI_LOG_INFO, -1, "waiting in the lobby at {}", found->dialled.text());
        return say_hello();
      }
      failure_.throw_if_raised();
      refusal = search.dialer.fatal_error();
      has_hope = has_hope || !refusal;
      append_item(reasons, fmt::format("{}: {}", search.dialer.info().root(), search.dialer.reasons()), "; ");
    }
    if (has_hope && !deadline.passed()) continue;
    fail(refusal && !has_hope ? refusal->status() : TUTTI_ERROR_TIMEOUT,
         "found no lobby of the job ({}); check that it runs, that its ranks call tutti_comm_newcomers, and that they "
         "have this newcomer's TUTTI_LOBBY and TUTTI_TOKEN",
         reasons);
  }
}

void LobbyClient::say_hello() {
  Writer hello;
  hello.put_text(newcomer_name(settings_)).put_bytes(terms_).put(settings_.rank).put(machine_key(settings_));
  connections_->send(lobby_, {.kind = FrameKind::kHello, .body = hello.take()});
  next_heartbeat_ = Deadline{kLobbyHeartbeatMs};
  silence_ = Deadline{address_.silence_ms};
}

std::optional<Ticket> LobbyClient::listen() {
  if (next_heartbeat_.passed()) {
    connections_->send(lobby_, {.kind = FrameKind::kMessage});
    next_heartbeat_ = Deadline{kLobbyHeartbeatMs};
  }
  connections_->poll(kLobbyNapMs);
  while (const auto event = connections_->next_event()) {
    if (event->connection != lobby_) continue;
    silence_ = Deadline{event->frame ? address_.silence_ms : 0};
    if (!event->frame) break;
    if (event->frame->kind == FrameKind::kFailure) throw decode_error(event->frame->body);
    if (event->frame->kind != FrameKind::kAdmitted) continue;
    Reader reader{event->frame->body};
    return Ticket{reader.get<tutti_id_t>(), reader.get<std::int32_t>(), reader.get<std::int32_t>()};
  }
  if (silence_.passed()) connections_.reset();
  return std::nullopt;
}

void LobbyClient::keep_in_touch() noexcept {
  try {
    while (!stopping_) {
      static_cast<void>(listen());
      if (connections_ == nullptr) {
        fail(TUTTI_ERROR_PEER_LOST,
             "the rank that took this newcomer in died or was cut off; create the communicator again");
      }
    }
  } catch (...) {
    obstacle_.raise(current_error());
  }
}

}  // namespace tutti::transport
