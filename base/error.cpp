#include "base/error.hpp"

#include <new>
#include <system_error>

namespace tutti {
namespace {

/// Made as the library loads and never destroyed, since copying an error needs no memory but making one does.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const Error* const kOutOfMemory =
    new Error{TUTTI_ERROR_OUT_OF_MEMORY, "out of host memory; free some or raise the process's limit"};

}  // namespace

void throw_formatted(tutti_status_t status, fmt::string_view format, fmt::format_args arguments) {
  throw Error{status, fmt::vformat(format, arguments)};
}

std::string describe_errno(int error) { return std::generic_category().message(error); }

Error current_error() noexcept try {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return *kOutOfMemory;
  } catch (const std::system_error& error) {
    return {TUTTI_ERROR_SYSTEM, fmt::format("{}; check the process's limits on threads and files", error.what())};
  } catch (const std::exception& error) {
    return {TUTTI_ERROR_INTERNAL, fmt::format("{}; please report this", error.what())};
  } catch (...) {
    return {TUTTI_ERROR_INTERNAL, "a module or callback threw an exception; it must not"};
  }
} catch (...) {
  return *kOutOfMemory;
}

}  // namespace tutti
