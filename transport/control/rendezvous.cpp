#include "transport/control/rendezvous.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "transport/control/host_identity.hpp"

namespace tutti::transport {

Rendezvous::Rendezvous(Connections& connections, std::string advice)
    : connections_{connections},
      advice_{std::move(advice)},
      admission_{Secret::random(), random_word()},
      own_process_{process_key()} {}

void Rendezvous::hello(ConnectionId connection, std::span<const std::byte> body) {
  std::optional<std::int32_t> rank;
  try {
    const Hello hello = Hello::decode(body);
    rank = hello.rank;
    heard_from_.insert(hello.rank);
    largest_size_ = std::max(largest_size_, hello.size);
    if (!error_) return add_rank(connection, hello);
  } catch (const Error& error) {
    fail(error);
  } catch (...) {
    if (rank) heard_from_.erase(*rank);  // It gets no answer, so the news is still owed to it.
    throw;
  }
  if (error_) connections_.send(connection, failure_frame(*error_));
}

void Rendezvous::give_up(std::int32_t rank, std::int32_t size, const Error& error) {
  if (rank < 0 || rank >= TUTTI_MAX_RANKS || size > TUTTI_MAX_RANKS) return;
  heard_from_.insert(rank);
  largest_size_ = std::max(largest_size_, size);
  fail(blame_rank(rank, error));
}

void Rendezvous::add_rank(ConnectionId connection, const Hello& hello) {
  if (!first_) first_ = hello;
  if (hello.size != first_->size) {
    tutti::fail(TUTTI_ERROR_MISMATCH, "rank {} says the size is {}, but rank {} says {}; give all ranks the same size",
                first_->rank, first_->size, hello.rank, hello.size);
  }
  if (!contacts_.emplace(hello.rank, hello.contact).second) {
    tutti::fail(TUTTI_ERROR_MISMATCH, "two callers claim rank {}; give each rank from 0 to {} to exactly one",
                hello.rank, hello.size - 1);
  }
  deadline_ = std::min(deadline_, Deadline{hello.time_left_ms}.end());
  if (!host_rank_ && hello.contact.process == own_process_) {
    host_rank_ = hello.rank;
    broadcast(FrameKind::kHost, Writer{}.put(hello.rank).take());
  }

  if (hello.contact.address.family == AF_UNSPEC) {
    waiting_.emplace(connection, hello.rank);
    without_address_.insert(connection);
    to_get_address_.push_back(connection);
    // From here on, a hang-up means that the host is gone.
    connections_.send(connection, {.kind = FrameKind::kWelcome});
  } else {
    if (!first_with_address_ && !hello.contact.address.is_loopback()) first_with_address_ = hello;
    admit(connection, hello);
  }
  send_listen_address();
}

void Rendezvous::send_listen_address() {
  if (to_get_address_.empty() || !first_) return;
  if (!listen_address_) {
    if (first_with_address_ && is_own_address(first_with_address_->dialled)) {
      listen_address_ = first_with_address_->dialled.at_port(0);
    } else if (first_with_address_) {
      // What it dialled was translated on the way.
      listen_address_ = source_towards(first_with_address_->contact.address);
    } else if (std::cmp_equal(contacts_.size(), first_->size)) {
      listen_address_ = Address{};  // All ranks are on this machine.
    } else if (waiting_.size() < descriptor_limit() / 2) {
      return;
    }
    if (!listen_address_) listen_address_ = choose_interface(list_interfaces(), "").address;
  }
  for (const ConnectionId connection : std::exchange(to_get_address_, {})) {
    connections_.send(connection, frame_of(FrameKind::kListenAt, *listen_address_));
  }
}

void Rendezvous::admit(ConnectionId connection, const Hello& hello) {
  Admission admission = admission_;
  admission.stay = hello.rank == 0 || waiting_.size() < descriptor_limit() / 2 ? 1 : 0;
  if (admission.stay != 0) waiting_.emplace(connection, hello.rank);
  if (hello.rank == 0) rank_zero_ = connection;
  connections_.send(connection, frame_of(FrameKind::kAdmitted, admission));
  if (host_rank_) connections_.send(connection, frame_of(FrameKind::kHost, *host_rank_));

  complete_ = std::cmp_equal(contacts_.size(), hello.size) && without_address_.empty();
  if (complete_) {
    Writer table;
    for (const auto& [rank, contact] : contacts_) table.put(contact);
    connections_.send(rank_zero_, {.kind = FrameKind::kContacts, .body = table.take()});
  }
}

bool Rendezvous::take(const Connections::Event& event) {
  const auto found = waiting_.find(event.connection);
  if (found == waiting_.end()) return false;
  const std::int32_t rank = found->second;
  waiting_.erase(found);
  if (without_address_.erase(event.connection) != 0 && event.frame && event.frame->kind == FrameKind::kHello &&
      !error_) {
    const Hello hello = Hello::decode(event.frame->body);
    contacts_.at(rank) = hello.contact;
    admit(event.connection, hello);
    return true;
  }
  connections_.close(event.connection);
  if (event.frame && event.frame->kind == FrameKind::kFailure) {
    fail(decode_error(event.frame->body));
  } else if (!event.frame || event.frame->kind != FrameKind::kJoined) {
    fail({TUTTI_ERROR_PEER_LOST,
          fmt::format("rank {} died or was cut off while the communicator was being created; see its output", rank)});
  }
  return true;
}

void Rendezvous::check_time() {
  if (!is_open() || Clock::now() < deadline_) return;
  fail(
      {TUTTI_ERROR_TIMEOUT, fmt::format("{} did not arrive in time; check that all {} ranks were started with the same "
                                        "id or TUTTI_ROOT and TUTTI_TOKEN, or raise TUTTI_TIMEOUT_MS{}",
                                        missing_ranks(), largest_size_, advice_)});
}

void Rendezvous::fail(const Error& error) {
  if (error_) return;
  error_ = error;
  deadline_ = Clock::now() + std::chrono::seconds{has_failure_to_report() ? 10 : 2};
  try {
    broadcast(FrameKind::kFailure, encode_error(error));
  } catch (...) {
    hang_up();
  }
}

void Rendezvous::hang_up() {
  hung_up_ = true;
  for (const auto& [connection, rank] : waiting_) connections_.close(connection);
}

bool Rendezvous::over() const {
  if (hung_up_) return true;
  if (!error_) return complete_ && waiting_.empty();
  return Clock::now() >= deadline_ || (largest_size_ > 0 && std::cmp_equal(heard_from_.size(), largest_size_));
}

Bytes Rendezvous::presence() const {
  Bytes present(static_cast<std::size_t>(largest_size_));
  for (const std::int32_t rank : heard_from_) {
    if (rank < largest_size_) present[static_cast<std::size_t>(rank)] = std::byte{1};
  }
  return present;
}

void Rendezvous::broadcast(FrameKind kind, const Bytes& body) {
  for (const auto& [connection, rank] : waiting_) connections_.send(connection, {.kind = kind, .body = body});
}

std::string Rendezvous::missing_ranks() const {
  constexpr std::size_t kMostNamed = 8;
  std::string names;
  std::size_t missing = 0;
  for (std::int32_t rank = 0; rank < largest_size_; ++rank) {
    if (!contacts_.contains(rank) && ++missing <= kMostNamed) append_item(names, fmt::format("rank {}", rank));
  }
  return missing > kMostNamed ? fmt::format("{} and {} more", names, missing - kMostNamed) : names;
}

}  // namespace tutti::transport
