#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <map>
#include <vector>

#include "base/deadline.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "transport/network/courier.hpp"
#include "transport/network/ucx_library.hpp"

namespace tutti::transport {
namespace {

constexpr unsigned kLetterId = 0;
constexpr unsigned kParcelId = 1;
/// Holds the largest slot, so that a parcel is one write to the socket and one copy out of UCX.
constexpr const char* kTcpSegment = "260K";

template <typename Handle>
using UcxOwner = std::unique_ptr<std::remove_pointer_t<Handle>, void (*)(Handle)>;

/// Letters and parcels are UCX's active messages.
class UcxCourier final : public Courier {
 public:
  UcxCourier(const Options& options, Recipient& recipient)
      : ucx_{UcxLibrary::load(options.library)}, rank_{options.rank}, recipient_{recipient} {
    const UcxLogScope scope{rank_};
    create_context(options);
    const ucp_worker_params_t parameters{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                         .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucp_worker_h worker = nullptr;
    check(ucx_.ucp_worker_create(context_.get(), &parameters, &worker), "create a worker");
    worker_.reset(worker);
    listen_for<kLetterId>();
    listen_for<kParcelId>();

    ucp_address_t* address = nullptr;
    std::size_t length = 0;
    check(ucx_.ucp_worker_get_address(worker, &address, &length), "give its address");
    address_.assign(reinterpret_cast<std::byte*>(address), reinterpret_cast<std::byte*>(address) + length);
    ucx_.ucp_worker_release_address(worker, address);
  }
  UcxCourier(const UcxCourier&) = delete;
  UcxCourier& operator=(const UcxCourier&) = delete;

  ~UcxCourier() override {
    const UcxLogScope scope{rank_};
    closing_ = true;
    const ucp_request_param_t force{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE};
    for (auto& [peer, route] : routes_) {
      void* request = route.endpoint == nullptr ? nullptr : ucx_.ucp_ep_close_nbx(route.endpoint, &force);
      if (UCS_PTR_IS_PTR(request)) errands_.push_back({request});
    }
    for (const Deadline limit{500}; !errands_.empty() && !limit.passed();) {
      ucx_.ucp_worker_progress(worker_.get());
      finish_errands();
    }
    for (const Errand& errand : errands_) ucx_.ucp_request_free(errand.request);
    worker_.reset();
    context_.reset();
  }

  [[nodiscard]] const Bytes& address() const override { return address_; }

  void connect(std::int32_t peer, std::span<const std::byte> address) override {
    const UcxLogScope scope{rank_};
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
    if (const ucs_status_t status = ucx_.ucp_ep_create(worker_.get(), &parameters, &route.endpoint); status != UCS_OK) {
      route.endpoint = nullptr;
      return report(peer, status);
    }
    if (log_enabled(TUTTI_LOG_INFO))
      log(TUTTI_LOG_INFO, rank_, "reaches rank {} by {}", peer, lanes_of(route.endpoint));
  }

  void send_letter(std::int32_t peer, Bytes& letter) override {
    if (void* request = send(peer, kLetterId, {}, letter, UCP_AM_SEND_FLAG_EAGER)) {
      errands_.push_back({request, std::exchange(letter, {}), peer});
    }
    letter.clear();
  }

  void send_parcel(std::int32_t peer, Bytes label, std::span<const std::byte> payload) override {
    if (void* request = send(peer, kParcelId, label, payload, 0)) errands_.push_back({request, std::move(label), peer});
  }

  bool progress() override {
    const UcxLogScope scope{rank_};
    const bool happened = ucx_.ucp_worker_progress(worker_.get()) != 0;
    const bool finished = finish_errands();
    if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
    return happened || finished;
  }

 private:
  struct Route {
    UcxCourier* courier;
    std::int32_t peer;
    ucp_ep_h endpoint = nullptr;
  };
  /// A request under way, with the bytes that it needs.
  struct Errand {
    void* request;
    Bytes bytes;
    std::int32_t peer = -1;
    bool fetches = false;
  };

  void check(ucs_status_t status, const char* action) const {
    if (status == UCS_OK) return;
    fail(TUTTI_ERROR_SYSTEM, "UCX could not {} ({}); check TUTTI_INTERFACE, TUTTI_NIC and any UCX_ variables", action,
         describe(status));
  }

  [[nodiscard]] std::string describe(ucs_status_t status) const {
    const std::string detail = UcxLogScope::last_error();
    return fmt::format("{}{}{}", ucx_.ucs_status_string(status), detail.empty() ? "" : ": ", detail);
  }

  void create_context(const Options& options) {
    ucp_config_t* raw = nullptr;
    check(ucx_.ucp_config_read(nullptr, nullptr, &raw), "read its settings");
    const UcxOwner<ucp_config_t*> config{raw, ucx_.ucp_config_release};
    const auto prefer = [&](const std::string& name, const std::string& value) {
      if (std::getenv(("UCX_" + name).c_str()) != nullptr) return;  // NOLINT(concurrency-mt-unsafe)
      ucx_.ucp_config_modify(raw, name.c_str(), value.c_str());
      // Older releases know a transport's settings without its prefix.
      if (name.starts_with("TCP_")) ucx_.ucp_config_modify(raw, name.substr(4).c_str(), value.c_str());
    };
    const bool rdma = !options.nic.empty();
    prefer("TLS", rdma ? "ib,tcp" : "tcp");
    prefer("NET_DEVICES", rdma ? options.nic + "," + options.interface : options.interface);
    prefer("TCP_TX_SEG_SIZE", kTcpSegment);
    prefer("TCP_RX_SEG_SIZE", kTcpSegment);
    prefer("MEMTYPE_CACHE", "n");  // All payloads are in host memory.
    if (!rdma) {
      // Credit has already made room for a parcel, and a rendezvous over TCP costs more than the copy that it saves.
      prefer("RNDV_THRESH", "inf");
      prefer("ZCOPY_THRESH", "16K");
    }
    const ucp_params_t parameters{.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_AM};
    ucp_context_h context = nullptr;
    check(ucx_.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &parameters, raw, &context), "start");
    context_.reset(context);
  }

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
    check(ucx_.ucp_worker_set_am_recv_handler(worker_.get(), &handler), "take a message handler");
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
    guarded([&] { recipient_.lose_route(peer, describe(status)); });
  }

