#include "transport/control/status_server.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/text.hpp"
#include "base/thread.hpp"
#include "transport/control/rendezvous_host.hpp"

namespace tutti::transport {
namespace {

constexpr std::size_t kLargestStatusQuestion = 64;
constexpr std::int32_t kLocalStatusSockets = 32;
constexpr int kStatusNapMs = 20;

/// Anybody can list these names, so they do not depend on the token.
std::uint64_t local_status_name(const std::string& root, std::int32_t place) {
  return mix_hash(mix_hash(mix_hash(0, root), ::geteuid()), static_cast<std::uint64_t>(place % kLocalStatusSockets));
}

/// One rank for each machine would do, as long as that one lives.
FileDescriptor take_local_status_socket(const std::string& root, std::int32_t rank) {
  constexpr std::int32_t kTries = 4;
  for (std::int32_t tried = 0; tried < kTries; ++tried) {
    try {
      return listen_locally(local_status_name(root, rank + (tried * kLocalStatusSockets / kTries)));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): another rank has it.
    }
  }
  return {};
}

bool is_own_user(const FileDescriptor& socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  return ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == ::geteuid();
}

}  // namespace

StatusServer::StatusServer(const Address& address, const std::string& token, const std::string& root, std::int32_t rank,
                           Answer answer)
    : connections_{partition_timeout_ms(-1), kLargestStatusQuestion}, answer_{std::move(answer)} {
  const Secret secret = Secret::from_token(token);
  // Without a token anybody could ask, so such a job shows itself to its own machine alone.
  const bool stays_here = token.empty() || address.family == AF_UNSPEC;
  FileDescriptor listener = listen_at(stays_here ? kLoopbackAddress : address.at_port(0));
  address_ = local_address(listener);
  connections_.listen(std::move(listener), secret);
  if (FileDescriptor local = root.empty() ? FileDescriptor{} : take_local_status_socket(root, rank))
    connections_.listen(std::move(local), secret);
  thread_ = start_thread("tutti-status", [this] { serve(); });
}

StatusServer::~StatusServer() {
  stopping_ = true;
  connections_.wake();
  thread_.join();
}

void StatusServer::stay_at(const RendezvousInfo& launcher) {
  if (root_ != nullptr) return;
  root_ = std::make_unique<RendezvousHost>(launcher);
  const Contact own{.address = address_};
  root_->publish(Writer{}.put(launcher.secret).put_bytes(std::as_bytes(std::span{&own, 1})).take());
}

void StatusServer::serve() {
  constexpr int kIdleMs = 5000;
  while (!stopping_) {
    ConnectionId caller = 0;
    try {
      connections_.poll(kIdleMs);
      while (const auto event = connections_.next_event()) {
        caller = event->connection;
        if (event->frame && event->frame->kind == FrameKind::kAsk) {
          connections_.send(caller, {.kind = FrameKind::kReport, .body = answer_(event->frame->body)});
        } else {
          connections_.close(caller);
        }
      }
    } catch (...) {
      connections_.close(caller);
      std::this_thread::sleep_for(
          std::chrono::milliseconds{kStatusNapMs});  // A listener that cannot accept stays ready.
    }
  }
}

std::vector<Dialled> dial_local_status_servers(const std::string& root) {
  std::vector<Dialled> found;
  for (std::int32_t place = 0; place < kLocalStatusSockets; ++place) {
    // The caller shows its secret next, and any user can listen at such a name.
    if (Dialled dialled = dial_locally(local_status_name(root, place)); dialled.socket && is_own_user(dialled.socket))
      found.push_back(std::move(dialled));
  }
  return found;
}

StatusClient::StatusClient(const std::string& token)
    : connections_{partition_timeout_ms(-1), kLargestFrame}, secret_{Secret::from_token(trimmed(token))} {}

void StatusClient::ask(std::size_t tag, const Address& address, Bytes question) {
  unsent_.push_back({tag, address, std::move(question)});
}

std::optional<StatusClient::Reply> StatusClient::next(const Deadline& deadline) {
  const std::size_t most_at_once = std::max<std::size_t>(descriptor_limit() / 2, 1);
  while (!unsent_.empty() || !tags_.empty()) {
    for (; !unsent_.empty() && tags_.size() < most_at_once; unsent_.pop_front()) {
      Question& question = unsent_.front();
      const ConnectionId connection = connections_.open(dial(question.address), secret_);
      connections_.send(connection, {.kind = FrameKind::kAsk, .body = std::move(question.body)});
      tags_.emplace(connection, question.tag);
    }
    while (auto event = connections_.next_event()) {
      connections_.close(event->connection);
      const auto asked = tags_.extract(event->connection);
      if (!asked) continue;
      if (!event->frame || event->frame->kind != FrameKind::kReport) return Reply{asked.mapped()};
      return Reply{asked.mapped(), std::move(event->frame->body)};
    }
    if (deadline.passed()) break;
    connections_.poll(kStatusNapMs);
  }
  return std::nullopt;
}

}  // namespace tutti::transport
