#include <algorithm>
#include <cerrno>
#include <set>
#include <unordered_map>

#include "base/text.hpp"
#include "transport/control/connections.hpp"
#include "transport/control/control_plane.hpp"
#include "transport/control/status_server.hpp"

namespace tutti::transport {
namespace {

using Reports = std::vector<std::optional<std::string>>;

constexpr int kQuestionNapMs = 20;

/// How long the rendezvous server has before another answer will do. Only it knows who has yet to join.
constexpr std::int64_t kRootFirstMs = 300;

/// Asks at all of the host's addresses at once, and takes the first answer. That server goes with rank 0, so this
/// also asks the job's status servers on this machine.
Frame ask_server(const HostAndPort& root, const std::string& token, std::int32_t timeout_ms) {
  Connections connections{partition_timeout_ms(-1), kLargestFrame};
  const std::optional<Address> numeric = root.numeric();
  std::vector<Dialled> calls = dial_local_status_servers(numeric ? numeric->text() : root.text());
  std::vector<Address> addresses;
  try {
    addresses = root.resolve_all();
  } catch (const Error&) {
    if (calls.empty()) throw;  // A name may go with its machine.
  }
  // A rendezvous server whose name means loopback listens at 127.0.0.1, whichever such address the name has.
  if (!numeric && !addresses.empty() && addresses.front().is_loopback())
    addresses = {kLoopbackAddress.at_port(root.port)};
  const std::size_t local_calls = calls.size();
  for (const Address& address : addresses) calls.push_back(dial(address));
  std::set<ConnectionId> open;
  std::set<ConnectionId> at_root;
  for (Dialled& call : calls) {
    const ConnectionId connection = connections.open(std::move(call), Secret::from_token(trimmed(token)));
    connections.send(connection, {.kind = FrameKind::kAsk});
    open.insert(connection);
    if (open.size() > local_calls) at_root.insert(connection);
  }
  std::optional<Frame> report;
  bool refused = false;
  int error = ECONNRESET;
  for (const Deadline deadline{timeout_ms}, root_first{kRootFirstMs}; !open.empty() && !deadline.passed();) {
    connections.poll(kQuestionNapMs);
    while (auto event = connections.next_event()) {
      const FrameKind kind = event->frame ? event->frame->kind : FrameKind::kCount;
      if (event->frame && (kind == FrameKind::kPresence || kind == FrameKind::kDirectory)) {
        return std::move(*event->frame);
      }
      if (kind == FrameKind::kReport) report = std::move(event->frame);
      refused = refused || kind == FrameKind::kRefused;
      if (at_root.erase(event->connection) != 0 && event->error != 0) error = event->error;
      open.erase(event->connection);
    }
    if (report && (at_root.empty() || root_first.passed())) break;
  }
  if (report) return std::move(*report);
  if (refused) {
    fail(TUTTI_ERROR_MISMATCH, "the job at {} refused the token; give the TUTTI_TOKEN that its ranks have",
         root.text());
  }
  if (open.empty()) {
    fail(TUTTI_ERROR_SYSTEM,
         "no Tutti job answers at {} ({}); give a running job's TUTTI_ROOT, and if its rank 0 "
         "is gone, ask on one of its machines",
         root.text(), describe_errno(error));
  }
  fail(TUTTI_ERROR_TIMEOUT, "rank 0 did not answer at {} within {} ms; it may be stopped, or the address wrong",
       root.text(), timeout_ms);
}

/// Asks each rank itself, so that one that is stopped hides no other.
Reports ask_ranks(Connections& connections, const Secret& secret, const std::vector<Contact>& contacts,
                  std::int32_t timeout_ms, const std::function<bool(const std::string&)>& is_enough) {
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
        const std::string& report = reports[question.mapped()].emplace(Reader{event->frame->body}.get_text());
        if (is_enough && is_enough(report)) return reports;
      }
      connections.close(event->connection);
    }
  }
  return reports;
}

}  // namespace

Reports ask_job(const std::string& address, const std::string& token, std::int32_t timeout_ms,
                const std::function<bool(const std::string&)>& is_enough) {
  const Frame answer = ask_server(HostAndPort::parse(address), token, timeout_ms);
  if (answer.kind == FrameKind::kReport) {
    const std::string report = Reader{answer.body}.get_text();
    if (is_enough) is_enough(report);
    return {report};
  }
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
  return ask_ranks(connections, secret, decode_contacts(reader.get_bytes()), timeout_ms, is_enough);
}

}  // namespace tutti::transport
