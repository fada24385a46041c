#include "transport/control/launcher.hpp"

#include <map>

#include "tests/control/job.hpp"

namespace tutti::test {
namespace {

using Variables = std::map<std::string, std::string>;

transport::Launch launch_with(Variables variables, const Settings& settings = {}) {
  return transport::read_launch(settings, [&](const char* name) { return variables[name]; });
}

std::string described(const transport::Launch& launch) {
  return fmt::format("{} {}/{} {}", launch.launcher, launch.rank, launch.size,
                     launch.root.substr(0, launch.root.rfind(':')));
}

TEST_CASE("each launcher's variables give the rank, the size and rank 0's host") {
  Variables variables{{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}};
  CHECK(described(launch_with(variables)) == " 0/1 ");  // A batch script is not a step.
  variables = {{"SLURM_PROCID", "5"}, {"SLURM_STEP_NUM_TASKS", "8"}, {"SLURM_STEP_NODELIST", "r[2,4]gpu[07-09],cpu3"}};
  CHECK(described(launch_with(variables)) == "Slurm 5/8 r2gpu07");
  variables.insert({{"OMPI_COMM_WORLD_RANK", "1"},
                    {"OMPI_COMM_WORLD_SIZE", "2"},
                    {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"},
                    {"PMIX_NAMESPACE", "77"}});
  CHECK(described(launch_with(variables)) == "Open MPI 1/2 127.0.0.1");
  variables.insert({{"RANK", "3"}, {"WORLD_SIZE", "4"}, {"MASTER_ADDR", "fd00::1"}, {"MASTER_PORT", "29500"}});
  CHECK(described(launch_with(variables)) == "torchrun 3/4 [fd00::1]");
  CHECK_FALSE(launch_with(variables).root.ends_with(":29500"));
  CHECK(described(launch_with(variables, launched_settings("head:1", 6, 7))) == "TUTTI_RANK 6/7 head");
}

TEST_CASE("a launcher that names no host needs TUTTI_ROOT, and bad numbers are refused by name") {
  const Variables mpich{{"PMI_RANK", "2"}, {"PMI_SIZE", "3"}};
  check_error(error_of([&] { (void)launch_with(mpich); }), TUTTI_ERROR_INVALID_ARGUMENT, "set TUTTI_ROOT");
  CHECK(described(launch_with(mpich, launched_settings("head:1", -1, -1))) == "MPICH 2/3 head");
  check_error(error_of([] { (void)launch_with({{"RANK", "4"}, {"WORLD_SIZE", "4"}}); }), TUTTI_ERROR_INVALID_ARGUMENT,
              "RANK is \"4\"");
  check_error(error_of([] { (void)launch_with({}, launched_settings("head:1", 0, -1)); }), TUTTI_ERROR_INVALID_ARGUMENT,
              "TUTTI_SIZE");
}

TEST_CASE("a real interface wins over bridges that are listed first, unless TUTTI_INTERFACE says otherwise") {
  const auto at = [](const char* host) { return transport::HostAndPort{host, 0}.resolve(); };
  const std::vector<transport::Interface> interfaces{{"lo", at("127.0.0.1")},     {"docker0", at("192.0.2.1")},
                                                     {"veth3f", at("192.0.2.2")}, {"eno1", at("2001:db8::1")},
                                                     {"eno1", at("192.0.2.3")},   {"eno2", at("192.0.2.4")}};
  const auto chosen = [&](const char* filter) {
    return transport::choose_interface(interfaces, filter).address.text();
  };
  CHECK(chosen("") == "192.0.2.3");
  CHECK(chosen("eno2, eno1") == "192.0.2.4");
  CHECK(chosen("^eno1") == "192.0.2.4");
  CHECK(chosen("^eno,docker") == "192.0.2.2");
  CHECK(chosen(" LO ") == "127.0.0.1");
  check_error(error_of([&] { chosen("ib"); }), TUTTI_ERROR_SYSTEM,
              "TUTTI_INTERFACE=\"ib\"; name one of these: lo 127.0.0.1");
}

}  // namespace
}  // namespace tutti::test
