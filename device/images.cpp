#include "device/images.hpp"

#ifdef TUTTI_HAS_KERNELS
extern "C" const unsigned long long tutti_generic_image[];  // NOLINT(modernize-avoid-c-arrays)
extern "C" const unsigned long long tutti_bulk_image[];     // NOLINT(modernize-avoid-c-arrays)
#else
constexpr const char* tutti_generic_image = "";
constexpr const char* tutti_bulk_image = "";
#endif

namespace tutti::device {

const void* generic_image() { return tutti_generic_image; }
const void* bulk_image() { return tutti_bulk_image; }

}  // namespace tutti::device
