#include <algorithm>
#include <cerrno>
#include <set>
#include <unordered_map>

#include "base/text.hpp"
#include "transport/control/connections.hpp"
#include "transport/control/control_plane.hpp"

namespace tutti::transport {
namespace {

using Reports = std::vector<std::optional<std::string>>;

constexpr int kQuestionNapMs = 20;

/// Asks at all of the host's addresses at once, and takes the first answer.
Frame ask_server(const HostAndPort& root, const std::string& token, std::int32_t timeout_ms) {
  Connections connections{partition_timeout_ms(-1), kLargestFrame};
  std::vector<Address> addresses = root.resolve_all();
  // A rendezvous server whose name means loopback listens at 127.0.0.1, whichever such address the name has.
  if (!root.numeric() && addresses.front().is_loopback()) addresses = {kLoopbackAddress.at_port(root.port)};
  for (const Address& address : addresses) {
    connections.send(connections.open(dial(address), Secret::from_token(trimmed(token))), {.kind = FrameKind::kAsk});
  }
  std::set<ConnectionId> failed;
  bool refused = false;
  int error = ECONNRESET;
  for (const Deadline deadline{timeout_ms}; failed.size() < addresses.size() && !deadline.passed();) {
    connections.poll(kQuestionNapMs);
    while (auto event = connections.next_event()) {
      const FrameKind kind = event->frame ? event->frame->kind : FrameKind::kCount;
      if (event->frame && (kind == FrameKind::kPresence || kind == FrameKind::kDirectory)) {
        return std::move(*event->frame);
      }
      refused = refused || kind == FrameKind::kRefused;
      if (event->error != 0) error = event->error;
      failed.insert(event->connection);
    }
  }
  if (refused) {
    fail(TUTTI_ERROR_MISMATCH, "the job at {} refused the token; give the TUTTI_TOKEN that its ranks have",
         root.text());
  }
  if (failed.size() == addresses.size()) {
    fail(TUTTI_ERROR_SYSTEM, "no Tutti job answers at {} ({}); give the TUTTI_ROOT of a job whose rank 0 still runs",
         root.text(), describe_errno(error));
  }
  fail(TUTTI_ERROR_TIMEOUT, "rank 0 did not answer at {} within {} ms; it may be stopped, or the address wrong",
       root.text(), timeout_ms);
}

/// Asks each rank itself, so that one that is stopped hides no other.
Reports ask_ranks(Connections& connections, const Secret& secret, const std::vector<Contact>& contacts,
                  std::int32_t timeout_ms) {
  Reports reports(contacts.size());
  const std::size_t most_at_once = std::max<std::size_t>(descriptor_limit() / 2, 1);
  std::unordered_map<ConnectionId, std::size_t> asked;
  std::size_t next = 0;
  for (const Deadline deadline{timeout_ms}; (next < contacts.size() || !asked.empty()) && !deadline.passed();) {
    for (; next < contacts.size() && asked.size() < most_at_once; ++next) {
      const ConnectionId connection = connections.open(dial(contacts[next].address), secret);
      connections.send(connection, {.kind = FrameKind::kAsk});
      asked.emplace(connection, next);
    }
    connections.poll(kQuestionNapMs);
    while (const auto event = connections.next_event()) {
      const auto question = asked.extract(event->connection);
      if (question && event->frame && event->frame->kind == FrameKind::kReport) {
        reports[question.mapped()] = Reader{event->frame->body}.get_text();
      }
      connections.close(event->connection);
    }
  }
  return reports;
}

}  // namespace

Reports ask_job(const std::string& address, const std::string& token, std::int32_t timeout_ms) {
  const Frame answer = ask_server(HostAndPort::parse(address), token, timeout_ms);
  if (answer.kind == FrameKind::kPresence) {
    Reports reports(answer.body.size());
    for (std::size_t rank = 0; rank < reports.size(); ++rank) {
      if (answer.body[rank] != std::byte{0}) reports[rank] = "waits at the meeting point for the other ranks";
    }
    return reports;
  }
  Reader reader{answer.body};
  const auto secret = reader.get<Secret>();
  Connections connections{partition_timeout_ms(-1), kLargestFrame};
  return ask_ranks(connections, secret, decode_contacts(reader.get_bytes()), timeout_ms);
}

}  // namespace tutti::transport
