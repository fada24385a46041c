#include "transport/network/backend.hpp"

namespace tutti::transport {

std::unique_ptr<NetworkBackend> NetworkBackend::over_ucx(const Options& /*options*/, Handler& /*handler*/) {
  fail(TUTTI_ERROR_UNSUPPORTED,
       "ranks on different machines need UCX, and this libtutti was built without its headers; install them "
       "(libucx-dev on Debian and Ubuntu) and build again");
}

}  // namespace tutti::transport
