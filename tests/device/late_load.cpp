// An executable of its own, since it must not link libtutti.
#include <dlfcn.h>
#include <doctest/doctest.h>
#include <tutti/tutti.h>

#include <array>

#include "tests/support/driver_table.hpp"
#include "tests/support/loaded_driver.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/skip.hpp"

namespace device = tutti::device;

#define TEST_FIND(library, name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))

TEST_CASE("device memory allocated before the library was loaded is known as device memory") {
  const tutti::test::LoadedDriver driver;
  const device::TestDriver& cuda = driver.table;
  device::Context context = nullptr;
  if (!driver.usable || cuda.primary_context_retain(&context, 0) != 0) return tutti::test::skip("no GPU");
  REQUIRE(cuda.context_push(context) == 0);
  const std::array<float, 3> input{1, 2, 3};
  device::Address memory = 0;
  REQUIRE(cuda.mem_alloc(&memory, sizeof input) == 0);
  REQUIRE(cuda.memcpy_async(memory, device::address_of(input.data()), sizeof input, nullptr) == 0);
  REQUIRE(cuda.stream_synchronize(nullptr) == 0);

  REQUIRE(dlopen("libtutti.so.0", RTLD_NOW | RTLD_NOLOAD) == nullptr);
  void* const library = dlopen((tutti::test::build_folder() + "/bindings/c/libtutti.so.0").c_str(), RTLD_NOW);
  REQUIRE(library != nullptr);
  // A host rank, whose CPU would fault if it took the pointer for its own.
  const tutti_comm_config_t config{.struct_size = sizeof config, .home = TUTTI_HOME_HOST};
  tutti_id_t id;
  tutti_comm_t* comm = nullptr;
  std::array<float, 3> output{};
  REQUIRE(TEST_FIND(library, tutti_id_create)(&id) == TUTTI_OK);
  REQUIRE(TEST_FIND(library, tutti_comm_create)(&id, 0, 1, &config, &comm) == TUTTI_OK);
  CHECK(TEST_FIND(library, tutti_all_reduce)(comm, device::pointer_to(memory), output.data(), 3, TUTTI_F32, TUTTI_SUM,
                                             nullptr, nullptr) == TUTTI_OK);
  CHECK((output == input));
  CHECK(TEST_FIND(library, tutti_comm_destroy)(comm) == TUTTI_OK);
  CHECK(cuda.mem_free(memory) == 0);
}
