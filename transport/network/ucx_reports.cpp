#include "transport/network/ucx_reports.hpp"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>

#include "base/text.hpp"

namespace tutti::transport {

std::string printed_by(const std::function<void(std::FILE*)>& print) {
  char* text = nullptr;
  std::size_t bytes = 0;
  std::FILE* const stream = ::open_memstream(&text, &bytes);
  if (stream == nullptr) throw std::bad_alloc{};
  print(stream);
  (void)std::fclose(stream);
  const std::unique_ptr<char, decltype(&std::free)> owner{text, std::free};
  return {text, bytes};
}

// "#   lane[0]:  2:rc_verbs/mlx5_0:1.0 md[1]  -> md[1]/ib/sysdev[255] rma_bw#0 am"
UcxRoute UcxRoute::read(std::string_view endpoint_info) {
  UcxRoute route;
  for (const std::string_view line : split_at(endpoint_info, '\n')) {
    const auto words = split_at(line, ' ');
    if (words.size() < 3 || !words[1].starts_with("lane[")) continue;
    std::string_view lane = words[2].substr(0, words[2].rfind('.'));
    lane.remove_prefix(lane.find(':') + 1);
    append_item(route.lanes, lane);
    const bool on_card = !lane.starts_with("tcp/") && lane.find(':') != std::string_view::npos;
    route.uses_card = route.uses_card || on_card;
    route.card_moves_payloads =
        route.card_moves_payloads || (on_card && line.find(" rma_bw#") != std::string_view::npos);
  }
  return route;
}

// "#      resource 2  :  md 1  dev 2  flags -- rc_verbs/mlx5_0:1"
std::optional<unsigned> memory_domain_of(std::string_view port, std::string_view context_info) {
  for (const std::string_view line : split_at(context_info, '\n')) {
    const auto words = split_at(line, ' ');
    const auto label = std::ranges::find(words, "md");
    if (words.end() - label < 2 || words[1] != "resource" || words.back().substr(words.back().find('/') + 1) != port)
      continue;
    if (const auto number = parse_integer(*(label + 1))) return static_cast<unsigned>(*number);
  }
  return std::nullopt;
}

}  // namespace tutti::transport
