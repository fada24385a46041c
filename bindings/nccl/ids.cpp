#include "bindings/nccl/ids.hpp"

#include <bit>

#include "bindings/nccl/errors.hpp"
#include "bindings/nccl/settings.hpp"

namespace tutti::nccl {
namespace {

constexpr std::string_view kAddressMark = "COMM_ID=";

}  // namespace

ncclUniqueId open_meeting_point() {
  const Settings settings{nullptr};
  std::vector<tutti_param_t> storage;
  const tutti_comm_config_t config = settings.config(storage);
  tutti_id_t made{};
  check(tutti_id_create_with(&config, &made));
  return std::bit_cast<ncclUniqueId>(made);
}

ncclUniqueId id_of_address(std::string_view address) {
  ncclUniqueId id{};
  const std::size_t room = id.bytes.size() - kAddressMark.size();
  if (address.size() > room || address.find(':') == std::string_view::npos) {
    refuse(ncclInvalidArgument, "NCCL_COMM_ID is {}; set it to rank 0's host:port, in at most {} characters",
           in_quotes(address), room);
  }
  address.copy(id.bytes.data() + kAddressMark.copy(id.bytes.data(), kAddressMark.size()), room);
  return id;
}

std::string address_in(const ncclUniqueId& id) {
  const std::string_view text{id.bytes.data(), ::strnlen(id.bytes.data(), id.bytes.size())};
  return std::string{text.starts_with(kAddressMark) ? text.substr(kAddressMark.size()) : ""};
}

std::string naming_comm_id(std::string text, const std::string& address) {
  constexpr std::string_view kOwnName = "TUTTI_ROOT";
  if (address.empty()) return text;
  for (std::size_t at = text.find(kOwnName); at != std::string::npos; at = text.find(kOwnName, at)) {
    text.replace(at, kOwnName.size(), "NCCL_COMM_ID");
  }
  return fmt::format("{} (NCCL_COMM_ID is {})", text, in_quotes(address));
}

}  // namespace tutti::nccl
