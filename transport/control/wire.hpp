/// @file
/// What the control plane sends. Whoever dials sends a secret; after that, both sides send frames.
/// A rank probes the rendezvous server, says hello and is admitted. Rank 0 then gets all contacts and passes them on.
#pragma once

#include <tutti/tutti.h>

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.hpp"
#include "base/file_descriptor.hpp"
#include "transport/control/address.hpp"

namespace tutti::transport {

[[nodiscard]] std::uint64_t random_word();

struct Secret {
  std::array<std::uint64_t, 2> words{};

  [[nodiscard]] static Secret random() { return {{random_word(), random_word()}}; }
  [[nodiscard]] static Secret from_token(std::string_view token);
  /// In constant time.
  [[nodiscard]] bool matches(const Secret& other) const {
    return ((words[0] ^ other.words[0]) | (words[1] ^ other.words[1])) == 0;
  }
};

/// The content of an id.
struct RendezvousInfo {
  Address address;  ///< Only a port, if there is a host name.
  Secret secret;
  bool from_launcher = false;  ///< The rendezvous server may open later, and serves one rendezvous after another.
  bool is_public = false;      ///< A launcher's rendezvous server may listen off loopback.
  std::uint8_t ports = 1;      ///< It is at the first free one of this many ports in a row.
  std::uint64_t job = 0;       ///< A hash of all that the launcher names the job by.
  /// Looked up as the ranks meet. An id with one means nothing to another process.
  std::string host_name;
  /// Other addresses of the rendezvous server, best first and at the same port. An id keeps as many as fit.
  std::vector<Address> alternatives;

  [[nodiscard]] tutti_id_t encode() const;
  [[nodiscard]] static RendezvousInfo decode(const tutti_id_t& id);
  /// The server's host and port, as the user gave them.
  [[nodiscard]] std::string root() const;
};

/// Asks whether a listener is the caller's rendezvous server. It commits to nothing, so a rank may try several at once.
struct Probe {
  std::uint64_t job = 0;
  std::uint64_t root = 0;  ///< A hash of RendezvousInfo::root().
  std::int32_t rank = 0;
  Address resolved;  ///< What the caller resolved that to. No family if it only guesses that this is the machine.
};

/// How to reach a rank, and where it thinks it is.
struct Contact {
  std::uint64_t local_name = 0;  ///< Of its abstract Unix socket.
  std::uint64_t machine = 0;     ///< Its machine_key().
  std::uint64_t process = 0;     ///< Its process_key().
  Address address;
  std::uint32_t unused = 0;
};

struct Hello {
  std::int32_t version = TUTTI_VERSION;
  std::int32_t rank = 0;
  std::int32_t size = 0;
  std::int32_t time_left_ms = -1;  ///< How much longer the rank waits; negative for ever.
  /// Without an address, if the rank is on the rendezvous server's machine and cannot tell which one the others reach.
  Contact contact;
  Address dialled;  ///< Where the rank found the rendezvous server.
  std::uint32_t unused = 0;

  [[nodiscard]] static Hello decode(std::span<const std::byte> body);
};

/// The rendezvous server's answer to a hello.
struct Admission {
  Secret secret;  ///< For this communicator's own connections.
  std::uint64_t identity = 0;
  std::uint64_t stay = 1;  ///< 0: hang up, since the rendezvous server is short of descriptors.
};

enum class FrameKind : std::uint8_t {
  kRefused,    ///< The secret was wrong. A rendezvous server may add its RendezvousInfo::job.
  kHello,      ///< A Hello, to the rendezvous server.
  kAdmitted,   ///< An Admission.
  kHost,       ///< The rank in whose process the rendezvous server is.
  kContacts,   ///< All ranks' contacts, to rank 0.
  kJoined,     ///< The rank needs the rendezvous server no more.
  kGreeting,   ///< The sender's rank; the first frame each way between ranks.
  kMessage,    ///< For the frame's topic.
  kFailure,    ///< An error.
  kLost,       ///< A rank that vanished, and how that was noticed.
  kLeft,       ///< A rank that said goodbye.
  kGoodbye,    ///< Whether the sender's messages came by this connection, and whether its process is exiting.
  kAsk,        ///< From outside the job: a rendezvous server gives the next two, a rank the third.
  kPresence,   ///< A byte for each rank: whether it has arrived.
  kDirectory,  ///< A running communicator's secret and contacts.
  kReport,     ///< A rank's text for ask_job().
  kProbe,      ///< A Probe: a rank's first frame to the rendezvous server, which gives one of the next two.
  kWelcome,    ///< The rank may say hello.
  kOtherJob,   ///< The rendezvous server is not the caller's.
  kListenAt,   ///< An Address for a hello that had none; the rank then says hello again. No family: any will do.
  kGiveUp,     ///< In place of a hello: the size, and the error that keeps the rank away.
  kSilent,     ///< A rank that has not answered the news of a failure.
  kAwake,      ///< Such a rank, which has answered after all.
  kRecovery,   ///< The sender's rank; in place of a greeting, on a connection for recovery.
  kRenounce,   ///< The sender's rank. It may vote to go on without the receiver. It needs no greeting before it.
  kCount
};

struct Frame {
  FrameKind kind = FrameKind::kMessage;
  std::uint8_t topic = 0;
  Bytes body;
  FileDescriptor file;

  /// Header and body.
  [[nodiscard]] Bytes encode() const;
};

inline constexpr std::size_t kLargestFrame = std::size_t{1} << 28U;
inline constexpr std::size_t kLargestRendezvousFrame = 32768;

/// Cuts a stream into frames. It holds no more memory than the bytes that have really come.
class FrameParser {
 public:
  explicit FrameParser(std::size_t largest_body) : largest_body_{largest_body} {}

  void add(std::span<const std::byte> bytes);
  void add(FileDescriptor file) { files_.push_back(std::move(file)); }
  [[nodiscard]] std::optional<Frame> next();
  /// The stream is not made of our frames.
  [[nodiscard]] bool broken() const { return broken_; }

 private:
  std::size_t largest_body_;
  Bytes buffer_;
  std::size_t start_ = 0;
  std::deque<FileDescriptor> files_;
  bool broken_ = false;
};

[[nodiscard]] Bytes encode_error(const Error& error);
/// One rank's own error, as the others should read it.
[[nodiscard]] Error blame_rank(std::int32_t rank, const Error& error);
[[nodiscard]] Error other_protocol();
/// `host` names the process that the rendezvous server was in.
[[nodiscard]] Error server_lost(std::string_view host);
[[nodiscard]] Error decode_error(std::span<const std::byte> body);
[[nodiscard]] std::vector<Contact> decode_contacts(std::span<const std::byte> body);

template <typename T>
[[nodiscard]] Frame frame_of(FrameKind kind, const T& value) {
  return {.kind = kind, .body = Writer{}.put(value).take()};
}
[[nodiscard]] inline Frame failure_frame(const Error& error) {
  return {.kind = FrameKind::kFailure, .body = encode_error(error)};
}

}  // namespace tutti::transport
