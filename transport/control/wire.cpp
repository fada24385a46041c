#include "transport/control/wire.hpp"

#include <sys/random.h>

#include <atomic>
#include <bit>
#include <cerrno>
#include <cstring>

namespace tutti::transport {
namespace {

constexpr std::uint64_t kIdMagic = 0x3169'6974'7475'7402;
constexpr std::uint8_t kFrameMagic = 0xb7;
constexpr std::size_t kLongestErrorText = 16384;

struct IdLayout {
  std::uint64_t magic;
  Secret secret;
  std::uint64_t job;
  std::uint64_t host_name;  // Its hash, or 0.
  std::uint16_t port;
  std::uint8_t ports;
  std::uint8_t from_launcher;
  std::uint8_t is_public;
  std::array<std::uint8_t, 75> hosts;  // Each is its length, 4 or 16, and its bytes.
  std::uint64_t checksum;

  [[nodiscard]] std::uint64_t sum() const {
    return mix_hash(0, std::string_view{reinterpret_cast<const char*>(this), offsetof(IdLayout, checksum)});
  }
};

struct FrameHeader {
  std::uint8_t magic;
  FrameKind kind;
  std::uint8_t topic;
  std::uint8_t has_file;
  std::uint32_t body_bytes;
};

static_assert(sizeof(IdLayout) == sizeof(tutti_id_t));
static_assert(std::has_unique_object_representations_v<IdLayout> && std::has_unique_object_representations_v<Probe> &&
                  std::has_unique_object_representations_v<Hello>,
              "padding would leak stack bytes to the network");

/// A host name may be longer than an id, so the process keeps it. The list only grows, and so needs no lock that a
/// forked child could find taken.
struct KeptName {
  std::uint64_t hash;
  std::string name;
  const KeptName* next;
};
std::atomic<const KeptName*> kept_names{nullptr};

const KeptName* find_kept_name(std::uint64_t hash) {
  const KeptName* entry = kept_names.load();
  while (entry != nullptr && entry->hash != hash) entry = entry->next;
  return entry;
}

std::uint64_t keep_name(const std::string& name) {
  const std::uint64_t hash = mix_hash(0, name) | 1U;
  if (find_kept_name(hash) == nullptr) {
    auto* entry = new KeptName{hash, name, kept_names.load()};
    while (!kept_names.compare_exchange_weak(entry->next, entry)) {
    }
  }
  return hash;
}

}  // namespace

std::uint64_t random_word() {
  std::uint64_t word = 0;
  while (::getrandom(&word, sizeof word, 0) != sizeof word) {
    if (errno != EINTR) {
      fail(TUTTI_ERROR_SYSTEM, "cannot get random bytes ({}); allow getrandom in this sandbox", describe_errno(errno));
    }
  }
  return word;
}

Secret Secret::from_token(std::string_view token) {
  return {{mix_hash(0x243f6a8885a308d3U, token), mix_hash(0x13198a2e03707344U, token)}};
}

tutti_id_t RendezvousInfo::encode() const {
  IdLayout layout{kIdMagic,     secret, job,           host_name.empty() ? 0 : keep_name(host_name),
                  address.port, ports,  from_launcher, is_public,
                  {},           0};
  std::span<std::uint8_t> room{layout.hosts};
  const auto put = [&](const Address& one) {
    const std::uint8_t length = one.family == AF_INET6 ? 16 : 4;
    if (one.family == AF_UNSPEC || room.size() <= length) return;
    room[0] = length;
    std::memcpy(&room[1], one.host.data(), length);
    room = room.subspan(length + 1U);
  };
  put(address);
  for (const Address& alternative : alternatives) put(alternative);
  layout.checksum = layout.sum();
  return std::bit_cast<tutti_id_t>(layout);
}

RendezvousInfo RendezvousInfo::decode(const tutti_id_t& id) {
  const auto layout = std::bit_cast<IdLayout>(id);
  std::vector<Address> addresses;
  for (std::span<const std::uint8_t> rest{layout.hosts};
       !rest.empty() && (rest[0] == 4 || rest[0] == 16) && rest.size() > rest[0]; rest = rest.subspan(rest[0] + 1U)) {
    addresses.push_back({static_cast<std::uint16_t>(rest[0] == 4 ? AF_INET : AF_INET6), layout.port});
    std::memcpy(addresses.back().host.data(), &rest[1], rest[0]);
  }
  const KeptName* name = find_kept_name(layout.host_name);
  if (layout.magic != kIdMagic || layout.checksum != layout.sum() || layout.ports == 0 ||
      (addresses.empty() && name == nullptr)) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT,
         "the id is damaged or not from tutti_id_create; give every rank all 128 bytes of one id");
  }
  RendezvousInfo info{{.port = layout.port}, layout.secret, layout.from_launcher != 0,
                      layout.is_public != 0, layout.ports,  layout.job};
  if (name != nullptr) {
    info.host_name = name->name;
  } else {
    info.address = addresses.front();
    info.alternatives.assign(addresses.begin() + 1, addresses.end());
  }
  return info;
}

