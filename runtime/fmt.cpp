// What libfmt.so would provide, compiled once. The other files keep to fmt's small header.
#undef FMT_SHARED
#define FMT_HEADER_ONLY
// fmt marks the functions of its library with this macro, and `used` makes the compiler emit them though they are
// inline.
#define FMT_API __attribute__((used))
#include <fmt/format.h>

#if FMT_VERSION < 110100
// The one function of the library that lacks the mark, until it ceased to be a template.
[[gnu::used]] static const auto kFormatToBuffer = &fmt::detail::vformat_to<char>;
#endif
