#include "tests/transport/topology/hwloc_xml.hpp"

#include <fmt/core.h>

namespace tutti::test {
namespace {

constexpr int kXmlGpus = 8;

std::string xml_sets(int mask) {
  return fmt::format(R"(cpuset="{0:#x}" complete_cpuset="{0:#x}" nodeset="{0:#x}" complete_nodeset="{0:#x}")", mask);
}

std::string xml_pci(int bus, const char* type) {
  return fmt::format(R"(pci_busid="0000:{:02x}:00.0" pci_type="{} [0000:0000] 00" pci_link_speed="0")", bus, type);
}

std::string xml_switch(int index) {
  const int bus = (index * 6) + 1;
  std::string xml = fmt::format(
      R"(<object type="Bridge" gp_index="{}" bridge_type="1-1" depth="1" bridge_pci="0000:[{:02x}-{:02x}]" {}>)",
      100 + index, bus + 1, bus + 5, xml_pci(bus, "0604 [10b5:8747]"));
  xml += fmt::format(R"(<object type="PCIDev" gp_index="{}" {}>)", 110 + index, xml_pci(bus + 1, "0207 [15b3:101b]"));
  xml +=
      fmt::format(R"(<object type="OSDev" gp_index="{}" name="mlx5_{}" osdev_type="3"/></object>)", 120 + index, index);
  for (const int gpu : {2 * index, (2 * index) + 1}) {
    xml += fmt::format(R"(<object type="PCIDev" gp_index="{}" {}>)", 130 + gpu,
                       xml_pci((gpu + 1) * 3, "0302 [10de:2330]"));
    xml += fmt::format(R"(<object type="OSDev" gp_index="{}" name="nvml{}" osdev_type="1"/></object>)", 200 + gpu, gpu);
  }
  return xml + "</object>";
}

std::string xml_nvlinks(const std::function<bool(int, int)>& nvlink) {
  std::string indexes;
  std::string values;
  for (int from = 0; from < kXmlGpus; ++from) {
    indexes += fmt::format("{} ", 200 + from);
    for (int to = 0; to < kXmlGpus; ++to) values += from == to || nvlink(from, to) ? "50000 " : "0 ";
  }
  return fmt::format(R"(<distances2 type="OSDev" nbobjs="{}" kind="9" name="NVLinkBandwidth" indexing="gp">)"
                     R"(<indexes length="{}">{}</indexes><u64values length="{}">{}</u64values></distances2>)",
                     kXmlGpus, indexes.size(), indexes, values.size(), values);
}

}  // namespace

std::string two_socket_xml(const std::function<bool(int, int)>& nvlink) {
  std::string xml =
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n"
      "<topology version=\"2.0\">\n";
  xml +=
      fmt::format(R"(<object type="Machine" os_index="0" gp_index="1" {} allowed_cpuset="0x3" allowed_nodeset="0x3">)",
                  xml_sets(3));
  for (const int package : {0, 1}) {
    const auto object = [&](const char* type, int index, const char* end) {
      return fmt::format(R"(<object type="{}" os_index="{}" gp_index="{}" {}{})", type, package, index + package,
                         xml_sets(1 << package), end);
    };
    xml += object("Package", 10, ">") + object("NUMANode", 20, "/>") + object("PU", 30, "/>");
    xml += fmt::format(
        R"(<object type="Bridge" gp_index="{}" bridge_type="0-1" depth="0" bridge_pci="0000:[{:02x}-{:02x}]">)",
        40 + package, (package * 12) + 1, (package * 12) + 12);
    xml += xml_switch(2 * package) + xml_switch((2 * package) + 1) + "</object></object>";
  }
  return xml + "</object>" + (nvlink != nullptr ? xml_nvlinks(nvlink) : "") + "</topology>\n";
}

}  // namespace tutti::test
