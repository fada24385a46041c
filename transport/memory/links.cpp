// A link is set up by the two ranks' control threads:
//
//   reader                         writer
//   kInvite   ------------------>  (only if the reader's user asks first)
//             <------------------  kRequest, saying whether the writer may use the reader's GPU memory
//   kPiece... ------------------>  memory that the writer's process has not mapped yet
//   kOffer    ------------------>  where the queues are
//             <------------------  kReady; or kRequest again, for host memory, if the driver refused
#include "transport/memory/links.hpp"

#include <algorithm>
#include <utility>

#include "base/log.hpp"
#include "base/vocabulary.hpp"
#include "transport/network/proxy.hpp"

namespace tutti::transport {
namespace {

constexpr std::uint64_t kDoorbellName = std::uint64_t{1} << 32U;  // Above every link's name.
constexpr std::uint32_t kDoorbellCount = 8;

}  // namespace

enum class LinkStep : std::uint32_t { kInvite, kRequest, kPiece, kOffer, kReady };

struct Links::SetupMessage {
  LinkStep step = LinkStep::kInvite;
  std::uint32_t on_gpu = 0;
  std::uint64_t name = 0;
  kit::QueueShape shape{};
  Region::Name region;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

Links::Links(const RankContext& context) : context_{context}, rank_{context.control->rank()}, gpu_arena_{context.gpu} {
  prepare_gpu_direct();
  try {
    context_.control->handle(Topic::kLinks, [this](Message message) { receive(std::move(message)); });
    context_.control->on_tick([this] { notice_departures(); });
  } catch (...) {
    context_.control->stop_handlers();  // They point to this object.
    close();
    throw;
  }
}

Links::~Links() = default;

/// UCX changes the flags of a GPU's context as it starts. That waits for the context's kernels and spoils its captures,
/// so it happens now, and no rank launches a kernel before all are through.
void Links::prepare_gpu_direct() {
  const Topology& topology = *context_.topology;
  if (topology.view().machine_count == 1 || std::ranges::none_of(topology.places(), &Place::gpu_direct)) return;
  if (topology.place(rank_).gpu_direct) start_proxy();
  static_cast<void>(context_.control->all_gather({}));
}

void Links::start_proxy() {
  auto proxy = std::make_unique<Proxy>(context_);
  const std::lock_guard lock{mutex_};
  proxy_ = std::move(proxy);
  usage_.device_bytes += proxy_->gpu_bytes();
  started_proxy_.store(proxy_.get(), std::memory_order_release);
}

Links::Link& Links::link_for(const Key& key, const kit::QueueShape& shape) {
  const std::lock_guard lock{mutex_};
  const LinkEnd end{key.peer, key.writes, static_cast<std::uint32_t>(key.name), shape};
  const auto [entry, fresh] = links_.try_emplace(key, Link{.name = key.name, .end = end});
  if (fresh) pending_.insert(&entry->second);
  const auto text = [](const kit::QueueShape& s) {
    return fmt::format("{} lanes of {} {} slots of {} bytes", s.lanes, s.depth, s.flagged != 0 ? "flagged" : "bulk",
                       s.slot_bytes);
  };
  const auto fields = [](const kit::QueueShape& s) { return std::tie(s.lanes, s.depth, s.slot_bytes, s.flagged); };
  if (fields(entry->second.end.shape) != fields(shape)) {
    fail(TUTTI_ERROR_MISMATCH,
         "ranks {} and {} disagree on the size of link {}: {} against {}; run one release with the same settings on "
         "all ranks",
         rank_, key.peer, key.name, text(entry->second.end.shape), text(shape));
  }
  return entry->second;
}

void Links::connect_named(std::span<LinkEnd> ends, std::uint64_t name_offset) {
  std::vector<Link*> links;
  try {
    for (const LinkEnd& end : ends)
      links.push_back(&link_for({end.peer, end.writes, name_offset + end.name}, end.shape));
    await(links);
  } catch (const Error& error) {
    context_.failure->raise(error);
    throw context_.failure->error();
  }
  for (std::size_t index = 0; index < ends.size(); ++index) ends[index] = links[index]->end;
}

void Links::await(const std::vector<Link*>& links) {
  const auto is_connected = [](const Link* link) { return link->stage == Stage::kConnected; };
  if (const std::lock_guard lock{mutex_}; std::ranges::all_of(links, is_connected)) return;
  context_.control->post([this, links] {
    const std::lock_guard lock{handler_mutex_};
    for (Link* link : links) start(*link);
  });
  const Failure::Subscription wake{*context_.failure, [this](const Error&) {
                                     const std::lock_guard lock{mutex_};
                                     changed_.notify_all();
                                   }};
  const Deadline deadline{context_.settings->timeout_ms};
  std::unique_lock lock{mutex_};
  for (const Link* link : links) {
    while (!is_connected(link)) {
      context_.failure->throw_if_raised();
      if (link->stage == Stage::kAbandoned) {
        fail(TUTTI_ERROR_PEER_LOST,
             "rank {} left before rank {} could connect to it; make the same calls on all ranks before destroying "
             "the communicator",
             link->end.peer, rank_);
      }
      if (deadline.passed()) {
        fail(TUTTI_ERROR_TIMEOUT,
             "rank {} did not answer rank {} within {} ms; check that it runs, or raise timeout_ms", link->end.peer,
             rank_, context_.settings->timeout_ms);
      }
      changed_.wait_for(lock, deadline.nap());
    }
  }
}

// A peer's last messages may still be on their way to the handler when it is first seen to be gone.
void Links::notice_departures() {
  std::unique_lock lock{mutex_};
  const std::vector<Link*> pending(pending_.begin(), pending_.end());
  lock.unlock();
  for (Link* link : pending) {
    if (context_.control->state_of(link->end.peer) == PeerState::kPresent) continue;
    const std::lock_guard relock{mutex_};
    link->stage = link->stage == Stage::kPending ? Stage::kPeerGone : Stage::kAbandoned;
    changed_.notify_all();
  }
}

void Links::receive(Message message) {
  const auto body = Reader{message.body}.get<SetupMessage>();
  const std::lock_guard lock{handler_mutex_};
  if (closed_) return;
  const auto link = [&](bool writes) -> Link& { return link_for({message.from, writes, body.name}, body.shape); };
  switch (body.step) {
    case LinkStep::kInvite:
      start(link(true));
      break;
    case LinkStep::kRequest:
      offer(link(false), body.on_gpu != 0);
      break;
    case LinkStep::kPiece:
      adopt_piece(message.from, body, std::move(message.file));
      break;
    case LinkStep::kOffer:
      accept(link(true), body);
      break;
    case LinkStep::kReady:
      finish(link(false));
      break;
  }
}

void Links::send(const Link& link, SetupMessage message, FileDescriptor file) const {
  message.name = link.name;
  message.shape = link.end.shape;
  context_.control->send(link.end.peer, Topic::kLinks, Writer{}.put(message).take(), std::move(file));
}

void Links::start(Link& link) {
  if (std::exchange(link.started, true)) return;
  if (link.end.writes && link.name != kDoorbellName) link.grant = access_.claim(link.end.peer);
  send(link, {.step = link.end.writes ? LinkStep::kRequest : LinkStep::kInvite, .on_gpu = link.grant != nullptr});
}

void Links::offer(Link& link, bool writer_may_use_gpu) {
  link.started = true;
  if (link.extent.region != nullptr) gpu_arena_.put_back(std::exchange(link.extent, {}));  // The writer declined it.
  link.grant = writer_may_use_gpu ? access_.claim(link.end.peer) : nullptr;
  if (link.grant != nullptr) place_on_gpu(link);
  if (link.grant == nullptr) {
    place_on_host(link);
    send_pieces(link);
  }
  const Extent& extent = link.extent;
  send(link, {.step = LinkStep::kOffer,
              .on_gpu = link.grant != nullptr,
              .region = extent.region->name(),
              .offset = extent.offset,
              .bytes = extent.bytes});
}

/// Drops the grant if it cannot.
void Links::place_on_gpu(Link& link) {
  try {
    link.extent = gpu_arena_.allocate(link.end.shape.bytes());
    link.end.memory = link.extent.data();
    link.end.carrier = access_.carrier(link.end.peer, true);
    send_pieces(link);
  } catch (const Error& error) {
    if (link.extent.region != nullptr) gpu_arena_.put_back(std::exchange(link.extent, {}));
    access_.refused(link.end.peer, error);
    link.grant = nullptr;
  }
}

void Links::place_on_host(Link& link) {
  const std::int32_t peer = link.end.peer;
  const Place& near = context_.topology->place(context_.gpu != nullptr || remote(peer) ? rank_ : peer);
  if (link.name == kDoorbellName) {
    if (doorbells_.region == nullptr) doorbells_ = host_arena_.allocate(kDoorbellCount * sizeof(std::uint32_t));
    link.extent = doorbells_;
  } else {
    link.extent = host_arena_.allocate(link.end.shape.bytes(), near.on_gpu ? near.numa_node : -1);
  }
  const Extent& extent = link.extent;
  link.end.memory = extent.region->reach(extent.offset, extent.bytes, context_.gpu);
  link.end.carrier = access_.carrier(peer, false);
  if (!remote(peer)) return;
  if (proxy_ == nullptr) start_proxy();
  link.end.gpu_payloads = proxy_->carry(link.end, extent.data());
}

void Links::send_pieces(const Link& link) {
  const std::int32_t peer = link.end.peer;
  if (remote(peer) || context_.control->process_of(peer) == context_.control->process_of(rank_)) return;
  const Region& region = *link.extent.region;
  for (const Region::Piece& piece : region.pieces(link.extent.offset, link.extent.bytes)) {
    const std::tuple sent{peer, region.name().id, piece.offset};
    if (pieces_sent_.contains(sent)) continue;
    send(link,
         {.step = LinkStep::kPiece,
          .on_gpu = region.on_gpu(),
          .region = region.name(),
          .offset = piece.offset,
          .bytes = piece.memory->bytes()},
         piece.memory->share());
    pieces_sent_.insert(sent);
  }
}

void Links::adopt_piece(std::int32_t peer, const SetupMessage& piece, FileDescriptor file) {
  try {
    const auto region = Region::attach(piece.on_gpu != 0 ? context_.gpu : nullptr, piece.region);
    attached_.insert(region);
    region->adopt(piece.offset, piece.bytes, std::move(file));
  } catch (const Error& error) {
    if (piece.on_gpu == 0) throw;
    access_.refused(peer, error);  // The offer that follows finds the piece missing, and is declined.
  }
}

void Links::accept(Link& link, const SetupMessage& offer) {
  const std::int32_t peer = link.end.peer;
  if (offer.on_gpu == 0) link.grant = nullptr;
  if (remote(peer)) {
    place_on_host(link);
  } else {
    const auto region = Region::find(offer.region.id);
    if (region == nullptr && offer.on_gpu == 0) return;  // The reader was in this process, and has left.
    try {
      if (region == nullptr) fail(TUTTI_ERROR_SYSTEM, "rank {}'s GPU memory is not mapped in this process", peer);
      link.end.memory = region->reach(offer.offset, offer.bytes, context_.gpu, link.grant);
    } catch (const Error& error) {
      if (offer.on_gpu == 0) throw;
      access_.refused(peer, error);
      link.grant = nullptr;
      send(link, {.step = LinkStep::kRequest});
      return;
    }
    link.extent = {region, offer.offset, offer.bytes};
    link.end.carrier = access_.carrier(peer, offer.on_gpu != 0);
  }
  send(link, {.step = LinkStep::kReady});
  finish(link);
}

void Links::finish(Link& link) {
  log(TUTTI_LOG_INFO, rank_, "link {} {} rank {}: {} bytes, {}{}", link.name, link.end.writes ? "to" : "from",
      link.end.peer, link.extent.bytes, kLinkClasses[link.end.carrier],
      link.end.gpu_payloads != nullptr ? ", payloads in GPU memory" : "");
  const std::lock_guard lock{mutex_};
  link.stage = Stage::kConnected;
  pending_.erase(&link);
  usage_.device_bytes = gpu_arena_.committed_bytes() + (proxy_ != nullptr ? proxy_->gpu_bytes() : 0);
  usage_.host_bytes = host_arena_.committed_bytes();
  changed_.notify_all();
}

std::uint32_t* Links::doorbell(std::int32_t rank, std::uint32_t index) {
  LinkEnd end{.peer = rank, .writes = true};
  connect_named({&end, 1}, kDoorbellName);
  const Extent& extent = link_for({rank, true, kDoorbellName}, {}).extent;
  if (end.memory != extent.data()) {
    fail(TUTTI_ERROR_UNSUPPORTED, "this GPU cannot use host addresses; run ranks that share it under MPS");
  }
  return reinterpret_cast<std::uint32_t*>(end.memory) + index;
}

void Links::close() {
  {
    const std::lock_guard lock{handler_mutex_};
    if (std::exchange(closed_, true)) return;
  }
  if (proxy_ != nullptr) proxy_->close();
}

Links::Usage Links::usage() const {
  const std::lock_guard lock{mutex_};
  Usage usage = usage_;
  if (proxy_ != nullptr) {
    usage.network_bytes_sent = proxy_->bytes_sent();
    usage.network_bytes_received = proxy_->bytes_received();
  }
  return usage;
}

std::vector<LinkEnd> Links::connected() const {
  const std::lock_guard lock{mutex_};
  std::vector<LinkEnd> ends;
  for (const auto& [key, link] : links_) {
    if (link.stage == Stage::kConnected && key.name != kDoorbellName) ends.push_back(link.end);
  }
  return ends;
}

}  // namespace tutti::transport
