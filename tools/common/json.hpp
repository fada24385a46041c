#pragma once

#include <nlohmann/json.hpp>

#include "common/api.hpp"

namespace tutti::tools {

using Json = nlohmann::ordered_json;

[[nodiscard]] inline std::string json_text(const Json& document) {
  return document.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

/// A value as a person reads it: texts without quotes, and nothing for null.
[[nodiscard]] inline std::string plain_text(const Json& value) {
  if (value.is_null()) return "";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

[[nodiscard]] inline Json describe_system() {
  char* text = nullptr;
  require(tutti_describe_system(nullptr, &text));
  return Json::parse(Text{text}.get());
}

}  // namespace tutti::tools