  void receive_parcel(std::span<const std::byte> label, void* data, std::size_t bytes, bool announced_only) {
    std::byte* place = recipient_.place_parcel(label, bytes);
    if (place == nullptr) return;
    void* request = nullptr;
    if (announced_only) {
      const ucp_request_param_t parameters{};
      request = ucx_.ucp_am_recv_data_nbx(worker_.get(), data, place, bytes, &parameters);
    } else {
      std::memcpy(place, data, bytes);
    }
    // A fetch that fails also fails the route, whose handler reports it.
    if (UCS_PTR_IS_PTR(request)) errands_.push_back({request, Bytes{label.begin(), label.end()}, -1, true});
    if (request == nullptr) recipient_.take_parcel(label);
  }

  /// Returns the request, if the bytes are still needed.
  void* send(std::int32_t peer, unsigned id, std::span<const std::byte> header, std::span<const std::byte> data,
             std::uint32_t flags) {
    const UcxLogScope scope{rank_};
    ucp_ep_h endpoint = routes_.at(peer).endpoint;
    if (endpoint == nullptr) return nullptr;
    const ucp_request_param_t parameters{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = flags};
    void* request =
        ucx_.ucp_am_send_nbx(endpoint, id, header.data(), header.size(), data.data(), data.size(), &parameters);
    if (UCS_PTR_IS_ERR(request)) report(peer, UCS_PTR_STATUS(request));
    return UCS_PTR_IS_PTR(request) ? request : nullptr;
  }

  bool finish_errands() {
    return 0 != std::erase_if(errands_, [&](const Errand& errand) {
             const ucs_status_t status = ucx_.ucp_request_check_status(errand.request);
             if (status == UCS_INPROGRESS) return false;
             ucx_.ucp_request_free(errand.request);
             if (status == UCS_OK && errand.fetches) guarded([&] { recipient_.take_parcel(errand.bytes); });
             if (status != UCS_OK && errand.peer >= 0) report(errand.peer, status);
             return true;
           });
  }

  /// Such as "rc_verbs/mlx5_0:1", from the lines "lane[0]:  2:rc_verbs/mlx5_0:1.0 md[1] ..." that all releases print.
  [[nodiscard]] std::string lanes_of(ucp_ep_h endpoint) const {
    std::string text(8192, '\0');
    if (std::FILE* stream = ::fmemopen(text.data(), text.size(), "w")) {
      ucx_.ucp_ep_print_info(endpoint, stream);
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

  UcxLibrary ucx_;
  std::int32_t rank_;
  Recipient& recipient_;
  UcxOwner<ucp_context_h> context_{nullptr, ucx_.ucp_cleanup};
  UcxOwner<ucp_worker_h> worker_{nullptr, ucx_.ucp_worker_destroy};
  Bytes address_;
  std::map<std::int32_t, Route> routes_;
  std::vector<Errand> errands_;
  std::exception_ptr thrown_;
  bool closing_ = false;
};

}  // namespace

std::unique_ptr<Courier> Courier::over_ucx(const Options& options, Recipient& recipient) {
  return std::make_unique<UcxCourier>(options, recipient);
}

}  // namespace tutti::transport
