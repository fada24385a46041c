#include "transport/control/launcher.hpp"

#include <map>

#include "base/text.hpp"
#include "tests/transport/control/loopback.hpp"

namespace tutti::test {
namespace {

using Variables = std::map<std::string, std::string>;

/// `ancestors` are the environments of the parent, its parent and so on.
transport::Launch launch_with(Variables variables, const Settings& settings = {},
                              std::vector<Variables> ancestors = {}) {
  std::size_t next = 0;
  const auto ancestry = [&]() -> transport::Environment {
    if (next == ancestors.size()) return nullptr;
    return [&older = ancestors[next++]](const char* name) { return older[name]; };
  };
  return transport::read_launch(settings, [&](const char* name) { return variables[name]; }, ancestry);
}

/// "A=1 B=2". A later value replaces an earlier one, as a launcher's does.
Variables variables_in(const std::string& text) {
  Variables variables;
  for (const std::string_view entry : split_at(text, ' ')) {
    variables[std::string{entry.substr(0, entry.find('='))}] = entry.substr(entry.find('=') + 1);
  }
  return variables;
}

std::string of_pod() { return "RANK=2 WORLD_SIZE=3 MASTER_ADDR=pod0 MASTER_PORT=23456 "; }
std::string of_torchrun() {
  return "RANK=3 WORLD_SIZE=4 LOCAL_RANK=3 LOCAL_WORLD_SIZE=4 MASTER_ADDR=a MASTER_PORT=29500 TORCHELASTIC_RUN_ID=x ";
}
std::string of_mpirun() {
  return "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=2 PMIX_NAMESPACE=7 PMIX_RANK=1 ";
}
std::string of_srun() {
  return "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_STEP_NODELIST=n[1-2] SLURM_JOB_ID=9 SLURM_STEP_ID=0 ";
}
std::string of_pmi_port() { return "PMI_ID=0 PMI_PORT=n1:4000 MPI_LOCALNRANKS=1 "; }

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
  variables.insert(
      {{"RANK", "3"}, {"LOCAL_RANK", "0"}, {"WORLD_SIZE", "4"}, {"MASTER_ADDR", "fd00::1"}, {"MASTER_PORT", "29500"}});
  CHECK(described(launch_with(variables)) == "torchrun 3/4 [fd00::1]");
  CHECK_FALSE(launch_with(variables).root.ends_with(":29500"));
  CHECK(described(launch_with(variables, launched_settings("head:1", 6, 7))) == "TUTTI_RANK 6/7 head");
}

std::string chosen_among(const std::string& text) { return described(launch_with(variables_in(text))); }

TEST_CASE("the innermost launcher wins, however launchers nest") {
  const std::map<std::string, std::string> launchers{
      {of_torchrun(), "torchrun 3/4 127.0.0.1"}, {of_mpirun(), "Open MPI 1/2 127.0.0.1"}, {of_srun(), "Slurm 5/8 n1"}};
  for (const auto& [inner, expected] : launchers) {
    for (const std::string& outer : {of_pod(), of_torchrun(), of_mpirun(), of_srun(), of_pmi_port()}) {
      CAPTURE(outer);
      const Variables all = variables_in(outer + inner);
      CHECK(described(launch_with(all, {}, {all, variables_in(outer)})) == expected);
    }
    const std::string tutti_run = "TUTTI_RANK=0 TUTTI_SIZE=1 ";
    Settings settings = launched_settings("head:1", 0, 1);
    const Variables all = variables_in(tutti_run + inner);
    CHECK(described(launch_with(all, settings, {variables_in(tutti_run)})) == expected);
    CHECK(described(launch_with(all, settings, {variables_in(inner)})) == "TUTTI_RANK 0/1 head");
    settings.apply(std::vector<tutti_param_t>{{"TUTTI_RANK", "0"}});
    CHECK(described(launch_with(all, settings, {variables_in(tutti_run)})) == "TUTTI_RANK 0/1 head");
  }
}

TEST_CASE("where no ancestor can be read, stale variables lose to a launcher's whole set") {
  for (const char* stale : {"RANK=0 WORLD_SIZE=1 LOCAL_RANK=0 ", "RANK=x WORLD_SIZE=y ", "WORLD_SIZE=64 ", "RANK=9 ",
                            "PMI_SIZE=3 ", "PMIX_RANK=5 ", "RANK=0 WORLD_SIZE=2 "}) {
    CHECK(chosen_among(stale + of_mpirun()) == "Open MPI 1/2 127.0.0.1");
    CHECK(chosen_among(stale + of_srun()) == "Slurm 5/8 n1");
  }
  CHECK(chosen_among(of_pod() + of_mpirun()) == "Open MPI 1/2 127.0.0.1");
  CHECK(chosen_among(of_srun() + of_torchrun()) == "torchrun 3/4 127.0.0.1");
  CHECK(chosen_among(of_srun() + "PMI_RANK=5 PMI_SIZE=8") == "MPICH 5/8 n1");
  CHECK(chosen_among(of_pod() + "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3") == "torchrun 2/3 pod0");
}

TEST_CASE("a script that copies the launcher's numbers into RANK changes nothing") {
  CHECK(described(launch_with(variables_in(of_mpirun() + "RANK=1 WORLD_SIZE=2 LOCAL_RANK=1"), {},
                              {variables_in(of_mpirun())})) == "Open MPI 1/2 127.0.0.1");
  const std::string by_hand = "TUTTI_RANK=2 TUTTI_SIZE=3 ";
  CHECK(described(launch_with(variables_in(by_hand + of_pod()), launched_settings("head:1", 2, 3),
                              {variables_in(by_hand)})) == "TUTTI_RANK 2/3 head");
}

TEST_CASE("a process that is one of many never becomes a job of one") {
  const auto refused = [](const std::string& text, const char* words) {
    check_error(error_of([&] { (void)chosen_among(text); }), TUTTI_ERROR_INVALID_ARGUMENT, words);
  };
  refused(of_pmi_port(), "set TUTTI_SIZE");
  refused(of_srun() + of_pmi_port(), "-pmi-port");
  refused("RANK=0 WORLD_SIZE=1 PMIX_RANK=0", "set TUTTI_SIZE");
  refused("WORLD_SIZE=2", "RANK is not set");
  refused("RANK=1 LOCAL_RANK=1", "WORLD_SIZE is not set");
  refused("PMI_RANK=0", "PMI_SIZE is not set");
  refused("SLURM_PROCID=3", "SLURM_STEP_NUM_TASKS is not set");
  CHECK(described(launch_with(variables_in(of_pmi_port()), launched_settings("head:1", -1, 4))) == "MPICH 0/4 head");
  CHECK(chosen_among(of_pod() + of_srun() + "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1") == "torchrun 2/3 pod0");
}

TEST_CASE("a process that runs alone is a job of one") {
  for (const char* text : {"", "RANK=16", "WORLD_SIZE=1", "PMIX_RANK=0 OMPI_MCA_ess=singleton",
                           "SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_STEP_ID=4294967290"}) {
    CHECK(chosen_among(text) == " 0/1 ");
  }
  CHECK(launch_with(variables_in(of_srun() + "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1")).size == 1);
}

TEST_CASE("all that names a job tells it from others, and nothing that differs among its machines") {
  const auto differs = [](const std::string& base, const char* change) {
    const Settings settings = launched_settings("head:1", -1, -1);
    return launch_with(variables_in(base), settings).job != launch_with(variables_in(base + change), settings).job;
  };
  for (const char* change :
       {"MASTER_PORT=1", "MASTER_ADDR=b", "TORCHELASTIC_RUN_ID=y", "TORCHELASTIC_RESTART_COUNT=1"}) {
    CHECK(differs(of_torchrun(), change));
  }
  for (const char* change : {"SLURM_JOB_ID=1", "SLURM_STEP_ID=1", "SLURM_RESTART_COUNT=1"})
    CHECK(differs(of_srun(), change));
  CHECK(differs(of_mpirun(), "PMIX_NAMESPACE=8"));
  CHECK_FALSE(differs(of_torchrun() + "LOCAL_WORLD_SIZE=2 ", "TORCHELASTIC_RESTART_COUNT=1 MASTER_ADDR=localhost"));
  CHECK_FALSE(differs(of_mpirun() + "OMPI_COMM_WORLD_LOCAL_SIZE=1 ", "PMIX_SERVER_URI2=other"));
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
  const auto at = [](const char* host) { return transport::HostAndPort{host, 0}.resolve_all().front(); };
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
