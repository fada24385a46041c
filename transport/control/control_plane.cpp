#include "transport/control/control_plane.hpp"

#include <unordered_map>

#include "base/log.hpp"
#include "transport/control/control_thread.hpp"
#include "transport/control/tree.hpp"

namespace tutti::transport {
namespace {

constexpr std::int64_t kRendezvousSlackMs =
    2000;                                    // The rendezvous server's timeout comes first, and names who is missing.
constexpr std::int64_t kLevelSlackMs = 250;  // So does that of the rank next to a late one.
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

/// The steps that all ranks take together, on their callers' threads.
class ControlPlane::Service {
 public:
  Service(const Ticket& ticket, const Settings& settings, Failure& failure)
      : rank{ticket.rank},
        size{ticket.size},
        board{ticket, settings, failure},
        failure_{failure},
        timeout_ms_{settings.timeout_ms},
        children_{tree_children(rank, size)} {}

  void start(const Ticket& ticket, const Settings& settings) {
    try {
      join(ticket, settings);
    } catch (...) {
      throw raised(current_error());
    }
  }

  std::vector<Bytes> all_gather(const Bytes& mine, const GatherLabel& label = {}) {
    Bytes table;
    try {
      table = gather_and_fetch(mine, label);
    } catch (...) {
      const Error error = raised(current_error());
      send_down(kGatherTopic, {});
      throw Error{error};
    }
    send_down(kGatherTopic, table);
    std::vector<Bytes> all(static_cast<std::size_t>(size));
    for (Reader reader{table}; !reader.empty();) {
      Bytes& entry = all.at(reader.get<std::uint32_t>());
      const auto bytes = reader.get_bytes();
      entry.assign(bytes.begin(), bytes.end());
    }
    return all;
  }

  const std::int32_t rank;
  const std::int32_t size;
  ControlThread board;
  std::vector<std::int32_t> machines;
  std::vector<std::int32_t> processes;

 private:
  Error raised(const Error& error) {
    failure_.raise(error);
    return failure_.error();
  }

  [[nodiscard]] Deadline deadline(std::int64_t slack_ms) const {
    return Deadline{timeout_ms_ < 0 ? -1 : timeout_ms_ + slack_ms};
  }

  void send_down(Topic topic, const Bytes& body) {
    for (const std::int32_t child : children_) board.send(child, topic, body);
  }

  void join(const Ticket& ticket, const Settings& settings) {
    const Deadline limit = deadline(kRendezvousSlackMs);
    board.start(ticket, settings, deadline(0));
    const auto table = board.receive(tree_parent(rank), kContactsTopic, limit, false);
    if (!table) {
      fail(TUTTI_ERROR_TIMEOUT,
           "rank {} did not learn of the others within {} ms; check that all {} ranks run, and that TUTTI_INTERFACE "
           "lets them reach this one at {}",
           rank, timeout_ms_, size, board.address().text());
    }
    std::vector<Contact> contacts = decode_contacts(table->body);
    if (std::cmp_not_equal(contacts.size(), size)) fail(TUTTI_ERROR_INTERNAL, "the table of ranks is cut; report this");
    board.set_contacts(contacts);
    send_down(kContactsTopic, table->body);
    while (!confirm_machines(contacts)) {
    }
    machines = number_contacts(contacts, [](const Contact& contact) { return contact.machine; });
    processes =
        number_contacts(contacts, [](const Contact& contact) { return mix_hash(contact.machine, contact.process); });
    board.end_creation(std::move(contacts));
    log(TUTTI_LOG_INFO, rank, "joined {} ranks from machine {} at {}", size, machines[static_cast<std::size_t>(rank)],
        board.address().text());
  }

