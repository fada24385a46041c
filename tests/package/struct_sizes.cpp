// Callers built with older and newer headers pass shorter and longer structs.
#include <doctest/doctest.h>
#include <tutti/inspect.h>

#include <cstddef>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

namespace {

/// Memory of exactly `size` bytes, so that AddressSanitizer sees any access past it.
template <typename T>
class Sized {
 public:
  Sized(const T& known, uint32_t size, unsigned char rest) : bytes_(size, rest) {
    std::memcpy(bytes_.data(), &known, size < sizeof known ? size : sizeof known);
    std::memcpy(bytes_.data(), &size, sizeof size);
  }
  [[nodiscard]] T* get() { return reinterpret_cast<T*>(bytes_.data()); }
  [[nodiscard]] unsigned char last_byte() const { return bytes_.back(); }

 private:
  std::vector<unsigned char> bytes_;
};

using OwnedComm = std::unique_ptr<tutti_comm_t, decltype(&tutti_comm_destroy)>;

OwnedComm create_alone(const tutti_comm_config_t* config, tutti_status_t expected = TUTTI_OK) {
  tutti_comm_t* comm = nullptr;
  CHECK(tutti_comm_create_from_env(config, &comm) == expected);
  return {comm, tutti_comm_destroy};
}

bool asks_to_upgrade() { return std::string{tutti_last_error()}.find("upgrade libtutti") != std::string::npos; }

TEST_CASE("a config may be shorter, or longer with zeros") {
  const tutti_comm_config_t config{.home = TUTTI_HOME_HOST};
  CHECK(create_alone(Sized{config, offsetof(tutti_comm_config_t, device), 0}.get()) != nullptr);
  CHECK(create_alone(Sized{config, sizeof config + 8, 0}.get()) != nullptr);
  CHECK(create_alone(Sized{config, sizeof config + 8, 1}.get(), TUTTI_ERROR_INVALID_ARGUMENT) == nullptr);
  CHECK(asks_to_upgrade());
  CHECK(create_alone(&config, TUTTI_ERROR_INVALID_ARGUMENT) == nullptr);  // Its struct_size is 0.
}

TEST_CASE("options may be shorter, or longer with zeros") {
  const OwnedComm comm = create_alone(nullptr);
  const auto barrier = [&](const tutti_options_t* options) { return tutti_barrier(comm.get(), options, nullptr); };
  tutti_options_t options{.struct_size = offsetof(tutti_options_t, algorithm), .algorithm = "unknown"};
  CHECK(barrier(&options) == TUTTI_OK);
  options.struct_size = offsetof(tutti_options_t, send_window);
  CHECK(barrier(&options) == TUTTI_ERROR_INVALID_ARGUMENT);
  CHECK(barrier(Sized{tutti_options_t{}, 8, 0}.get()) == TUTTI_OK);
  CHECK(barrier(Sized{tutti_options_t{}, sizeof options + 8, 0}.get()) == TUTTI_OK);
  CHECK(barrier(Sized{tutti_options_t{}, sizeof options + 8, 1}.get()) == TUTTI_ERROR_INVALID_ARGUMENT);
  CHECK(asks_to_upgrade());
}

TEST_CASE("a struct is filled as far as it reaches, and later fields are zeroed") {
  const OwnedComm comm = create_alone(nullptr);
  tutti_comm_info_t shorter{.struct_size = offsetof(tutti_comm_info_t, home), .home = 77};
  REQUIRE(tutti_comm_info(comm.get(), &shorter) == TUTTI_OK);
  CHECK(shorter.size == 1);
  CHECK(shorter.home == 77);

  Sized longer{tutti_comm_info_t{}, sizeof(tutti_comm_info_t) + 8, 1};
  REQUIRE(tutti_comm_info(comm.get(), longer.get()) == TUTTI_OK);
  CHECK(longer.get()->home == TUTTI_HOME_HOST);
  CHECK(longer.last_byte() == 0);
}

}  // namespace
