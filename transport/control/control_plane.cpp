#include "transport/control/control_plane.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/log.hpp"
#include "transport/control/control_thread.hpp"
#include "transport/control/tree.hpp"

namespace tutti::transport {
namespace {

// Added to the timeout, so that whoever knows which rank is missing times out first and names it.
constexpr std::int64_t kRendezvousSlackMs = 2000;  // That is the rendezvous server,
constexpr std::int64_t kLevelSlackMs = 250;        // or the late rank's parent in the tree.

constexpr std::int64_t kResultGraceMs = 300;

/// Numbers keys from 0, in order of first appearance.
template <typename KeyOf>
std::vector<std::int32_t> number_contacts(const std::vector<Contact>& contacts, KeyOf key_of) {
  std::unordered_map<std::uint64_t, std::int32_t> numbers;
  std::vector<std::int32_t> result;
  result.reserve(contacts.size());
  for (const Contact& contact : contacts) {
    result.push_back(numbers.try_emplace(key_of(contact), static_cast<std::int32_t>(numbers.size())).first->second);
  }
  return result;
}

void check_ticket(const Ticket& ticket) {
  if (ticket.size < 1 || ticket.size > TUTTI_MAX_RANKS) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "size is {}; give 1 to {} ranks", ticket.size, int{TUTTI_MAX_RANKS});
  }
  if (ticket.rank < 0 || ticket.rank >= ticket.size) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "rank is {}; give 0 to {}", ticket.rank, ticket.size - 1);
  }
}

std::string describe_label(const GatherLabel& label) {
  return label.number == 0 ? label.name : fmt::format("{} #{}", label.name, label.number);
}

}  // namespace

Error different_calls(std::int32_t rank, const std::string& call, std::int32_t peer, const std::string& peer_call) {
  return {TUTTI_ERROR_MISMATCH,
          fmt::format("rank {} called {}, but rank {} called {}; all ranks must make the same calls in the same order",
                      rank, call, peer, peer_call)};
}

ControlPlane::ControlPlane(const Ticket& ticket, const Settings& settings, Failure& failure)
    : rank_{ticket.rank}, size_{ticket.size}, failure_{failure}, timeout_ms_{settings.timeout_ms} {
  check_ticket(ticket);
  try {
    children_ = tree_children(rank_, size_);
    thread_ = std::make_unique<ControlThread>(ticket, settings, failure);
  } catch (...) {
    report_failed_join(ticket, settings, current_error());
    throw;
  }
  try {
    join(ticket, settings);
  } catch (...) {
    failure_.raise(current_error());
    throw failure_.error();
  }
}

ControlPlane::~ControlPlane() = default;

Deadline ControlPlane::deadline_with(std::int64_t slack_ms) const {
  return Deadline{timeout_ms_ < 0 ? -1 : timeout_ms_ + slack_ms};
}

void ControlPlane::send_down(Topic topic, const Bytes& body) {
  for (const std::int32_t child : children_) thread_->send(child, topic, body);
}

void ControlPlane::join(const Ticket& ticket, const Settings& settings) {
  const Deadline limit = deadline_with(kRendezvousSlackMs);
  thread_->start(ticket, settings, deadline_with(0));
  const auto table = thread_->receive(tree_parent(rank_), kContactsTopic, limit, false);
  if (!table) {
    fail(TUTTI_ERROR_TIMEOUT,
         "rank {} did not learn of the others within {} ms; check that all {} ranks run, and that TUTTI_INTERFACE "
         "lets them reach this one at {}",
         rank_, timeout_ms_, size_, thread_->address().text());
  }
  std::vector<Contact> contacts = decode_contacts(table->body);
  if (std::cmp_not_equal(contacts.size(), size_)) fail(TUTTI_ERROR_INTERNAL, "the table of ranks is cut; report this");
  thread_->set_contacts(contacts);
  send_down(kContactsTopic, table->body);
  while (!confirm_machines(contacts)) {
  }
  machines_ = number_contacts(contacts, [](const Contact& one) { return one.machine; });
  processes_ = number_contacts(contacts, [](const Contact& one) { return mix_hash(one.machine, one.process); });
  thread_->end_creation(std::move(contacts));
  log(TUTTI_LOG_INFO, rank_, "joined {} ranks from machine {} at {}", size_, machine_of(rank_),
      thread_->address().text());
}

/// Each rank dials the Unix socket of the lowest rank with its machine key. Those that cannot reach it get a new key.
bool ControlPlane::confirm_machines(std::vector<Contact>& contacts) {
  const Contact* own = &contacts[static_cast<std::size_t>(rank_)];
  const Contact* lowest = &*std::ranges::find(contacts, own->machine, &Contact::machine);
  const bool reached = lowest == own || dial_locally(lowest->local_name).socket;
  const std::vector<Bytes> unreachable = all_gather(Bytes(reached ? 0 : 1));
  bool confirmed = true;
  for (std::size_t i = 0; i < contacts.size(); ++i) {
    if (unreachable[i].empty()) continue;
    contacts[i].machine = mix_hash(contacts[i].machine, "elsewhere");
    confirmed = false;
  }
  return confirmed;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): callers hand over what a Writer built.