std::string RendezvousInfo::root() const {
  return host_name.empty() ? address.text() : HostAndPort{host_name, address.port}.text();
}

Hello Hello::decode(std::span<const std::byte> body) {
  if (const auto theirs = Reader{body}.get<std::int32_t>(); theirs != TUTTI_VERSION) {
    fail(TUTTI_ERROR_MISMATCH, "a rank runs Tutti version {} and the meeting point {}; run one release on all ranks",
         theirs, int{TUTTI_VERSION});
  }
  const auto hello = Reader{body}.get<Hello>();
  if (hello.size < 1 || hello.size > TUTTI_MAX_RANKS || hello.rank < 0 || hello.rank >= hello.size) {
    fail(TUTTI_ERROR_MISMATCH, "a process claims rank {} of {}; ranks run from 0 to size - 1", hello.rank, hello.size);
  }
  return hello;
}

Bytes Frame::encode() const {
  if (body.size() > kLargestFrame) {
    fail(TUTTI_ERROR_UNSUPPORTED, "a control message of {} bytes is over the limit of {}; use fewer ranks", body.size(),
         kLargestFrame);
  }
  const FrameHeader header{kFrameMagic, kind, topic, static_cast<bool>(file), static_cast<std::uint32_t>(body.size())};
  Bytes bytes(sizeof header + body.size());
  std::memcpy(bytes.data(), &header, sizeof header);
  if (!body.empty()) std::memcpy(&bytes[sizeof header], body.data(), body.size());
  return bytes;
}

void FrameParser::add(std::span<const std::byte> bytes) {
  buffer_.erase(buffer_.begin(), buffer_.begin() + static_cast<std::ptrdiff_t>(std::exchange(start_, 0)));
  buffer_.insert(buffer_.end(), bytes.begin(), bytes.end());
}

std::optional<Frame> FrameParser::next() {
  const auto rest = std::span{buffer_}.subspan(start_);
  if (rest.empty()) {
    buffer_ = Bytes{};
    start_ = 0;
    return std::nullopt;
  }
  if (rest.size() < sizeof(FrameHeader)) return std::nullopt;
  const auto header = Reader{rest}.get<FrameHeader>();
  broken_ = broken_ || header.magic != kFrameMagic || header.kind >= FrameKind::kCount ||
            header.body_bytes > largest_body_ || (header.has_file != 0 && files_.empty());
  if (broken_ || rest.size() - sizeof header < header.body_bytes) return std::nullopt;
  const auto body = rest.subspan(sizeof header, header.body_bytes);
  Frame frame{header.kind, header.topic, Bytes{body.begin(), body.end()}};
  if (header.has_file != 0) {
    frame.file = std::move(files_.front());
    files_.pop_front();
  }
  start_ += sizeof header + header.body_bytes;
  return frame;
}

Bytes encode_error(const Error& error) {
  return Writer{}.put(error.status()).put_text(std::string_view{error.what()}.substr(0, kLongestErrorText)).take();
}

Error blame_rank(std::int32_t rank, const Error& error) {
  return {error.status(), fmt::format("rank {}: {}", rank, error.what())};
}

Error other_protocol() {
  return {TUTTI_ERROR_MISMATCH, "the meeting point speaks another protocol; run one release on all ranks"};
}

Error server_lost(std::string_view host) {
  return {
      TUTTI_ERROR_PEER_LOST,
      fmt::format("{}, which holds the meeting point, died or was cut off before all ranks had joined; see its output",
                  host)};
}

Error decode_error(std::span<const std::byte> body) {
  Reader reader{body};
  const auto status = reader.get<tutti_status_t>();
  return {status > TUTTI_IN_PROGRESS ? status : TUTTI_ERROR_INTERNAL, reader.get_text()};
}

std::vector<Contact> decode_contacts(std::span<const std::byte> body) {
  std::vector<Contact> contacts;
  contacts.reserve(body.size() / sizeof(Contact));
  for (Reader reader{body}; !reader.empty();) contacts.push_back(reader.get<Contact>());
  return contacts;
}

}  // namespace tutti::transport
