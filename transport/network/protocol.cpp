#include "transport/network/protocol.hpp"

#include <algorithm>
#include <array>

#include "base/log.hpp"
#include "transport/control/wire.hpp"

namespace tutti::transport {
namespace {

constexpr std::size_t kFullEagerMessage = 65536;
/// A connection also breaks when its peer leaves or dies, and the control plane knows which. This is its time to say
/// so.
constexpr std::int64_t kConnectionErrorDelayMs = 1500;
/// A socket takes this much at once, and its peer's first window holds it, so it arrives though the sender then exits.
/// More could be left in the sender's kernel, which drops it if anything comes to a closed socket, as credit would.
/// The updates are those of a payload of just 64 KiB and of a rooted call's check.
constexpr std::uint64_t kUnackedBytes = 65536 + (2 * sizeof(LaneUpdate));

/// Every backend's header has room for these beside its message's own update.
constexpr std::size_t kMostUpdatesInHeader = 2;
/// Other connections wait for at most this many passes that read only the busy one.
constexpr std::uint32_t kMostBusyPasses = 15;
/// Reads of the busy connection before a pass turns to the others: about a microsecond. More gained nothing.
constexpr std::uint32_t kBusyReads = 6;

enum class ProxyMessage : std::uint8_t { kAddress, kEndReady, kTotalSent, kWantsNoMore };

void append_update(Bytes& eager, const LaneUpdate& update) {
  const auto bytes = std::as_bytes(std::span{&update, 1});
  eager.insert(eager.end(), bytes.begin(), bytes.end());
}

void count_bytes(std::atomic<std::uint64_t>& total, std::uint64_t& of_peer, std::size_t payload) {
  of_peer += sizeof(LaneUpdate) + payload;
  total.store(total.load(std::memory_order_relaxed) + sizeof(LaneUpdate) + payload, std::memory_order_relaxed);
}

NetworkBackend::Options backend_options(const RankContext& context) {
  const std::int32_t rank = context.control->rank();
  const Place& place = context.topology->place(rank);
  const auto interfaces = list_interfaces();
  const auto own = std::ranges::find(interfaces, context.control->address(), &Interface::address);
  Interface interface = own != interfaces.end() ? *own : choose_interface(interfaces, context.settings->interface);
  interface.name = interface.name.substr(0, interface.name.find(':'));  // An alias such as eth0:1 is no device.
  return {rank, context.settings->ucx_library, interface, place.nic, place.gpu_direct ? context.gpu : nullptr};
}

}  // namespace

NetworkProtocol::NetworkProtocol(const RankContext& context)
    : control_{*context.control},
      gpu_{context.gpu},
      counter_start_{context.settings->counter_start},
      key_{random_word()},
      over_rdma_{!context.topology->place(control_.rank()).nic.empty()},
      backend_{NetworkBackend::over_ucx(backend_options(context), *this)} {
  if (gpu_ == nullptr || context.settings->gpu_direct != GpuDirect::kOn || backend_->takes_gpu_memory()) return;
  fail(TUTTI_ERROR_UNSUPPORTED, "TUTTI_GPU_DIRECT is on, but rank {}'s {}set TUTTI_GPU_DIRECT to auto", control_.rank(),
       context.topology->place(control_.rank()).gpu_direct
           ? "UCX reports no CUDA support; name one that has it in TUTTI_UCX_LIBRARY, keep cuda_copy in UCX_TLS, or "
           : "GPU might show a running kernel only part of an RDMA write; ");
}

NetworkProtocol::Peer& NetworkProtocol::peer_of(std::int32_t rank) {
  const auto [entry, fresh] = peers_.try_emplace(rank, Peer{.rank = rank});
  if (fresh) {
    all_peers_.push_back(&entry->second);
    const auto takes_gpu_memory = static_cast<std::uint8_t>(backend_->takes_gpu_memory());
    tell(rank, Writer{}.put(ProxyMessage::kAddress).put(key_).put(takes_gpu_memory).put_bytes(backend_->address()));
  }
  return entry->second;
}

void NetworkProtocol::add(const LinkEnd& end, std::byte* queues, const NetworkBuffer& gpu_payloads) {
  Peer& peer = peer_of(end.peer);
  const auto number = static_cast<std::uint32_t>(ends_.size());
  NetworkBuffer on_host{{queues, end.shape.bytes()}};
  // Otherwise each bulk message that uses its slot would be registered anew.
  if (over_rdma_ && !backend_->caches_registrations() && gpu_payloads.bytes.empty() && has_bulk_messages(end.shape))
    on_host.registration = backend_->register_memory(on_host.bytes, false).value_or(nullptr);
  ends_.push_back({QueueMirror{on_host, gpu_payloads, end.shape, counter_start_}, &peer, end.name, end.writes, number});
  peer.ends.push_back(&ends_.back());
  // Those with only short messages come first, so that these can ride with another's bulk message.
  std::vector<End*>& alike = end.writes ? peer.writers : peer.readers;
  alike.insert(has_bulk_messages(end.shape) ? alike.end() : alike.begin(), &ends_.back());
  pair_ends(peer);
  if (peer.connected) announce(ends_.back());
}

/// Lets the peer send to the end.
void NetworkProtocol::announce(const End& end) {
  tell(end.peer->rank,
       Writer{}.put(ProxyMessage::kEndReady).put(end.name).put<std::uint8_t>(end.writes).put(end.number));
}

void NetworkProtocol::on_connected(std::int32_t peer) {
  Peer& reached = peers_.at(peer);
  reached.connected = true;
  for (const End* end : reached.ends) announce(*end);
}

void NetworkProtocol::pair_ends(Peer& peer) {
  for (End* end : peer.ends) {
    if (const auto other = peer.remote_ends.extract({end->name, !end->writes})) end->remote = other.mapped();
  }
}

void NetworkProtocol::on_control_message(const Message& message) {
  Peer& peer = peer_of(message.from);
  Reader reader{message.body};
  switch (reader.get<ProxyMessage>()) {
    case ProxyMessage::kAddress:
      peer.key = reader.get<std::uint64_t>();
      peer.takes_gpu_memory = reader.get<std::uint8_t>() != 0;
      backend_->connect(peer.rank, reader.get_bytes());
      break;
    case ProxyMessage::kEndReady: {
      const auto name = reader.get<std::uint32_t>();
      const bool writes = reader.get<std::uint8_t>() != 0;
      peer.remote_ends[{name, writes}] = reader.get<std::uint32_t>();
      pair_ends(peer);
      break;
    }
    case ProxyMessage::kTotalSent:
      peer.awaited = reader.get<std::uint64_t>();
      confirm_all_received(peer);
      break;
    case ProxyMessage::kWantsNoMore:
      peer.wants_no_more = true;
      backend_->abandon(peer.rank);
      break;
  }
}

[[gnu::flatten]] bool NetworkProtocol::pass(Pass kind) {
  bool moved = false;
  for (Peer* peer : all_peers_) moved = serve(*peer) || moved;
  bool has_read_all = false;
  if (kind != Pass::kSend) {
    // After a send the caller may have more to do, so only a pass with nothing to show goes on looking.
    const bool busy = busy_passes_ < kMostBusyPasses && backend_->has_busy_connection();
    if (busy) moved = backend_->read_busy_connection(moved ? 1 : kBusyReads) || moved;
    has_read_all = !busy || !moved;
    if (has_read_all) moved = backend_->progress() || moved;
    busy_passes_ = has_read_all ? 0 : busy_passes_ + 1;
  }
  for (Peer* peer : all_peers_) {
    if (!peer->takes_messages()) continue;
    add_credits(*peer, kind == Pass::kIdle);
    // While data keeps coming, a message to its sender is likely to follow, and to carry the acknowledgement.
    const bool is_quiet = std::exchange(peer->seen, peer->received) == peer->received;
    if (is_quiet || kind == Pass::kSend) add_acknowledgement(*peer);
    if (peer->eager.empty()) continue;
    // This comes after reading: if a write finds that the peer has exited, UCX drops what is still in the socket.
    if (!std::exchange(has_read_all, true)) backend_->progress();
    backend_->send_eager(peer->rank, peer->eager);
    moved = true;
  }
  return moved;
}

bool NetworkProtocol::serve(Peer& peer) {
  if (peer.fail_at && !peer.wants_no_more) {
    check_connection_error(peer);
    return false;
  }
  bool moved = false;
  for (End* end : peer.writers)
    moved = (peer.wants_no_more ? discard_messages(*end) : end->remote && send_messages(*end)) || moved;
  if (peer.eager.empty() || !peer.takes_messages()) return moved;
  add_credits(peer, true);  // Credit costs nothing extra in a message that goes anyway.
  backend_->send_eager(peer.rank, peer.eager);
  return true;
}

bool NetworkProtocol::has_unsent(const End& end) const {
  for (LaneUpdate message; message.lane < end.mirror.lanes(); ++message.lane) {
    if (next_to_send(end, message)) return true;
  }
  return false;
}

bool NetworkProtocol::is_gone(const Peer& peer) const {
  return peer.wants_no_more || control_.state_of(peer.rank) != PeerState::kPresent;
}

// Deliveries share rounds, so none needs memory of its own. A round ends once all that was sent before it is safe.
std::optional<std::int32_t> NetworkProtocol::undelivered_peer(std::uint64_t delivery) {
  for (; rounds_ended_ < delivery; ++rounds_ended_) {
    if (rounds_begun_ == rounds_ended_) {
      for (Peer* peer : all_peers_) {
        // The last pass has sent the messages of all other ends.
        const auto is_held_up = [&](const End* end) { return (peer->fail_at || !end->remote) && has_unsent(*end); };
        if (std::ranges::any_of(peer->writers, is_held_up) && !is_gone(*peer)) return peer->rank;
        peer->due = peer->sent;
      }
      ++rounds_begun_;
    }
    for (const Peer* peer : all_peers_) {
      const bool safe = peer->acked >= peer->due ||
                        (peer->due - peer->acked <= kUnackedBytes && !backend_->has_pending_sends(peer->rank));
      if (!safe && !is_gone(*peer)) return peer->rank;
    }
  }
  return std::nullopt;
}

bool NetworkProtocol::next_to_send(const End& end, LaneUpdate& message) const {
  // A cancelled payload is gone, and so is the call that its message and all later ones belong to.
  return end.mirror.next_message(message) && (!cancelled_ || end.mirror.transfer(message) == nullptr);
}

/// `take` returns whether it has room for more.
template <typename Take>
void NetworkProtocol::for_each_credit(Peer& peer, bool all_credit, Take take) {
  for (End* end : peer.readers) {
    for (std::uint32_t lane = 0; end->remote && lane < end->mirror.lanes(); ++lane) {
      const std::optional<std::uint64_t> count = end->mirror.next_credit(lane, all_credit);
      if (!count) continue;
      peer.acks_sent = peer.received;
      if (!take(LaneUpdate{.key = peer.key, .end = *end->remote, .lane = lane, .count = *count, .ack = peer.received}))
        return;
    }
  }
}

bool NetworkProtocol::send_messages(End& end) {
  Peer& peer = *end.peer;
  const std::uint64_t before = peer.sent;
  for (LaneUpdate message{peer.key, end.remote.value_or(0)}; message.lane < end.mirror.lanes(); ++message.lane) {
    while (next_to_send(end, message)) {
      const std::size_t bytes = end.mirror.network_bytes(message);
      message.ack = peer.acks_sent = peer.received;
      if (end.mirror.is_bulk(message)) {
        send_bulk(end, message);
      } else {
        append_update(peer.eager, message);
        end.mirror.pack(message, peer.eager);
        if (peer.eager.size() >= kFullEagerMessage) backend_->send_eager(peer.rank, peer.eager);
      }
      end.mirror.mark_sent(message);
      count_bytes(bytes_sent, peer.sent, bytes);
    }
  }
  return peer.sent != before;
}

/// Credit and a rooted call's check ride in the header, where they cost no system call of their own.
void NetworkProtocol::send_bulk(const End& end, const LaneUpdate& message) {
  std::array<LaneUpdate, 1 + kMostUpdatesInHeader> header{message};
  std::size_t count = 1;
  if (Bytes& eager = end.peer->eager; eager.size() == sizeof(LaneUpdate)) {
    header.at(count++) = Reader{eager}.get<LaneUpdate>();
    eager.clear();
  }
  for_each_credit(*end.peer, true, [&](const LaneUpdate& credit) {
    header.at(count++) = credit;
    return count < header.size();
  });
  backend_->send_bulk(end.peer->rank, std::as_bytes(std::span{header}.first(count)),
                      start_bulk(end, message, transfer_of(end, message), uncopied_sent_));
}

/// For a peer that has left. As within a machine, a send that finds room succeeds.
bool NetworkProtocol::discard_messages(End& end) {
  bool any = false;
  for (LaneUpdate message; message.lane < end.mirror.lanes(); ++message.lane) {
    for (; end.mirror.next_message(message); any = true) {
      if (UserBufferTransfer* transfer = end.mirror.transfer(message)) transfer->mark_used();
      end.mirror.mark_sent(message);
    }
  }
  return any;
}

UserBufferTransfer* NetworkProtocol::transfer_of(const End& end, const LaneUpdate& message) const {
  return cancelled_ ? nullptr : end.mirror.transfer(message);
}

NetworkBuffer NetworkProtocol::start_bulk(const End& end, const LaneUpdate& message, UserBufferTransfer* transfer,
                                          std::uint64_t& uncopied) {
  NetworkBuffer buffer = end.mirror.buffer(message);
  if (transfer != nullptr) {
    buffer = {.bytes = {transfer->payload.load(std::memory_order_relaxed), buffer.bytes.size()},
              .registration = transfer->registration.load(std::memory_order_relaxed),
              .transfer = transfer};
    ++transfers_under_way_;
  } else if (buffer.on_gpu && end.writes && !end.peer->takes_gpu_memory) {
    // A UCX without CUDA support finds no protocol for fetching from a GPU.
    const std::span<std::byte> on_host = end.mirror.payload(message);
    gpu_->copy(on_host.data(), buffer.bytes.data(), on_host.size());
    buffer = {on_host};
  }
  if (buffer.transfer != nullptr || buffer.on_gpu) uncopied += buffer.bytes.size();
  return buffer;
}

void NetworkProtocol::on_transfer_done(UserBufferTransfer& transfer) {
  transfer.mark_used();
  --transfers_under_way_;
}

bool NetworkProtocol::cancel_transfers() {
  cancelled_ = true;
  return transfers_under_way_ == 0 || backend_ == nullptr;
}

void NetworkProtocol::add_credits(Peer& peer, bool all_credit) {
  for_each_credit(peer, all_credit, [&](const LaneUpdate& credit) {
    append_update(peer.eager, credit);
    return true;
  });
}

void NetworkProtocol::add_acknowledgement(Peer& peer) {
  if (peer.received - peer.acks_sent <= kUnackedBytes) return;
  const auto paired = std::ranges::find_if(peer.ends, [](const End* end) { return end->remote.has_value(); });
  if (paired == peer.ends.end()) return;
  peer.acks_sent = peer.received;
  append_update(
      peer.eager,
      {.key = peer.key, .end = (*paired)->remote.value_or(0), .lane = LaneUpdate::kNoLane, .ack = peer.received});
}

void NetworkProtocol::on_eager(std::span<const std::byte> eager) {
  while (eager.size() >= sizeof(LaneUpdate)) {
    const auto update = Reader{eager}.get<LaneUpdate>();
    if (update.key != key_) return;
    eager = eager.subspan(sizeof update);
    End& end = ends_.at(update.end);
    end.peer->acked = std::max(end.peer->acked, update.ack);
    if (update.lane == LaneUpdate::kNoLane) continue;
    if (end.writes) {
      end.mirror.take_credit(update);
      continue;
    }
    const std::size_t bytes = end.mirror.network_bytes(update);
    if (bytes > eager.size()) fail(TUTTI_ERROR_INTERNAL, "a network message was cut short; please report this");
    end.mirror.unpack(update, eager.data());
    eager = eager.subspan(bytes);
    complete_receive(end, update);
  }
}

/// Takes the acknowledgement and the further updates, and returns the message; nothing if it is a stranger's.
std::optional<LaneUpdate> NetworkProtocol::read_bulk_header(std::span<const std::byte> header, std::size_t bytes) {
  if (header.size() < sizeof(LaneUpdate)) return std::nullopt;
  const auto message = Reader{header}.get<LaneUpdate>();
  if (message.key != key_) return std::nullopt;
  const End& end = ends_.at(message.end);
  if (end.mirror.network_bytes(message) != bytes || !end.mirror.is_bulk(message))
    fail(TUTTI_ERROR_INTERNAL, "a network message has the wrong length; please report this");
  end.peer->acked = std::max(end.peer->acked, message.ack);
  on_eager(header.subspan(sizeof message));
  return message;
}

void NetworkProtocol::on_bulk(std::span<const std::byte> header, std::span<const std::byte> payload) {
  const std::optional<LaneUpdate> message = read_bulk_header(header, payload.size());
  if (!message) return;
  End& end = ends_.at(message->end);
  const NetworkBuffer slot = end.mirror.buffer(*message);
  UserBufferTransfer* transfer = transfer_of(end, *message);
  if (transfer != nullptr) {
    transfer->reader.load(std::memory_order_relaxed)->read(payload);
    transfer->mark_used();
  } else if (slot.on_gpu) {
    gpu_->copy(slot.bytes.data(), payload.data(), payload.size());
  } else {
    std::memcpy(slot.bytes.data(), payload.data(), payload.size());
  }
  if (transfer != nullptr || slot.on_gpu) uncopied_received_ += payload.size();
  complete_receive(end, *message);
}

std::optional<NetworkBuffer> NetworkProtocol::bulk_destination(std::span<const std::byte> header, std::size_t bytes) {
  const std::optional<LaneUpdate> message = read_bulk_header(header, bytes);
  if (!message) return std::nullopt;
  const End& end = ends_.at(message->end);
  UserBufferTransfer* transfer = transfer_of(end, *message);
  if (transfer != nullptr && transfer->payload.load(std::memory_order_relaxed) == nullptr) transfer = nullptr;
  return start_bulk(end, *message, transfer, uncopied_received_);
}

void NetworkProtocol::on_bulk_error(std::span<const std::byte> header, const std::string& cause) {
  on_connection_error(ends_.at(Reader{header}.get<LaneUpdate>().end).peer->rank, cause);
}

void NetworkProtocol::on_bulk_fetched(std::span<const std::byte> header) {
  const auto message = Reader{header}.get<LaneUpdate>();
  complete_receive(ends_.at(message.end), message);
}

void NetworkProtocol::complete_receive(End& end, const LaneUpdate& message) {
  count_bytes(bytes_received, end.peer->received, end.mirror.network_bytes(message));
  end.mirror.publish(message);
  confirm_all_received(*end.peer);
}

void NetworkProtocol::confirm_all_received(Peer& peer) {
  if (peer.awaited != peer.received) return;
  peer.awaited.reset();
  tell(peer.rank, Writer{}.put(ProxyMessage::kWantsNoMore));
}

void NetworkProtocol::on_connection_error(std::int32_t peer, const std::string& cause) {
  Peer& lost = peers_.at(peer);
  if (lost.fail_at) return;
  lost.fail_at.emplace(kConnectionErrorDelayMs);
  lost.connection_error = cause;
}

void NetworkProtocol::check_connection_error(const Peer& peer) const {
  if (!peer.fail_at || !peer.fail_at->passed() || control_.state_of(peer.rank) != PeerState::kPresent) return;
  fail(TUTTI_ERROR_PEER_LOST,
       "rank {} cannot be reached from rank {} through UCX ({}); check the network, and that TUTTI_INTERFACE and "
       "TUTTI_NIC name one that both are on",
       peer.rank, control_.rank(), peer.connection_error);
}

bool NetworkProtocol::finish_sending() {
  bool done = true;
  for (auto& [rank, peer] : peers_) {
    if (is_gone(peer)) continue;
    const bool unsent = std::ranges::any_of(peer.writers, [this](const End* end) { return has_unsent(*end); });
    if (!unsent && peer.sent == 0) continue;
    done = false;
    if (!unsent && !std::exchange(peer.told_total, true)) {
      tell(rank, Writer{}.put(ProxyMessage::kTotalSent).put(peer.sent));
    }
  }
  return done;
}

void NetworkProtocol::close() {
  const std::unique_ptr<NetworkBackend> backend = std::move(backend_);  // It ends even if a send throws.
  for (const auto& [rank, peer] : peers_) {
    tell(rank, Writer{}.put(ProxyMessage::kWantsNoMore));
  }
  log(TUTTI_LOG_INFO, control_.rank(),
      "network: sent {} bytes, {} without a copy in host memory; received {}, {} without", bytes_sent.load(),
      uncopied_sent_, bytes_received.load(), uncopied_received_);
}

}  // namespace tutti::transport
