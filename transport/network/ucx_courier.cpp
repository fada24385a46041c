#include <sys/eventfd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <exception>
#include <list>
#include <map>
#include <vector>

#include "base/copy.hpp"
#include "base/deadline.hpp"
#include "base/file_descriptor.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/thread.hpp"
#include "transport/network/courier.hpp"
#include "transport/network/ucx_context.hpp"

namespace tutti::transport {
namespace {

constexpr unsigned kLetterId = 0;
constexpr unsigned kParcelId = 1;

// What UCX opens, with room to spare. Over RDMA it opens every card as it starts.
constexpr std::size_t kDescriptorsForTcp = 16;
constexpr std::size_t kDescriptorsForRdma = 48;
constexpr std::size_t kDescriptorsForRoute = 4;

/// In several places UCX aborts the process if it gets no descriptor, so it is called only if there are enough.
void require_descriptors(std::size_t count, std::int32_t rank) {
  std::vector<FileDescriptor> held;
  held.reserve(count);
  while (held.size() < count) {
    if (held.emplace_back(::eventfd(0, EFD_CLOEXEC))) continue;
    fail(TUTTI_ERROR_SYSTEM, "UCX needs {} more file descriptors, and rank {} could open only {} ({}); raise ulimit -n",
         count, rank, held.size() - 1, describe_errno(errno));
  }
}

/// Letters and parcels are UCX's active messages.
class UcxCourier final : public Courier {
 public:
  UcxCourier(const Options& options, Recipient& recipient) : ucx_{options}, rank_{options.rank}, recipient_{recipient} {
    const UcxContext::Scope scope{ucx_};
    const ucp_worker_params_t parameters{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                         .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucp_worker_h worker = nullptr;
    ucx_.check(ucx_->ucp_worker_create(ucx_.handle(), &parameters, &worker), "create a worker");
    worker_.reset(worker);
    listen_for<kLetterId>();
    listen_for<kParcelId>();

    ucp_address_t* address = nullptr;
    std::size_t length = 0;
    ucx_.check(ucx_->ucp_worker_get_address(worker, &address, &length), "give its address");
    const auto release = [&](ucp_address_t* own) { ucx_->ucp_worker_release_address(worker, own); };
    const std::unique_ptr<ucp_address_t, decltype(release)> owned{address, release};
    address_.assign(reinterpret_cast<std::byte*>(address), reinterpret_cast<std::byte*>(address) + length);
  }
  UcxCourier(const UcxCourier&) = delete;
  UcxCourier& operator=(const UcxCourier&) = delete;

  ~UcxCourier() override {
    closing_ = true;
    ucx_.set_closing(true);
    const UcxContext::Scope scope{ucx_};
    try {
      for (auto& [peer, route] : routes_) close(route);
      for (const Deadline limit{500}; !errands_.empty() && !limit.passed();) {
        ucx_->ucp_worker_progress(worker_.get());
        finish_errands();
      }
    } catch (...) {  // NOLINT(bugprone-empty-catch): destroying the worker ends whatever is left.
    }
    for (const Errand& errand : errands_) ucx_->ucp_request_free(errand.request);
    worker_.reset();
  }

  [[nodiscard]] const Bytes& address() const override { return address_; }
  [[nodiscard]] bool takes_gpu_memory() const override { return ucx_.gpu() != nullptr; }
  [[nodiscard]] bool caches_enrolments() const override { return ucx_.caches_enrolments(); }
  std::optional<MemoryRegistration> register_memory(std::span<std::byte> memory, bool on_gpu) override {
    return ucx_.register_memory(memory, on_gpu);
  }
  void deregister_memory(MemoryRegistration registration) override { ucx_.deregister_memory(registration); }

  void connect(std::int32_t peer, std::span<const std::byte> address) override {
    require_descriptors(kDescriptorsForRoute, rank_);
    const UcxContext::Scope scope{ucx_};
    Route& route = routes_.try_emplace(peer, Route{this, peer}).first->second;
    const auto on_error = [](void* argument, ucp_ep_h /*endpoint*/, ucs_status_t status) {
      const Route& failed = *static_cast<Route*>(argument);
      failed.courier->report(failed.peer, status);
    };
    const ucp_ep_params_t parameters{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                                   UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                                   UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                     .address = reinterpret_cast<const ucp_address_t*>(address.data()),
                                     .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                     .err_handler = {on_error, &route}};
    if (const ucs_status_t status = ucx_->ucp_ep_create(worker_.get(), &parameters, &route.endpoint);
        status != UCS_OK) {
      route.endpoint = nullptr;
      return report(peer, status);
    }
    if (log_enabled(TUTTI_LOG_INFO))
      log(TUTTI_LOG_INFO, rank_, "reaches rank {} by {}", peer, lanes_of(route.endpoint));
    // A peer's first message makes UCX answer on this route. If the answer has to queue, and the route then ends, UCX
    // 1.13 aborts. So the peer is told to send only once the route is open, which is when a flush ends.
    const ucp_request_param_t plain{};
    next_errand(Purpose::kOpen, peer);
    start(ucx_->ucp_ep_flush_nbx(route.endpoint, &plain));
  }

  void abandon(std::int32_t peer) override {
    const UcxContext::Scope scope{ucx_};
    // Otherwise the route stays: a peer that is still there would take its end for a fault.
    if (std::ranges::none_of(errands_, [&](const Errand& each) { return each.peer == peer && each.detour != nullptr; }))
      return;
    close(routes_.at(peer));
    ucx_.set_closing(true);
    ucx_->ucp_worker_progress(worker_.get());  // This closes its socket.
    ucx_.set_closing(false);
  }

  void send_letter(std::int32_t peer, Bytes& letter) override {
    const UcxContext::Scope scope{ucx_};
    Errand& errand = next_errand(Purpose::kSend, peer);
    errand.bytes.swap(letter);
    start(send(peer, kLetterId, {}, {errand.bytes}, UCP_AM_SEND_FLAG_EAGER));
  }

  void send_parcel(std::int32_t peer, std::span<const std::byte> label, const Cargo& cargo) override {
    const UcxContext::Scope scope{ucx_};
    Errand& errand = next_errand(Purpose::kSend, peer, label, cargo.detour);
    start(send(peer, kParcelId, errand.bytes, cargo, ucx_.parcel_flags(cargo)));
  }

  [[nodiscard]] bool holds_mail_for(std::int32_t peer) const override {
    return std::ranges::any_of(errands_,
                               [&](const Errand& each) { return each.purpose == Purpose::kSend && each.peer == peer; });
  }

  bool progress() override {
    const UcxContext::Scope scope{ucx_};
    const bool happened = ucx_->ucp_worker_progress(worker_.get()) != 0;
    const bool finished = finish_errands();
    if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
    return happened || finished;
  }

 private:
  enum class Purpose : std::uint8_t { kOpen, kSend, kFetch, kClose };
  static constexpr std::int32_t kNoPeer = -1;

  struct Route {
    UcxCourier* courier;
    std::int32_t peer;
    ucp_ep_h endpoint = nullptr;
    bool used = false;
  };
  /// A request, with the letter or label that it needs.
  struct Errand {
    void* request = nullptr;
    Bytes bytes;
    Purpose purpose = Purpose::kSend;
    std::int32_t peer = kNoPeer;  ///< Whose route fails with it.
    UserBufferTransfer* detour = nullptr;
  };

  template <unsigned kId>
  void listen_for() {
    const auto on_message = [](void* self, const void* header, std::size_t header_bytes, void* data, std::size_t bytes,
                               const ucp_am_recv_param_t* facts) {
      auto& courier = *static_cast<UcxCourier*>(self);
      const bool announced_only = (facts->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0;
      courier.guarded([&] {
        if (kId == kParcelId) {
          courier.receive_parcel({static_cast<const std::byte*>(header), header_bytes}, data, bytes, announced_only);
        } else if (!announced_only) {
          courier.recipient_.take_letter({static_cast<const std::byte*>(data), bytes});
        }
      });
      return UCS_OK;
    };
    const ucp_am_handler_param_t handler{
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = kId,
        .cb = on_message,
        .arg = this};
    ucx_.check(ucx_->ucp_worker_set_am_recv_handler(worker_.get(), &handler), "take a message handler");
  }

  /// No exception may unwind through UCX, so progress() throws it later.
  template <typename Action>
  void guarded(Action action) noexcept {
    try {
      if (!closing_) action();
    } catch (...) {
      if (!thrown_) thrown_ = std::current_exception();
    }
  }

  void report(std::int32_t peer, ucs_status_t status) noexcept {
    guarded([&] { recipient_.lose_route(peer, ucx_.describe(status)); });
  }

  void receive_parcel(std::span<const std::byte> label, void* data, std::size_t bytes, bool announced_only) {
    const std::optional<Cargo> cargo = recipient_.place_parcel(label, bytes);
    if (!cargo) return;
    next_errand(Purpose::kFetch, kNoPeer, label, cargo->detour);
    std::byte* place = cargo->bytes.data();
    if (announced_only) {
      const ucp_request_param_t parameters = UcxContext::parameters_for(*cargo);
      return start(ucx_->ucp_am_recv_data_nbx(worker_.get(), data, place, bytes, &parameters));
    }
    if (cargo->on_gpu) {
      ucx_.gpu()->copy(place, data, bytes);
    } else if (cargo->detour != nullptr && cargo->detour->past_cache.load(std::memory_order_relaxed)) {
      copy_past_cache(place, static_cast<const std::byte*>(data), bytes);
      finish_copies_past_cache();
    } else {
      std::memcpy(place, data, bytes);
    }
    start(nullptr);
  }

  ucs_status_ptr_t send(std::int32_t peer, unsigned id, std::span<const std::byte> header, const Cargo& cargo,
                        std::uint32_t flags) {
    Route& route = routes_.at(peer);
    if (route.endpoint == nullptr) return nullptr;
    // This makes UCX ask for that answer now, before any data can fill the socket.
    if (!std::exchange(route.used, true)) flags |= UCP_AM_SEND_FLAG_REPLY;
    ucp_request_param_t parameters = UcxContext::parameters_for(cargo);
    parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    parameters.flags = flags;
    return ucx_->ucp_am_send_nbx(route.endpoint, id, header.data(), header.size(), cargo.bytes.data(),
                                 cargo.bytes.size(), &parameters);
  }

  /// UCX then ends the route's requests.
  void close(Route& route) {
    if (route.endpoint == nullptr) return;
    const ucp_request_param_t force{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE};
    next_errand(Purpose::kClose, kNoPeer);
    start(ucx_->ucp_ep_close_nbx(std::exchange(route.endpoint, nullptr), &force));
  }

  /// Readies the errand that start() takes. Its memory stays in place, and is used again afterwards.
  Errand& next_errand(Purpose purpose, std::int32_t peer, std::span<const std::byte> label = {},
                      UserBufferTransfer* detour = nullptr) {
    if (spares_.empty()) spares_.emplace_back();
    Errand& errand = spares_.front();
    errand.bytes.assign(label.begin(), label.end());
    errand.purpose = purpose;
    errand.peer = peer;
    errand.detour = detour;
    return errand;
  }

  void start(ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) return finish(spares_.front(), UCS_PTR_STATUS(request));
    spares_.front().request = request;
    errands_.splice(errands_.end(), spares_, spares_.begin());
  }

  void finish(const Errand& errand, ucs_status_t status) {
    if (status != UCS_OK && errand.peer != kNoPeer) report(errand.peer, status);
    guarded([&] {
      if (errand.detour != nullptr) recipient_.end_detour(*errand.detour);
      if (errand.purpose == Purpose::kOpen && status == UCS_OK) recipient_.take_route(errand.peer);
      if (errand.purpose != Purpose::kFetch) return;
      if (status == UCS_OK) {
        recipient_.take_parcel(errand.bytes);
      } else {
        recipient_.lose_parcel(errand.bytes, ucx_.describe(status));
      }
    });
  }

  bool finish_errands() {
    const std::size_t before = errands_.size();
    for (auto next = errands_.begin(); next != errands_.end();) {
      const auto errand = next++;
      const ucs_status_t status = ucx_->ucp_request_check_status(errand->request);
      if (status == UCS_INPROGRESS) continue;
      ucx_->ucp_request_free(errand->request);
      finish(*errand, status);
      spares_.splice(spares_.begin(), errands_, errand);
    }
    return errands_.size() != before;
  }

  /// Such as "rc_verbs/mlx5_0:1", from the lines "lane[0]:  2:rc_verbs/mlx5_0:1.0 md[1] ..." that all releases print.
  [[nodiscard]] std::string lanes_of(ucp_ep_h endpoint) const {
    std::string text(8192, '\0');
    if (std::FILE* stream = ::fmemopen(text.data(), text.size(), "w")) {
      ucx_->ucp_ep_print_info(endpoint, stream);
      (void)std::fclose(stream);
    }
    std::string lanes;
    for (const std::string_view line : split_at(text, '\n')) {
      const auto words = split_at(line, ' ');
      if (words.size() < 3 || !words[1].starts_with("lane[")) continue;
      const std::string_view lane = words[2].substr(0, words[2].rfind('.'));
      lanes += fmt::format("{}{}", lanes.empty() ? "" : ", ", lane.substr(lane.find(':') + 1));
    }
    return lanes;
  }

  UcxContext ucx_;
  std::int32_t rank_;
  Recipient& recipient_;
  UcxOwner<ucp_worker_h> worker_{nullptr, ucx_->ucp_worker_destroy};
  Bytes address_;
  std::map<std::int32_t, Route> routes_;
  std::list<Errand> errands_;
  std::list<Errand> spares_;
  std::exception_ptr thrown_;
  bool closing_ = false;
};

}  // namespace

std::unique_ptr<Courier> Courier::over_ucx(const Options& options, Recipient& recipient) {
  require_descriptors(options.nic.empty() ? kDescriptorsForTcp : kDescriptorsForRdma, options.rank);
  std::unique_ptr<Courier> courier;
  std::exception_ptr thrown;
  // UCX starts a thread, which inherits from this one that it takes none of the caller's signals.
  start_thread("tutti-ucx", [&] {
    try {
      start_thread("tutti-ucx", [] {}).join();  // UCX aborts if there is no room for it.
      courier = std::make_unique<UcxCourier>(options, recipient);
    } catch (...) {
      thrown = std::current_exception();
    }
  }).join();
  if (thrown) std::rethrow_exception(thrown);
  return courier;
}

}  // namespace tutti::transport