  /// Each rank calls the lowest one that claims its machine. Those that cannot reach it form a new claim.
  bool confirm_machines(std::vector<Contact>& contacts) {
    const Contact* own = &contacts[static_cast<std::size_t>(rank)];
    const Contact* lowest = contacts.data();
    while (lowest->machine != own->machine) ++lowest;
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

  Bytes gather_and_fetch(const Bytes& mine, const GatherLabel& label) {
    failure_.throw_if_raised();
    const Deadline gathered = deadline(kLevelSlackMs * std::max(tree_height(rank, size) - 1, 0));
    const Deadline fetched = deadline(kLevelSlackMs * (tree_height(0, size) + depth()));
    Bytes table = Writer{}.put(rank).put_bytes(mine).take();
    for (const std::int32_t child : children_) {
      const Bytes body = await(child, gathered, label);
      Reader reader{body};
      const GatherLabel theirs{reader.get_text(), reader.get<std::uint64_t>()};
      if (theirs.name != label.name || (theirs.number != label.number && theirs.number != 0 && label.number != 0))
        throw different_calls(rank, describe_label(label), child, describe_label(theirs));
      const auto part = reader.get_bytes();
      table.insert(table.end(), part.begin(), part.end());
    }
    if (rank == 0) return table;
    board.send(tree_parent(rank), kGatherTopic,
               Writer{}.put_text(label.name).put(label.number).put_bytes(table).take());
    try {
      table = await(tree_parent(rank), fetched, label);
    } catch (const Error& error) {
      // A rank that got the result early may fail at once, and that news can overtake the result.
      failure_.raise(error);
      auto late = board.receive(tree_parent(rank), kGatherTopic, Deadline{kResultGraceMs}, true);
      table = late ? std::move(late->body) : Bytes{};
    }
    if (table.empty())
      fail(TUTTI_ERROR_PEER_LOST, "rank {} gave up a collective step; see its error", tree_parent(rank));
    return table;
  }

  [[nodiscard]] std::int32_t depth() const {
    std::int32_t levels = 0;
    for (std::int32_t above = rank; above != 0; above = tree_parent(above)) ++levels;
    return levels;
  }

  Bytes await(std::int32_t peer, Deadline limit, const GatherLabel& label) {
    auto message = board.receive(peer, kGatherTopic, limit, false);
    if (!message) {
      fail(TUTTI_ERROR_TIMEOUT,
           "rank {} did not take part in {} within {} ms; every rank must make the same calls, or raise "
           "TUTTI_TIMEOUT_MS",
           peer, describe_label(label), timeout_ms_);
    }
    return std::move(message->body);
  }

  Failure& failure_;
  std::int64_t timeout_ms_;
  std::vector<std::int32_t> children_;
};

ControlPlane::ControlPlane(const Ticket& ticket, const Settings& settings, Failure& failure) {
  check_ticket(ticket);
  try {
    service_ = std::make_unique<Service>(ticket, settings, failure);
  } catch (...) {
    report_failed_join(ticket, settings, current_error());
    throw;
  }
  service_->start(ticket, settings);
}

ControlPlane::~ControlPlane() = default;

std::int32_t ControlPlane::rank() const { return service_->rank; }
std::int32_t ControlPlane::size() const { return service_->size; }
std::uint64_t ControlPlane::identity() const { return service_->board.identity(); }
std::int32_t ControlPlane::machine_of(std::int32_t rank) const {
  return service_->machines.at(static_cast<std::size_t>(rank));
}
std::int32_t ControlPlane::process_of(std::int32_t rank) const {
  return service_->processes.at(static_cast<std::size_t>(rank));
}
PeerState ControlPlane::state_of(std::int32_t rank) const { return service_->board.state_of(rank); }

Address ControlPlane::address() const {
  Address address = service_->board.address();
  address.port = 0;
  return address;
}

void ControlPlane::send(std::int32_t peer, Topic topic, Bytes body, FileDescriptor file) {
  if (file && machine_of(peer) != machine_of(rank())) {
    fail(TUTTI_ERROR_INTERNAL, "a descriptor cannot go to rank {} on another machine; please report this", peer);
  }
  service_->board.send(peer, topic, std::move(body), std::move(file));
}

Message ControlPlane::receive(std::int32_t peer, Topic topic, Deadline deadline, bool despite_failure) {
  auto message = service_->board.receive(peer, topic, deadline, despite_failure);
  if (!message) {
    fail(TUTTI_ERROR_TIMEOUT,
         "rank {} did not answer rank {} in time; every rank must make the same calls, or raise TUTTI_TIMEOUT_MS", peer,
         rank());
  }
  return std::move(*message);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): callers hand over what a Writer built.
std::vector<Bytes> ControlPlane::all_gather(Bytes mine, const GatherLabel& label) {
  return service_->all_gather(mine, label);
}

void ControlPlane::handle(Topic topic, std::function<void(Message)> handler) {
  service_->board.handle(topic, std::move(handler));
}
void ControlPlane::post(std::function<void()> task) { service_->board.post(std::move(task)); }
void ControlPlane::on_tick(std::function<void()> task) { service_->board.on_tick(std::move(task)); }
void ControlPlane::on_report(std::function<std::string()> report) { service_->board.on_report(std::move(report)); }
void ControlPlane::stop_handlers() { service_->board.stop_handlers(); }

}  // namespace tutti::transport