std::vector<Bytes> ControlPlane::all_gather(Bytes mine, const GatherLabel& label) {
  Bytes table;
  try {
    table = gather_and_fetch(mine, label);
  } catch (...) {
    failure_.raise(current_error());
    send_down(kGatherTopic, {});  // An empty table tells the children that none will come.
    throw failure_.error();
  }
  send_down(kGatherTopic, table);
  std::vector<Bytes> all(static_cast<std::size_t>(size_));
  for (Reader reader{table}; !reader.empty();) {
    Bytes& entry = all.at(reader.get<std::uint32_t>());
    const auto bytes = reader.get_bytes();
    entry.assign(bytes.begin(), bytes.end());
  }
  return all;
}

/// Sends this subtree's entries up the tree, and returns the whole table as it comes back down.
Bytes ControlPlane::gather_and_fetch(const Bytes& mine, const GatherLabel& label) {
  failure_.throw_if_raised();
  const Deadline gathered = deadline_with(kLevelSlackMs * std::max(tree_height(rank_, size_) - 1, 0));
  const Deadline fetched = deadline_with(kLevelSlackMs * (tree_height(0, size_) + tree_depth(rank_)));
  const auto await = [&](std::int32_t peer, Deadline limit) {
    if (auto message = thread_->receive(peer, kGatherTopic, limit, false)) return std::move(message->body);
    fail(TUTTI_ERROR_TIMEOUT,
         "rank {} did not take part in {} within {} ms; every rank must make the same calls, or raise TUTTI_TIMEOUT_MS",
         peer, describe_label(label), timeout_ms_);
  };
  Bytes table = Writer{}.put(rank_).put_bytes(mine).take();
  for (const std::int32_t child : children_) {
    const Bytes body = await(child, gathered);
    Reader reader{body};
    const GatherLabel theirs{reader.get_text(), reader.get<std::uint64_t>()};
    if (theirs.name != label.name || (theirs.number != label.number && theirs.number != 0 && label.number != 0))
      throw different_calls(rank_, describe_label(label), child, describe_label(theirs));
    const auto part = reader.get_bytes();
    table.insert(table.end(), part.begin(), part.end());
  }
  if (rank_ == 0) return table;
  const std::int32_t parent = tree_parent(rank_);
  thread_->send(parent, kGatherTopic, Writer{}.put_text(label.name).put(label.number).put_bytes(table).take());
  try {
    table = await(parent, fetched);
  } catch (const Error& error) {
    // A rank that got the result early may fail at once, and that news can overtake the result.
    failure_.raise(error);
    auto late = thread_->receive(parent, kGatherTopic, Deadline{kResultGraceMs}, true);
    table = late ? std::move(late->body) : Bytes{};
  }
  if (table.empty()) fail(TUTTI_ERROR_PEER_LOST, "rank {} gave up a collective step; see its error", parent);
  return table;
}

void ControlPlane::send(std::int32_t peer, Topic topic, Bytes body, FileDescriptor file) {
  if (file && machine_of(peer) != machine_of(rank_)) {
    fail(TUTTI_ERROR_INTERNAL, "a descriptor cannot go to rank {} on another machine; please report this", peer);
  }
  thread_->send(peer, topic, std::move(body), std::move(file));
}

Message ControlPlane::receive(std::int32_t peer, Topic topic, Deadline deadline, bool despite_failure) {
  if (auto message = thread_->receive(peer, topic, deadline, despite_failure)) return std::move(*message);
  fail(TUTTI_ERROR_TIMEOUT,
       "rank {} did not answer rank {} in time; every rank must make the same calls, or raise TUTTI_TIMEOUT_MS", peer,
       rank_);
}

std::uint64_t ControlPlane::identity() const { return thread_->identity(); }
Address ControlPlane::address() const { return thread_->address().at_port(0); }
PeerState ControlPlane::state_of(std::int32_t rank) const { return thread_->state_of(rank); }
bool ControlPlane::is_silent(std::int32_t rank) const { return thread_->is_silent(rank); }
std::vector<std::int32_t> ControlPlane::missing_ranks() const { return thread_->missing_ranks(); }
bool ControlPlane::may_miss_more() const { return thread_->may_miss_more(); }
void ControlPlane::start_recovery() { thread_->start_recovery(); }
void ControlPlane::probe(std::int32_t peer) { thread_->probe(peer); }
bool ControlPlane::renounce(const std::vector<std::int32_t>& peers) { return thread_->renounce(peers); }
void ControlPlane::stop_awaiting(const std::vector<std::int32_t>& peers) { thread_->stop_awaiting(peers); }
void ControlPlane::handle(Topic topic, MessageHandler handler) { thread_->handle(topic, std::move(handler)); }
void ControlPlane::post(std::function<void()> task) { thread_->post(std::move(task)); }
void ControlPlane::on_tick(std::function<void()> task) { thread_->on_tick(std::move(task)); }
void ControlPlane::on_report(std::function<std::string()> report) { thread_->on_report(std::move(report)); }
void ControlPlane::stop_handlers() { thread_->stop_handlers(); }

}  // namespace tutti::transport
