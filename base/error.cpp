#include "base/error.hpp"

#include <new>
#include <system_error>

namespace tutti {

void throw_formatted(tutti_status_t status, fmt::string_view format, fmt::format_args arguments) {
  throw Error{status, fmt::vformat(format, arguments)};
}

std::string describe_errno(int error) { return std::generic_category().message(error); }

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {TUTTI_ERROR_OUT_OF_MEMORY, "out of host memory; free some or raise the process's limit"};
  } catch (const std::system_error& error) {
    return {TUTTI_ERROR_SYSTEM, fmt::format("{}; check the process's limits on threads and files", error.what())};
  } catch (const std::exception& error) {
    return {TUTTI_ERROR_INTERNAL, fmt::format("{}; please report this", error.what())};
  } catch (...) {
    return {TUTTI_ERROR_INTERNAL, "a module or callback threw an exception; it must not"};
  }
}

}  // namespace tutti
