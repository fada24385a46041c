#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::tools {

[[nodiscard]] std::string_view trim(std::string_view text);
/// Trimmed, in lower case, and with underscores for hyphens.
[[nodiscard]] std::string canonical_name(std::string_view text);
[[nodiscard]] std::string join(const std::vector<std::string>& words, std::string_view separator);
[[nodiscard]] std::string escape_xml(std::string_view text);
[[nodiscard]] std::string describe_errno(int error);

/// Reads "4096", "64K", "1.5 MiB" and the like. Every prefix is a power of 1,024.
[[nodiscard]] std::uint64_t parse_size(std::string_view text);
/// "64K" for a whole multiple; otherwise rounded, as "47.4M".
[[nodiscard]] std::string format_size(std::uint64_t bytes);
/// For prose: "64 KiB".
[[nodiscard]] std::string format_bytes(std::uint64_t bytes);

[[nodiscard]] std::string read_file(const std::string& path, std::size_t limit);
void write_file(const std::string& path, std::string_view text);

}  // namespace tutti::tools
