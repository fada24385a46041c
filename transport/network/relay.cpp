#include "transport/network/relay.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "transport/control/wire.hpp"

namespace tutti::transport {
namespace {

constexpr std::size_t kFullLetter = 65536;
/// A route also breaks when its peer leaves or dies, and the mesh knows which. This is its time to say so.
constexpr std::int64_t kBlameDelayMs = 1500;
/// A socket takes this much at once, and its peer's first window holds it, so it arrives though the sender then exits.
/// More could be left in the sender's kernel, which drops it if anything comes to a closed socket, as credit would.
constexpr std::uint64_t kUnconfirmedBytes = 65536;

enum class NetworkNotice : std::uint8_t { kAddress, kEndReady, kParting, kHasAll };

/// Returns the room after the update.
std::byte* append_update(Bytes& letter, const LaneUpdate& update, std::size_t room) {
  const std::size_t start = letter.size();
  letter.resize(start + sizeof update + room);
  std::memcpy(&letter[start], &update, sizeof update);
  return letter.data() + start + sizeof update;
}

void count_bytes(std::atomic<std::uint64_t>& total, std::uint64_t& of_peer, std::size_t payload) {
  of_peer += sizeof(LaneUpdate) + payload;
  total.store(total.load(std::memory_order_relaxed) + sizeof(LaneUpdate) + payload, std::memory_order_relaxed);
}

Courier::Options courier_options(const RankContext& context) {
  const std::int32_t rank = context.control->rank();
  const Place& place = context.topology->place(rank);
  const auto interfaces = list_interfaces();
  const auto own = std::find_if(interfaces.begin(), interfaces.end(), [&](const Interface& interface) {
    return interface.address == context.control->address();
  });
  Interface interface = own != interfaces.end() ? *own : choose_interface(interfaces, context.settings->interface);
  interface.name = interface.name.substr(0, interface.name.find(':'));  // An alias such as eth0:1 is no device.
  return {rank, context.settings->ucx_library, interface, place.nic, place.gpu_direct ? context.gpu : nullptr};
}

}  // namespace

Relay::Relay(const RankContext& context)
    : control_{*context.control},
      gpu_{context.gpu},
      counter_start_{context.settings->counter_start},
      key_{random_word()},
      over_rdma_{!context.topology->place(control_.rank()).nic.empty()},
      courier_{Courier::over_ucx(courier_options(context), *this)} {
  if (gpu_ == nullptr || context.settings->gpu_direct != GpuDirect::kOn || courier_->takes_gpu_memory()) return;
  fail(TUTTI_ERROR_UNSUPPORTED, "TUTTI_GPU_DIRECT is on, but rank {}'s {}set TUTTI_GPU_DIRECT to auto", control_.rank(),
       context.topology->place(control_.rank()).gpu_direct
           ? "UCX reports no CUDA support; name one that has it in TUTTI_UCX_LIBRARY, keep cuda_copy in UCX_TLS, or "
           : "GPU might show a running kernel only part of an RDMA write; ");
}

Relay::Neighbour& Relay::neighbour(std::int32_t rank) {
  const auto [entry, fresh] = neighbours_.try_emplace(rank);
  if (fresh) {
    entry->second.rank = rank;
    control_.send(rank, Topic::kNetwork,
                  Writer{}
                      .put(NetworkNotice::kAddress)
                      .put(key_)
                      .put<std::uint8_t>(courier_->takes_gpu_memory())
                      .put_bytes(courier_->address())
                      .take());
  }
  return entry->second;
}

void Relay::add(const LinkEnd& end, std::byte* queues, const Cargo& gpu_payloads) {
  Neighbour& peer = neighbour(end.peer);
  const auto number = static_cast<std::uint32_t>(ends_.size());
  Cargo on_host{{queues, end.shape.bytes()}};
  // Otherwise each parcel that uses its slot would be registered anew.
  if (over_rdma_ && !courier_->caches_enrolments() && gpu_payloads.bytes.empty() && has_parcels(end.shape))
    on_host.registration = courier_->register_memory(on_host.bytes, false).value_or(nullptr);
  ends_.push_back({QueueMirror{on_host, gpu_payloads, end.shape, counter_start_}, &peer, end.name, end.writes, number});
  peer.ends.push_back(&ends_.back());
  pair_ends(peer);
  if (peer.route_is_open) announce(ends_.back());
}

/// Lets the peer send to the end.
void Relay::announce(const End& end) {
  control_.send(
      end.neighbour->rank, Topic::kNetwork,
      Writer{}.put(NetworkNotice::kEndReady).put(end.name).put<std::uint8_t>(end.writes).put(end.number).take());
}

void Relay::take_route(std::int32_t peer) {
  Neighbour& reached = neighbours_.at(peer);
  reached.route_is_open = true;
  for (const End* end : reached.ends) announce(*end);
}

void Relay::pair_ends(Neighbour& peer) {
  for (End* end : peer.ends) {
    if (const auto other = peer.remote_ends.extract({end->name, !end->writes})) end->remote = other.mapped();
  }
}

void Relay::take_notice(const Message& message) {
  Neighbour& peer = neighbour(message.from);
  Reader reader{message.body};
  switch (reader.get<NetworkNotice>()) {
    case NetworkNotice::kAddress:
      peer.key = reader.get<std::uint64_t>();
      peer.takes_gpu_memory = reader.get<std::uint8_t>() != 0;
      courier_->connect(peer.rank, reader.get_bytes());
      break;
    case NetworkNotice::kEndReady: {
      const auto name = reader.get<std::uint32_t>();
      const bool writes = reader.get<std::uint8_t>() != 0;
      peer.remote_ends[{name, writes}] = reader.get<std::uint32_t>();
      pair_ends(peer);
      break;
    }
    case NetworkNotice::kParting:
      peer.awaited = reader.get<std::uint64_t>();
      confirm_landing(peer);
      break;
    case NetworkNotice::kHasAll:
      peer.has_all = true;
      courier_->abandon(peer.rank);
      break;
  }
}

[[gnu::flatten]] bool Relay::pass(Pass kind) {
  bool moved = false;
  for (auto& [rank, peer] : neighbours_) moved = serve(peer) || moved;
  if (kind == Pass::kSend) return moved;
  moved = courier_->progress() || moved;
  // This comes after reading: if a write finds that the peer has exited, UCX drops what is still in the socket.
  for (auto& [rank, peer] : neighbours_) moved = acknowledge(peer, kind == Pass::kIdle) || moved;
  return moved;
}

bool Relay::serve(Neighbour& peer) {
  if (peer.blame_at && !peer.has_all) {
    judge_breakage(peer);
    return false;
  }
  bool moved = false;
  for (End* end : peer.ends) {
    if (end->writes) moved = (peer.has_all ? discard_messages(*end) : end->remote && send_messages(*end)) || moved;
  }
  // Credit rides for free on a letter that goes anyway.
  if (!peer.letter.empty()) acknowledge(peer, true);
  return moved;
}

/// Sends the letter, with the credit and the receipt that are due.
bool Relay::acknowledge(Neighbour& peer, bool eager) {
  if (peer.has_all || peer.blame_at) return false;
  add_credits(peer, eager);
  if (peer.letter.empty()) return false;
  courier_->send_letter(peer.rank, peer.letter);
  return true;
}

bool Relay::has_unsent(const End& end) const {
  for (LaneUpdate message; end.writes && message.lane < end.mirror.lanes(); ++message.lane) {
    if (next_to_send(end, message)) return true;
  }
  return false;
}

bool Relay::is_gone(const Neighbour& peer) const {
  return peer.has_all || control_.state_of(peer.rank) != PeerState::kPresent;
}

// Deliveries share rounds, so none needs memory of its own. A round ends once all that was sent before it is safe.
std::optional<std::int32_t> Relay::undelivered_peer(std::uint64_t delivery) {
  for (; rounds_ended_ < delivery; ++rounds_ended_) {
    if (rounds_begun_ == rounds_ended_) {
      for (auto& [rank, peer] : neighbours_) {
        // The last pass has sent the messages of all other ends.
        const auto is_held_up = [&, broken = peer.blame_at.has_value()](const End* end) {
          return (broken || !end->remote) && has_unsent(*end);
        };
        if (std::ranges::any_of(peer.ends, is_held_up) && !is_gone(peer)) return rank;
        peer.due = peer.sent;
      }
      ++rounds_begun_;
    }
    for (const auto& [rank, peer] : neighbours_) {
      const bool safe = peer.confirmed >= peer.due ||
                        (peer.due - peer.confirmed <= kUnconfirmedBytes && !courier_->holds_mail_for(rank));
      if (!safe && !is_gone(peer)) return rank;
    }
  }
  return std::nullopt;
}

bool Relay::next_to_send(const End& end, LaneUpdate& message) const {
  // A recalled payload is gone, and so is the call that its message and all later ones belong to.
  return end.mirror.next_message(message) && (!recalled_ || end.mirror.detour(message) == nullptr);
}

bool Relay::send_messages(End& end) {
  Neighbour& peer = *end.neighbour;
  const std::uint64_t before = peer.sent;
  for (LaneUpdate message{peer.key.value_or(0), end.remote.value_or(0)}; message.lane < end.mirror.lanes();
       ++message.lane) {
    while (next_to_send(end, message)) {
      const std::size_t bytes = end.mirror.travel_bytes(message);
      message.receipt = peer.receipted = peer.landed;
      if (end.mirror.is_parcel(message)) {
        courier_->send_parcel(peer.rank, std::as_bytes(std::span{&message, 1}),
                              start_parcel(end, message, uncopied_sent_));
      } else {
        end.mirror.pack(message, append_update(peer.letter, message, bytes));
        if (peer.letter.size() >= kFullLetter) courier_->send_letter(peer.rank, peer.letter);
      }
      end.mirror.mark_sent(message);
      count_bytes(bytes_sent, peer.sent, bytes);
    }
  }
  return peer.sent != before;
}

/// For a peer that has left. As within a machine, a send that finds room succeeds.
bool Relay::discard_messages(End& end) {
  bool any = false;
  for (LaneUpdate message; message.lane < end.mirror.lanes(); ++message.lane) {
    for (; end.mirror.next_message(message); any = true) {
      if (UserBufferTransfer* detour = end.mirror.detour(message)) detour->mark_used();
      end.mirror.mark_sent(message);
    }
  }
  return any;
}

Cargo Relay::start_parcel(const End& end, const LaneUpdate& message, std::uint64_t& uncopied) {
  Cargo cargo = end.mirror.cargo(message);
  if (UserBufferTransfer* detour = recalled_ ? nullptr : end.mirror.detour(message)) {
    cargo = {.bytes = {detour->payload.load(std::memory_order_relaxed), cargo.bytes.size()},
             .registration = detour->registration.load(std::memory_order_relaxed),
             .detour = detour};
    ++detours_under_way_;
  } else if (cargo.on_gpu && end.writes && !end.neighbour->takes_gpu_memory) {
    // A UCX without CUDA support finds no protocol for fetching from a GPU.
    const std::span<std::byte> on_host = end.mirror.payload(message);
    gpu_->copy(on_host.data(), cargo.bytes.data(), on_host.size());
    cargo = {on_host};
  }
  if (cargo.detour != nullptr || cargo.on_gpu) uncopied += cargo.bytes.size();
  return cargo;
}

void Relay::end_detour(UserBufferTransfer& detour) {
  detour.mark_used();
  --detours_under_way_;
}

bool Relay::cancel_transfers() {
  recalled_ = true;
  return detours_under_way_ == 0 || courier_ == nullptr;
}

void Relay::add_credits(Neighbour& peer, bool eager) {
  const auto append = [&](LaneUpdate update) {
    update.receipt = peer.receipted = peer.landed;
    append_update(peer.letter, update, 0);
  };
  for (End* end : peer.ends) {
    if (end->writes || !end->remote) continue;
    for (LaneUpdate credit{peer.key.value_or(0), *end->remote}; credit.lane < end->mirror.lanes(); ++credit.lane) {
      if (end->mirror.next_credit(credit, eager)) append(credit);
    }
  }
  if (peer.landed - peer.receipted <= kUnconfirmedBytes) return;
  const auto paired = std::ranges::find_if(peer.ends, [](const End* end) { return end->remote.has_value(); });
  if (paired != peer.ends.end()) append({peer.key.value_or(0), (*paired)->remote.value_or(0), LaneUpdate::kNoLane});
}

void Relay::take_letter(std::span<const std::byte> letter) {
  while (letter.size() >= sizeof(LaneUpdate)) {
    const auto update = Reader{letter}.get<LaneUpdate>();
    if (update.key != key_) return;
    letter = letter.subspan(sizeof update);
    End& end = ends_.at(update.end);
    end.neighbour->confirmed = std::max(end.neighbour->confirmed, update.receipt);
    if (update.lane == LaneUpdate::kNoLane) continue;
    if (end.writes) {
      end.mirror.take_credit(update);
      continue;
    }
    const std::size_t bytes = end.mirror.travel_bytes(update);
    if (bytes > letter.size()) fail(TUTTI_ERROR_INTERNAL, "a network message was cut short; please report this");
    end.mirror.unpack(update, letter.data());
    letter = letter.subspan(bytes);
    land(end, update);
  }
}

std::optional<Cargo> Relay::place_parcel(std::span<const std::byte> label, std::size_t bytes) {
  if (label.size() != sizeof(LaneUpdate)) return std::nullopt;
  const auto message = Reader{label}.get<LaneUpdate>();
  if (message.key != key_) return std::nullopt;
  const End& end = ends_.at(message.end);
  if (end.mirror.travel_bytes(message) != bytes || !end.mirror.is_parcel(message))
    fail(TUTTI_ERROR_INTERNAL, "a network message has the wrong length; please report this");
  end.neighbour->confirmed = std::max(end.neighbour->confirmed, message.receipt);
  return start_parcel(end, message, uncopied_received_);
}

void Relay::lose_parcel(std::span<const std::byte> label, const std::string& cause) {
  lose_route(ends_.at(Reader{label}.get<LaneUpdate>().end).neighbour->rank, cause);
}

void Relay::take_parcel(std::span<const std::byte> label) {
  const auto message = Reader{label}.get<LaneUpdate>();
  land(ends_.at(message.end), message);
}

void Relay::land(End& end, const LaneUpdate& message) {
  count_bytes(bytes_received, end.neighbour->landed, end.mirror.travel_bytes(message));
  end.mirror.publish(message);
  confirm_landing(*end.neighbour);
}

void Relay::confirm_landing(Neighbour& peer) {
  if (peer.awaited != peer.landed) return;
  peer.awaited.reset();
  control_.send(peer.rank, Topic::kNetwork, Writer{}.put(NetworkNotice::kHasAll).take());
}

void Relay::lose_route(std::int32_t peer, const std::string& cause) {
  Neighbour& lost = neighbours_.at(peer);
  if (lost.blame_at) return;
  lost.blame_at.emplace(kBlameDelayMs);
  lost.breakage = cause;
}

void Relay::judge_breakage(const Neighbour& peer) const {
  if (!peer.blame_at || !peer.blame_at->passed() || control_.state_of(peer.rank) != PeerState::kPresent) {
    return;
  }
  fail(TUTTI_ERROR_PEER_LOST,
       "rank {} cannot be reached from rank {} through UCX ({}); check the network, and that TUTTI_INTERFACE and "
       "TUTTI_NIC name one that both are on",
       peer.rank, control_.rank(), peer.breakage);
}

bool Relay::part() {
  bool done = true;
  for (auto& [rank, peer] : neighbours_) {
    if (is_gone(peer)) continue;
    const bool unsent = std::ranges::any_of(peer.ends, [this](const End* end) { return has_unsent(*end); });
    if (!unsent && peer.sent == 0) continue;
    done = false;
    if (!unsent && !std::exchange(peer.told_of_parting, true)) {
      control_.send(rank, Topic::kNetwork, Writer{}.put(NetworkNotice::kParting).put(peer.sent).take());
    }
  }
  return done;
}

void Relay::hang_up() {
  const std::unique_ptr<Courier> courier = std::move(courier_);  // It ends even if a notice throws.
  for (const auto& [rank, peer] : neighbours_) {
    control_.send(rank, Topic::kNetwork, Writer{}.put(NetworkNotice::kHasAll).take());
  }
  log(TUTTI_LOG_INFO, control_.rank(),
      "network: sent {} bytes, {} without a copy in host memory; received {}, {} without", bytes_sent.load(),
      uncopied_sent_, bytes_received.load(), uncopied_received_);
}

}  // namespace tutti::transport
