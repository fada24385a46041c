#include <fmt/core.h>

#include <map>

#include "commands.hpp"
#include "common/json.hpp"
#include "common/text.hpp"

namespace tutti::tools {
namespace {

void print_devices(const Json& system) {
  fmt::print("\nGPUs\n");
  if (system.at("gpus").empty()) fmt::print("  none: {}\n", plain_text(system.at("gpu_error")));
  for (const Json& gpu : system.at("gpus")) {
    const auto field = [&](const char* key) { return plain_text(gpu.at(key)); };
    fmt::print("  {}: {}, {}\n", field("ordinal"), field("name"), field("uuid"));
    fmt::print("     {} multiprocessors, NUMA node {}, {} peer slots{}{}\n", field("multiprocessors"),
               field("numa_node"), field("peer_slots"), field("nic").empty() ? "" : ", nearest card " + field("nic"),
               gpu.at("under_mps") == true ? ", under MPS" : "");
    std::map<std::string, Words> peers;
    for (const Json& peer : gpu.at("peers"))
      peers[plain_text(peer.at("link_class"))].push_back(plain_text(peer.at("ordinal")));
    for (const auto& [link, ordinals] : peers) fmt::print("     {} to {}\n", link, join(ordinals, ", "));
  }
  fmt::print("\nRDMA ports\n{}", system.at("nics").empty() ? "  none\n" : "");
  for (const Json& nic : system.at("nics")) {
    fmt::print("  {}, {} Gbit/s\n", plain_text(nic.at("name")), plain_text(nic.at("gigabits")));
  }
}

void print_link_costs(const Json& system) {
  fmt::print("\n{:<26} {:>9} {:>9}\n", "Links, as priced", "us a hop", "GB/s");
  for (const Json& cost : system.at("link_costs")) {
    fmt::print("  {:<15} {:<8} {:>9.2f} {:>9.1f}\n", plain_text(cost.at("link_class")), plain_text(cost.at("wire")),
               cost.at("hop_microseconds").get<double>(), cost.at("gigabytes_per_second").get<double>());
  }
}

void print_modules(const Json& system) {
  fmt::print("\nModules\n");
  for (const Json& module : system.at("modules")) {
    fmt::print("  {}, version {}, {} kernels: {}\n", plain_text(module.at("name")), plain_text(module.at("version")),
               module.at("kernels").size(), plain_text(module.at("path")));
    std::map<std::string, Words> served;
    for (const Json& variant : module.at("variants")) {
      const std::string name = plain_text(variant.at("name")) + (variant.at("lossy") == true ? " (lossy)" : "");
      served[name].push_back(plain_text(variant.at("collective")));
    }
    for (const auto& [name, collectives] : served) fmt::print("    {:<16} {}\n", name, join(collectives, ", "));
  }
  for (const Json& refusal : system.at("refused_modules")) fmt::print("  refused: {}\n", plain_text(refusal));
}

void print_settings(const Json& system) {
  fmt::print("\nSettings (= marks those that all ranks must share)\n");
  for (const Json& setting : system.at("settings")) {
    const std::string value = plain_text(setting.at("value"));
    fmt::print("{} {:<22} {:<10} {}\n", setting.at("agreed") == true ? '=' : ' ', plain_text(setting.at("name")),
               value.empty() ? "-" : value, plain_text(setting.at("meaning")));
  }
}

}  // namespace

int info_command(bool json) {
  const Json system = describe_system();
  if (json) {
    fmt::print("{}", json_text(system));
    return 0;
  }
  fmt::print("Tutti {}, on {} cores\n", plain_text(system.at("version")), plain_text(system.at("cores")));
  print_devices(system);
  print_link_costs(system);
  print_modules(system);
  print_settings(system);
  return 0;
}

}  // namespace tutti::tools
