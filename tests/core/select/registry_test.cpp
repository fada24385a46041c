#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <deque>

#include "tests/support/log_lines.hpp"
#include "tests/support/scratch_folder.hpp"
#include "tests/support/scripted_module.hpp"

namespace tutti::test {
namespace {

std::vector<std::string> names_in(const tutti_registry_t* registry) {
  std::vector<std::string> names;
  while (const auto* module = tutti_registry_module(registry, static_cast<uint32_t>(names.size()))) {
    names.emplace_back(module->name);
  }
  return names;
}

std::string file_of(const void* address) {
  Dl_info info{};
  REQUIRE(dladdr(address, &info) != 0);
  return info.dli_fname;
}

/// Links a bundled module into `folder`.
void link_bundled(const std::string& name, const ScratchFolder& folder) {
  const RegistryHandle bundled = make_registry(0);
  for (uint32_t i = 0; const auto* module = tutti_registry_module(bundled.get(), i); ++i) {
    if (module->name != name) continue;
    REQUIRE(symlink(file_of(module->name).c_str(), (folder.path() + "/" + name + ".so").c_str()) == 0);
  }
}

TEST_CASE("a table that breaks the module ABI is refused with the reason, and the rest keep working") {
  static const tutti_kernel_t kernel{sizeof kernel, TUTTI_ANY, TUTTI_ANY, 0, "other", "entry", "image"};
  const std::vector<std::pair<const char*, void (*)(ScriptedModule&)>> faults{
      {"module ABI version 2", [](ScriptedModule& bad) { bad.table.abi_version = 2; }},
      {"struct_size is 0", [](ScriptedModule& bad) { bad.table.struct_size = 0; }},
      {"\"good\" is a duplicate", [](ScriptedModule& bad) { bad.table.name = "good"; }},
      {"name is missing", [](ScriptedModule& bad) { bad.table.name = nullptr; }},
      {"lower-case", [](ScriptedModule& bad) { bad.table.name = "a/b"; }},
      {"`estimate` function is missing", [](ScriptedModule& bad) { bad.table.estimate = nullptr; }},
      {"`plan` function is missing", [](ScriptedModule& bad) { bad.table.plan = nullptr; }},
      {"no variants", [](ScriptedModule& bad) { bad.table.variant_count = 0; }},
      {"`variants` is null", [](ScriptedModule& bad) { bad.table.variants = nullptr; }},
      {"variants[0].struct_size", [](ScriptedModule& bad) { bad.variant.struct_size = 12; }},
      {"flags", [](ScriptedModule& bad) { bad.variant.flags = 1U << 30U; }},
      {"add TUTTI_VARIANT_OWN_LAUNCH", [](ScriptedModule& bad) { bad.variant.flags = TUTTI_VARIANT_NARROWS; }},
      {"`enqueue`", [](ScriptedModule& bad) { bad.variant.flags = TUTTI_VARIANT_OWN_LAUNCH; }},
      {"`pattern`", [](ScriptedModule& bad) { bad.variant.collective = "novel"; }},
      {"another pattern", [](ScriptedModule& bad) { bad.variant.pattern = "gather"; }},
      {"module \"good\" gives it all_reduce",
       [](ScriptedModule& bad) { bad.variant = {sizeof bad.variant, 0, "v", "fused", "gather"}; }},
      {"kernel ABI version 0", [](ScriptedModule& bad) { bad.table.kernel_count = 1; }},
      {"`kernel_abi_version` is 0",
       [](ScriptedModule& bad) {
         bad.variant.flags = TUTTI_VARIANT_OWN_LAUNCH;
         bad.table.enqueue = [](void*, void*, const tutti_services_t*, const tutti_batch_t*) { return "unused"; };
       }},
      {"unknown variant \"other\"",
       [](ScriptedModule& bad) {
         bad.table.kernel_abi_version = TUTTI_KERNEL_ABI;
         bad.table.kernels = &kernel;
         bad.table.kernel_count = 1;
       }},
  };
  ScriptedModule good{"good", "fused"};
  good.variant.pattern = "all_reduce";
  const RegistryHandle registry = make_registry();
  REQUIRE(tutti_registry_add_module(registry.get(), &good.table) == TUTTI_OK);
  for (const auto& [phrase, spoil] : faults) {
    ScriptedModule bad{"bad"};
    spoil(bad);
    expect_error(outcome_of(tutti_registry_add_module(registry.get(), &bad.table)), TUTTI_ERROR_MODULE, {phrase});
  }
  const ScriptedModule later{"another"};
  REQUIRE(tutti_registry_add_module(registry.get(), &later.table) == TUTTI_OK);
  CHECK(names_in(registry.get()) == std::vector<std::string>{"another", "good"});
}

TEST_CASE("a bundled module gives way to one that has its name, or the name of one of its collectives") {
  const auto check_displaces = [](const ScriptedModule& own, const char* bundled) {
    const RegistryHandle registry = make_registry(0);
    std::vector<std::string> expected = names_in(registry.get());
    REQUIRE(std::erase(expected, bundled) == 1);
    expected.emplace_back(own.table.name);
    std::ranges::sort(expected);
    REQUIRE(tutti_registry_add_module(registry.get(), &own.table) == TUTTI_OK);
    CHECK(names_in(registry.get()) == expected);
    const auto place = std::ranges::find(expected, own.table.name) - expected.begin();
    CHECK(tutti_registry_module(registry.get(), static_cast<uint32_t>(place))->variant_count == 1);
  };
  check_displaces(ScriptedModule{"shared"}, "shared");
  ScriptedModule router{"router", "experts_dispatch"};
  router.variant.pattern = "all_to_all";
  check_displaces(router, "experts");
}

TEST_CASE("tables from older and newer headers load") {
  const RegistryHandle registry = make_registry();
  ScriptedModule older{"older"};
  older.table.host_step = [](void*, const tutti_host_step_t*) {};
  older.table.struct_size = offsetof(tutti_module_t, state_create);
  REQUIRE(tutti_registry_add_module(registry.get(), &older.table) == TUTTI_OK);
  CHECK((tutti_registry_module(registry.get(), 0)->host_step == nullptr));

  struct NewerVariant {
    tutti_variant_t known;
    uint64_t added;
  };
  std::array<NewerVariant, 2> rows{
      {{{sizeof(NewerVariant), 0, "first", "gather"}, 0}, {{sizeof(NewerVariant), 0, "second", "gather"}, 1}}};
  ScriptedModule newer{"newer"};
  newer.table.variants = &rows[0].known;
  newer.table.variant_count = 2;
  expect_error(outcome_of(tutti_registry_add_module(registry.get(), &newer.table)), TUTTI_ERROR_MODULE,
               {"variants[1]", "upgrade libtutti"});
  rows[1].added = 0;
  REQUIRE(tutti_registry_add_module(registry.get(), &newer.table) == TUTTI_OK);
  CHECK(std::string{tutti_registry_module(registry.get(), 0)->variants[1].name} == "second");
}

TEST_CASE("a folder's bad files are refused by name, and its good ones load") {
  const ScratchFolder folder;
  link_bundled("ring", folder);
  const std::string junk = folder.write("junk.so", "not a shared object");
  REQUIRE(symlink(file_of(tutti_status_name(TUTTI_OK)).c_str(), (folder.path() + "/library.so").c_str()) == 0);

  const RegistryHandle registry = make_registry();
  expect_error(outcome_of(tutti_registry_add_path(registry.get(), folder.path().c_str())), TUTTI_ERROR_MODULE,
               {junk + " was refused: it cannot be loaded", "library.so was refused", "tutti_module_entry"});
  CHECK(names_in(registry.get()) == std::vector<std::string>{"ring"});
  CHECK(tutti_registry_refusal(registry.get(), 1) != nullptr);
  CHECK(tutti_registry_refusal(registry.get(), 2) == nullptr);
  expect_error(outcome_of(tutti_registry_add_path(registry.get(), (folder.path() + "/ring.so").c_str())),
               TUTTI_ERROR_MODULE, {"duplicate"});
}

TEST_CASE("a user's module takes the place of a bundled one of its name") {
  const RegistryHandle registry = make_registry(0);
  const std::vector<std::string> bundled = names_in(registry.get());
  std::deque<ScriptedModule> own;
  for (uint32_t i = 0; i < bundled.size(); ++i) {
    CAPTURE(bundled[i]);
    REQUIRE(tutti_registry_add_module(registry.get(), &own.emplace_back(bundled[i].c_str()).table) == TUTTI_OK);
    CHECK(tutti_registry_module(registry.get(), i)->user_data == own.back().table.user_data);
    expect_error(outcome_of(tutti_registry_add_module(registry.get(), &own.back().table)), TUTTI_ERROR_MODULE,
                 {"duplicate"});
  }
  CHECK(names_in(registry.get()) == bundled);
}

TEST_CASE("TUTTI_MODULE_PATH skips what it cannot use, and the system's description says why") {
  const ScratchFolder folder;
  link_bundled("ring", folder);  // Loaded already, which is no fault.
  const std::string junk = folder.write("junk.so", "");
  const std::string path = "::" + folder.path();
  const std::string text = describe_system({{"TUTTI_MODULE_PATH", path.c_str()}});
  CHECK(text.find(junk + " was refused") != std::string::npos);
  CHECK(text.find("ring.so was refused") == std::string::npos);
  CHECK(text.find(R"("name": "ring")") != std::string::npos);
  CHECK(text.find(R"("name": "TUTTI_TUNING_FILE")") != std::string::npos);
}

TEST_CASE("a module path that is missing or holds no module is a warning, and the bundled modules still serve") {
  const ScratchFolder folder;
  const std::string path = folder.path() + ":" + folder.path() + "/missing";
  const LogLines warnings;
  CHECK(ScriptedMachine{{.rank_count = 2}, {}, {{"TUTTI_MODULE_PATH", path.c_str()}}}.choice(float_call()) != "none");
  const std::string system = describe_system({{"TUTTI_MODULE_PATH", path.c_str()}, {"TUTTI_ALGORITHM", "rnig"}});
  for (const std::string& phrase :
       {folder.path() + " holds no file", std::string{"/missing was refused: the module path cannot be read"}}) {
    CAPTURE(phrase);
    CHECK(warnings.count({phrase}) == 2);
    CHECK(system.find(phrase) != std::string::npos);
  }
  CHECK(system.find("rnig\\\", which no loaded module has") != std::string::npos);
  CHECK(describe_system({{"TUTTI_ALGORITHM", "ring/flagged"}}).find(R"("warnings": [])") != std::string::npos);
}

}  // namespace
}  // namespace tutti::test
