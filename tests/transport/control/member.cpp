// One rank of a job that the script `addresses` starts: member [ID_FILE]. It joins, splits and shrinks, and prints the
// address at which it listened each time. With a file, rank 0 writes an id there and the others read it.
#include <fmt/core.h>
#include <tutti/tutti.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

namespace {

void must(tutti_status_t status) {
  if (status == TUTTI_OK) return;
  fmt::print("{}\n", tutti_last_error());
  std::fflush(stdout);
  std::_Exit(1);
}

void note_address(void* addresses, std::int32_t /*level*/, std::int32_t /*rank*/, const char* line) {
  const std::string text = line;
  if (text.find(" ranks from machine ") == std::string::npos) return;
  const std::size_t start = text.rfind(' ');
  *static_cast<std::string*>(addresses) += text.substr(start, text.rfind(':') - start);
}

tutti_id_t share_id(const std::string& path, int rank) {
  tutti_id_t id{};
  char* bytes = reinterpret_cast<char*>(&id);
  if (rank == 0) {
    must(tutti_id_create(&id));
    std::ofstream{path}.write(bytes, sizeof id);
  }
  while (!std::ifstream{path}.read(bytes, sizeof id)) std::this_thread::sleep_for(std::chrono::milliseconds{5});
  return id;
}

int number_in(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoi(value) : -1;
}

}  // namespace

int main(int argc, char** argv) {
  std::string addresses;
  must(tutti_log_set_callback(TUTTI_LOG_INFO, note_address, &addresses));
  const int rank = number_in("TUTTI_RANK");
  tutti_comm_t* comm = nullptr;
  if (argc > 1) {
    const tutti_id_t id = share_id(argv[1], rank);
    must(tutti_comm_create(&id, rank, number_in("TUTTI_SIZE"), nullptr, &comm));
  } else {
    must(tutti_comm_create_from_env(nullptr, &comm));
  }
  tutti_comm_t* reversed = nullptr;
  must(tutti_comm_split(comm, 0, -rank, nullptr, &reversed));
  tutti_comm_t* shrunk = nullptr;
  must(tutti_comm_shrink(comm, nullptr, 0, nullptr, &shrunk));
  for (tutti_comm_t* one : {shrunk, reversed, comm}) must(tutti_comm_destroy(one));
  must(tutti_log_set_callback(TUTTI_LOG_OFF, nullptr, nullptr));
  fmt::print("at{}\n", addresses);
}
