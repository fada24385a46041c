#include <tutti/tutti.h>

#include <cstring>
#include <filesystem>

#include "tests/bindings/nccl/ranks.hpp"
#include "tests/support/process.hpp"
#include "tests/support/scratch_folder.hpp"

using namespace tutti::test;
using namespace tutti::nccl;

namespace {

std::string module_for_all_reduce() {
  NcclRanks ranks{3};
  std::array<int, 3> values{};
  REQUIRE_NCCL(ranks.grouped([&](int r, ncclComm_t comm) {
    ncclAllReduce(&values.at(r), &values.at(r), 1, ncclInt32, ncclSum, comm, nullptr);
  }));
  const std::string algorithm = last_algorithm(ranks.comms[0]);
  return algorithm.substr(0, algorithm.find('/'));
}

/// Makes a communicator of one rank, and gives its cap on channels, or minus the error.
int channels_with(void* config) {
  ncclUniqueId id{};
  ncclComm_t comm = nullptr;
  ncclResult_t result = ncclGetUniqueId(&id);
  if (result == ncclSuccess) result = ncclCommInitRankConfig(&comm, 1, id, 0, static_cast<ncclConfig_t*>(config));
  if (result != ncclSuccess) return -result;
  tutti_comm_info_t info{.struct_size = sizeof info};
  REQUIRE(tutti_comm_info(tutti_comm_of(comm), &info) == TUTTI_OK);
  REQUIRE_NCCL(ncclCommDestroy(comm));
  return static_cast<int>(info.channels);
}

}  // namespace

TEST_CASE_FIXTURE(OnHost, "configs of older and newer releases are read as far as they go") {
  struct Newer {
    ncclConfig_t known{.size = sizeof(Newer), .version = 23500, .maxCTAs = 1};
    std::array<int, 40> later{1, 2, 3};
  } newer;
  CHECK(channels_with(&newer) == 1);

  // On the heap and no longer than it says, so that a sanitizer sees a read past its end. Its padding is junk.
  const ncclConfig_t oldest{.size = 24, .version = 21400, .blocking = 1, .cgaClusterSize = -7};
  std::vector<char> bytes(oldest.size);
  std::memcpy(bytes.data(), &oldest, bytes.size());
  CHECK(channels_with(bytes.data()) == channels_with(nullptr));

  for (ncclConfig_t bad : {ncclConfig_t{.magic = 0}, ncclConfig_t{.size = 0}, ncclConfig_t{.blocking = 2},
                           ncclConfig_t{.minCTAs = 4, .maxCTAs = 2}, ncclConfig_t{.maxCTAs = 0}}) {
    CHECK(channels_with(&bad) == -ncclInvalidArgument);
    CHECK(last_error_has("config"));
  }
}

TEST_CASE_FIXTURE(OnHost, "NCCL_ALGO prefers a module, for all collectives or for one") {
  const std::string automatic = module_for_all_reduce();
  for (const auto& [text, module] : std::vector<std::pair<const char*, std::string>>{{"Ring", "ring"},
                                                                                     {"NVLS,Tree,Ring", "tree"},
                                                                                     {"ring;AllReduce:tree", "tree"},
                                                                                     {"ring;broadcast:tree", "ring"},
                                                                                     {"^ring", automatic}}) {
    const ScopedVariable algorithm{"NCCL_ALGO", text};
    CHECK(module_for_all_reduce() == module);
  }
  const ScopedVariable nccl{"NCCL_ALGO", "tree"};
  const ScopedVariable tutti{"TUTTI_ALGORITHM", "ring"};
  CHECK(module_for_all_reduce() == "ring");
}

TEST_CASE_FIXTURE(OnHost, "other NCCL_ variables reach Tutti, and bad ones are refused by name") {
  SUBCASE("NCCL_SOCKET_IFNAME") {
    const ScopedVariable interface{"NCCL_SOCKET_IFNAME", "no_such_card"};
    CHECK(channels_with(nullptr) < 0);
    CHECK(last_error_has("no_such_card"));
  }
  SUBCASE("NCCL_MAX_CTAS") {
    const ScopedVariable most{"NCCL_MAX_CTAS", "1"};
    CHECK(channels_with(nullptr) == 1);
    const ScopedVariable junk{"NCCL_MAX_CTAS", "many"};
    CHECK(channels_with(nullptr) == -ncclInvalidUsage);
    CHECK(last_error_has("NCCL_MAX_CTAS"));
  }
  SUBCASE("NCCL_DEBUG") {
    const ScratchFolder folder;
    const std::string path = folder.write("log", "");
    const ScopedVariable where{"NCCL_DEBUG_FILE", path.c_str()};
    CHECK(channels_with(nullptr) > 0);
    CHECK(std::filesystem::file_size(path) == 0);
    const ScopedVariable level{"NCCL_DEBUG", "info"};
    CHECK(channels_with(nullptr) > 0);
    CHECK(std::filesystem::file_size(path) > 0);
  }
}
