#include <doctest/doctest.h>

#include <string>

#include "tests/examples/examples.hpp"
#include "tests/support/checker.hpp"

namespace tutti::test {
namespace {

TEST_CASE("the native all-reduces are exact on plain and registered buffers, and on windows" *
          doctest::test_suite("native-examples")) {
  if (!can_run_native_examples()) return;
  for (const int ranks : scaled<std::vector<int>>({3}, {2, 3}, {2, 3, 8})) {
    run_ranks({.ranks = ranks, .machines = 1}, [](const Rank& rank) {
      for (const std::string name : {"barrier_all_reduce", "flag_all_reduce"}) {
        const RegistryHandle registry = with_example(name);
        const Comm comm{rank, {.registry = registry.get()}};
        for (const Memory memory : {Memory::kDevice, Memory::kChunks, Memory::kDeviceWindow}) {
          Checker checker{rank, comm, 1 << 20, memory};
          for (const Buffer* buffer : {&checker.send(), &checker.recv()}) {
            tutti_registration_t* registration = nullptr;  // It goes with the communicator.
            if (memory == Memory::kChunks && rank.index != 1)
              expect_ok(tutti_buffer_register(comm, buffer->data(), buffer->capacity(), &registration));
          }
          for (const bool in_place : {false, true})
            checker.map_without_launch({.count = 200'003, .algorithm = name, .in_place = in_place});
          rank.barrier();
          std::uint64_t seed = 0;
          for (const tutti_dtype_t dtype : {TUTTI_F32, TUTTI_F16, TUTTI_BF16}) {
            for (const std::size_t count : {0, 1, 1021, 4096, 200'003}) {
              ++seed;
              checker.check({.count = count,
                             .dtype = dtype,
                             .algorithm = name,
                             .in_place = (seed + (memory != Memory::kDeviceWindow ? rank.index : 0)) % 3 == 0,
                             .misaligned = seed % 2 == 0,
                             .seed = seed});
            }
          }
        }
      }
    });
  }
}

}  // namespace
}  // namespace tutti::test
