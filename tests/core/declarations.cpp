// Which declarations of collectives a registry takes.
#include "tests/core/vendor.hpp"

using namespace tutti::test;

namespace {

struct Fault {
  std::string words;
  void (*spoil)(Vendor&);
};

Outcome add(const RegistryHandle& registry, const Vendor& vendor) {
  return outcome_of(tutti_registry_add_module(registry.get(), &vendor.table));
}

}  // namespace

TEST_SUITE_BEGIN("declarations");

TEST_CASE("a wrong declaration is refused with its fault") {
  const std::vector<Fault> faults{
      {"`collectives` is null", [](Vendor& v) { v.table.collectives = nullptr; }},
      {"the limit is 4096", [](Vendor& v) { v.table.collective_count = 4097; }},
      {"collectives[1].struct_size", [](Vendor& v) { v.table.collective_count = 2; }},
      {"name of collective 0 is missing", [](Vendor& v) { v.collectives[0].name = nullptr; }},
      {"name of collective 0", [](Vendor& v) { v.collectives[0].name = "Tally"; }},
      {"is a standard one", [](Vendor& v) { v.collectives[0].name = "gather"; }},
      {"\"tally\" is listed twice", [](Vendor& v) { v.collectives[v.table.collective_count++] = v.collectives[0]; }},
      {"no `prepare`", [](Vendor& v) { v.collectives[0].prepare = nullptr; }},
      {"has no buffers", [](Vendor& v) { v.collectives[0].buffer_count = 0; }},
      {"`buffers` is null", [](Vendor& v) { v.collectives[0].buffers = nullptr; }},
      {"buffers[2].struct_size", [](Vendor& v) { v.buffers[2].struct_size = 0; }},
      {"name of buffer 1 of tally is missing", [](Vendor& v) { v.buffers[1].name = nullptr; }},
      {"name of buffer 2 of tally", [](Vendor& v) { v.buffers[2].name = "two words"; }},
      {"flags that this release does not know", [](Vendor& v) { v.buffers[1].flags |= 16U; }},
      {"neither read nor written", [](Vendor& v) { v.buffers[2].flags = TUTTI_BUFFER_OPTIONAL; }},
      {"cannot be optional", [](Vendor& v) { v.buffers[0].flags |= TUTTI_BUFFER_OPTIONAL; }},
      {"allows no type", [](Vendor& v) { v.buffers[1].dtypes = std::uint64_t{1} << 40U; }},
      {"wrong alignment", [](Vendor& v) { v.buffers[1].alignment = 256; }},
      {"wrong alignment", [](Vendor& v) { v.buffers[1].alignment = 24; }},
      {"\"values\" of tally is listed twice", [](Vendor& v) { v.buffers[2].name = "values"; }},
      {"must declare it", [](Vendor& v) { v.table.collective_count = 0; }},
      {"pattern", [](Vendor& v) { v.variants[0].pattern = "all_reduce"; }},
      {"must be native", [](Vendor& v) { v.variants[0].flags = 0; }}};
  for (const Fault& fault : faults) {
    Vendor vendor;
    fault.spoil(vendor);
    expect_error(add(make_registry(), vendor), TUTTI_ERROR_MODULE, {fault.words});
  }
}

TEST_CASE("a native variant of a declared collective may narrow and use multicast, and nothing more") {
  const auto add_with = [](std::uint32_t flag) {
    Vendor vendor;
    vendor.variants[0].flags = TUTTI_VARIANT_OWN_LAUNCH | flag;
    return add(make_registry(), vendor);
  };
  for (const std::uint32_t flag : {TUTTI_VARIANT_PEER_SEND, TUTTI_VARIANT_PEER_RECV, TUTTI_VARIANT_BATCHES,
                                   TUTTI_VARIANT_IN_PLACE, TUTTI_VARIANT_OWN_STAGING, TUTTI_VARIANT_PRESCALES})
    expect_error(add_with(flag), TUTTI_ERROR_MODULE, {"serves a declared collective"});
  expect_error(add_with(TUTTI_VARIANT_ON_HOST), TUTTI_ERROR_MODULE, {"only a composite serves"});
  CHECK(add_with(TUTTI_VARIANT_NARROWS | TUTTI_VARIANT_MULTICAST).status == TUTTI_OK);
}

TEST_CASE("two modules share a collective only if they declare the same buffers") {
  const Vendor first{"first"};
  const RegistryHandle registry = make_registry();
  REQUIRE(add(registry, first).status == TUTTI_OK);
  const std::vector<Fault> faults{
      {"other buffers", [](Vendor& v) { v.buffers[2].name = "more"; }},
      {"other buffers", [](Vendor& v) { v.buffers[1].flags = TUTTI_BUFFER_WRITTEN; }},
      {"other buffers", [](Vendor& v) { v.buffers[1].dtypes = 1U << TUTTI_I32; }},
      {"other buffers", [](Vendor& v) { v.collectives[0].buffer_count = 2; }},
      {"the pattern gather", [](Vendor& v) { v.table.collective_count = 0, v.variants[0].pattern = "gather"; }}};
  for (const Fault& fault : faults) {
    Vendor other{"other"};
    fault.spoil(other);
    expect_error(add(registry, other), TUTTI_ERROR_MODULE, {fault.words, "\"first\"", "rename"});
  }
  Vendor alike{"alike"};
  alike.buffers[0].alignment = 0;
  CHECK(add(registry, alike).status == TUTTI_OK);
}
