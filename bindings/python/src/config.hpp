#pragma once

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <tutti/inspect.h>

#include <memory>

#include "errors.hpp"

namespace tutti::python {

/// Keys and values, in the form of the C API.
class Params {
 public:
  using Pairs = std::vector<std::pair<std::string, std::string>>;

  explicit Params(Pairs pairs = {}) : pairs_{std::move(pairs)} {
    for (const auto& [key, value] : pairs_) params_.push_back({c_string(key), c_string(value)});
  }
  Params(Params&&) = default;  // Moving a vector leaves its strings where they are.
  Params& operator=(Params&&) = default;
  ~Params() = default;

  [[nodiscard]] const tutti_param_t* data() const { return params_.data(); }
  [[nodiscard]] std::uint32_t size() const { return static_cast<std::uint32_t>(params_.size()); }

  /// The library would read no further than a NUL.
  static const char* c_string(const std::string& text) {
    if (text.find('\0') != std::string::npos) refuse("a name or value has a NUL after \"{}\"; remove it", text.c_str());
    return text.c_str();
  }

 private:
  Pairs pairs_;
  std::vector<tutti_param_t> params_;
};

/// A set of modules.
struct Registry {
  std::unique_ptr<tutti_registry_t, decltype(&tutti_registry_destroy)> handle{nullptr, tutti_registry_destroy};
};

struct Config {
  tutti_comm_config_t fields{};
  Params settings;
  nb::object registry;
};

/// Frees a text of <tutti/inspect.h>.
inline nb::bytes take_text(char* text) {
  const std::unique_ptr<char, decltype(&tutti_text_free)> owned{text, tutti_text_free};
  return nb::bytes{text};
}

/// What selection depends on.
struct Model {
  std::unique_ptr<tutti_model_t, decltype(&tutti_model_destroy)> handle;
};

}  // namespace tutti::python
