// Checks a module's table, and answers questions about a checked one.
#include <algorithm>
#include <cstddef>
#include <string_view>

#include "base/abi_struct.hpp"
#include "base/error.hpp"
#include "core/select/reductions.hpp"
#include "core/select/registry.hpp"
#include "core/select/table_rows.hpp"

namespace tutti::core {
namespace {

constexpr std::size_t kMaxNameLength = 63;
constexpr std::uint64_t kMaxHomeStateBytes = std::uint64_t{1} << 30U;

void check_native_flags(const tutti_variant_t& variant) {
  constexpr std::uint32_t kPeerFlags = TUTTI_VARIANT_PEER_SEND | TUTTI_VARIANT_PEER_RECV;
  constexpr std::uint32_t kLaunchFlags = kPeerFlags | TUTTI_VARIANT_NARROWS | TUTTI_VARIANT_BATCHES |
                                         TUTTI_VARIANT_IN_PLACE | TUTTI_VARIANT_OWN_STAGING | TUTTI_VARIANT_PRESCALES |
                                         TUTTI_VARIANT_MULTICAST;
  const auto has = [&](std::uint32_t flags) { return (variant.flags & flags) != 0; };
  const auto refuse_if = [&](bool wrong, const char* fault) {
    if (wrong) fail(TUTTI_ERROR_MODULE, "variant \"{}\" {}", variant.name, fault);
  };
  refuse_if(!is_native(variant) && has(kLaunchFlags | TUTTI_VARIANT_COMPOSITE | TUTTI_VARIANT_ON_HOST),
            "has a flag for native variants; add TUTTI_VARIANT_OWN_LAUNCH");
  refuse_if(is_native(variant) && has(TUTTI_VARIANT_OWN_STEPS),
            "is native, so it has no steps; drop TUTTI_VARIANT_OWN_STEPS");
  refuse_if(is_composite(variant) && has(kLaunchFlags), "is a composite, which launches nothing; drop its later flags");
  refuse_if(has(TUTTI_VARIANT_BATCHES) && has(kPeerFlags), "cannot have both batches and peers' buffers; drop one");
  refuse_if(&pattern_of(variant) == &kDeclared &&
                (!is_native(variant) || has(kLaunchFlags & ~(TUTTI_VARIANT_NARROWS | TUTTI_VARIANT_MULTICAST))),
            "serves a declared collective, so it must be native, with no peers' buffers, batches or prescaling; mend "
            "its flags");
  refuse_if(is_on_host(variant) && has((kLaunchFlags | TUTTI_VARIANT_COMPOSITE) & ~TUTTI_VARIANT_PEER_SEND),
            "runs on the host, so it launches nothing and is no composite; drop those flags");
  refuse_if(is_on_host(variant) && &pattern_of(variant) == &kDeclared,
            "runs on the host, where only a composite serves a declared collective; make it one");
  if (!pattern_of(variant).uneven || is_on_host(variant)) return;
  refuse_if(has(TUTTI_VARIANT_COMPOSITE | TUTTI_VARIANT_BATCHES),
            "is a composite or has batches, which need blocks of equal length; give it plans");
  refuse_if(has(kPeerFlags) && !has(TUTTI_VARIANT_OWN_STAGING),
            "has peers' buffers, which the library stages only for blocks of equal length; give it "
            "TUTTI_VARIANT_OWN_STAGING");
}

void check_variant(const tutti_variant_t& variant, std::span<const tutti_variant_t> earlier, const Module& module) {
  check_table_name(variant.name, fmt::format("the name of variant {}", earlier.size()));
  check_table_name(variant.collective, fmt::format("the collective of variant \"{}\"", variant.name));
  constexpr std::uint32_t kKnownFlags = (2 * TUTTI_VARIANT_ON_HOST) - 1;
  if ((variant.flags & ~kKnownFlags) != 0) {
    fail(TUTTI_ERROR_MODULE, "variant \"{}\" has flags that this release does not know; upgrade libtutti",
         variant.name);
  }

  const Pattern* standard =
      find_collective(module, variant.collective) != nullptr ? &kDeclared : find_pattern(variant.collective);
  const Pattern* named = variant.pattern == nullptr ? standard : find_pattern(variant.pattern);
  if (named == nullptr) {
    fail(TUTTI_ERROR_MODULE,
         R"("{}" is a new collective, so variant "{}" must name a standard one as its `pattern`, or the module must )"
         "declare it in `collectives`",
         variant.collective, variant.name);
  }
  if (standard != nullptr && standard != named) {
    fail(TUTTI_ERROR_MODULE, "variant \"{}\" gives {} another pattern; leave `pattern` null", variant.name,
         variant.collective);
  }
  if (standard == nullptr && named->uneven) {
    fail(TUTTI_ERROR_MODULE, "\"{}\" cannot have the pattern {}, since tutti_call takes one count", variant.collective,
         named->name);
  }
  check_native_flags(variant);
  for (const tutti_variant_t& other : earlier) {
    if (std::string_view{other.name} == variant.name && is_native(other) != is_native(variant))
      fail(TUTTI_ERROR_MODULE, "\"{}\" names both a native variant and a plan variant; rename one", variant.name);
    if (std::string_view{other.collective} != variant.collective) continue;
    if (std::string_view{other.name} == variant.name) {
      fail(TUTTI_ERROR_MODULE, "variant \"{}\" is listed twice for {}", variant.name, variant.collective);
    }
    if (&pattern_of(other) != named) fail(TUTTI_ERROR_MODULE, "it gives \"{}\" two patterns", variant.collective);
  }
}

void check_kernel(const tutti_kernel_t& kernel, std::size_t index, const Module& module) {
  if (kernel.entry == nullptr || *kernel.entry == '\0') fail(TUTTI_ERROR_MODULE, "kernel {} has no `entry`", index);
  if (kernel.image == nullptr) fail(TUTTI_ERROR_MODULE, "kernel \"{}\" has no `image`", kernel.entry);
  if (kernel.dtype != TUTTI_ANY && !is_type(kernel.dtype)) {
    fail(TUTTI_ERROR_MODULE, "kernel \"{}\" names the unknown type {}", kernel.entry, kernel.dtype);
  }
  if (kernel.op != TUTTI_ANY && kernel.op != TUTTI_NO_OP && !is_op(kernel.op)) {
    fail(TUTTI_ERROR_MODULE, "kernel \"{}\" names the unknown op {}", kernel.entry, kernel.op);
  }
  if (kernel.variant != nullptr &&
      std::ranges::count(module.variants, std::string_view{kernel.variant}, &tutti_variant_t::name) == 0) {
    fail(TUTTI_ERROR_MODULE, R"(kernel "{}" names the unknown variant "{}")", kernel.entry, kernel.variant);
  }
}

std::shared_ptr<Module> copy_and_check(const tutti_module_t& given) {
  // The version comes first, since it says what the other fields mean.
  if (given.struct_size >= offsetof(tutti_module_t, kernel_abi_version) && given.abi_version != TUTTI_MODULE_ABI) {
    fail(TUTTI_ERROR_MODULE, "it has module ABI version {}, and this library has {}; rebuild it with these headers",
         given.abi_version, static_cast<int>(TUTTI_MODULE_ABI));
  }
  auto module = std::make_shared<Module>();
  tutti_module_t& table = module->table;
  table = read_struct(&given, "tutti_module_t");
  check_table_name(table.name, "the module's name");
  if (table.variant_count != 0 && table.estimate == nullptr)
    fail(TUTTI_ERROR_MODULE, "its `estimate` function is missing");
  if (table.variant_count == 0 && table.reduction_count == 0)
    fail(TUTTI_ERROR_MODULE, "it has no variants and no reductions");
  if (table.kernel_count != 0 && (table.kernel_abi_version == 0 || table.kernel_abi_version > TUTTI_KERNEL_ABI)) {
    fail(TUTTI_ERROR_MODULE, "it has kernel ABI version {}, and this library has 1 to {}; rebuild it with this kit",
         table.kernel_abi_version, static_cast<int>(TUTTI_KERNEL_ABI));
  }
  if (table.home_state_bytes > kMaxHomeStateBytes) {
    fail(TUTTI_ERROR_MODULE, "`home_state_bytes` is {}; the limit is {}", table.home_state_bytes, kMaxHomeStateBytes);
  }

  module->variants = read_rows(table.variants, table.variant_count, "variants");
  module->kernels = read_rows(table.kernels, table.kernel_count, "kernels");
  table.variants = module->variants.data();
  table.kernels = module->kernels.data();
  read_collectives(*module);
  read_reductions(*module);
  for (std::size_t i = 0; i < module->variants.size(); ++i) {
    check_variant(module->variants[i], std::span{module->variants}.first(i), *module);
    const bool native = is_native(module->variants[i]);
    const auto require = [](bool is_given, const char* name) {
      if (!is_given) fail(TUTTI_ERROR_MODULE, "its `{}` function is missing", name);
    };
    if (is_on_host(module->variants[i])) {
      require(table.advance != nullptr, "advance");
    } else {
      native ? require(table.enqueue != nullptr, "enqueue") : require(table.plan != nullptr, "plan");
    }
    // Its kernels need not be in the table.
    const bool launches = native && !is_composite(module->variants[i]) && !is_on_host(module->variants[i]);
    if (launches && (table.kernel_abi_version < 2 || table.kernel_abi_version > TUTTI_KERNEL_ABI)) {
      fail(TUTTI_ERROR_MODULE,
           "it launches kernels, but `kernel_abi_version` is {}; set it to this kit's TUTTI_KERNEL_ABI",
           table.kernel_abi_version);
    }
  }
  for (std::size_t i = 0; i < module->kernels.size(); ++i) check_kernel(module->kernels[i], i, *module);
  return module;
}

}  // namespace

void check_name(std::string_view name, std::string_view what, tutti_status_t status) {
  if (name.empty() || name.size() > kMaxNameLength ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string_view::npos) {
    fail(status, "{} is \"{}\"; use 1 to {} lower-case letters, digits and underscores", what,
         name.substr(0, 2 * kMaxNameLength), kMaxNameLength);
  }
}

std::shared_ptr<Module> check_module(const tutti_module_t* table) {
  if (table == nullptr) {
    fail(TUTTI_ERROR_MODULE, "it gave no table for module ABI version {}", static_cast<int>(TUTTI_MODULE_ABI));
  }
  try {
    return copy_and_check(*table);
  } catch (const Error& error) {
    throw Error{TUTTI_ERROR_MODULE, error.what()};  // A bad struct is the module's fault, not the caller's.
  }
}

std::string algorithm_name(const Module& module, const tutti_variant_t& variant) {
  return fmt::format("{}/{}", module.table.name, variant.name);
}

const Pattern& pattern_of(const tutti_variant_t& variant) {
  const Pattern* pattern = find_pattern(variant.pattern != nullptr ? variant.pattern : variant.collective);
  return pattern != nullptr ? *pattern : kDeclared;
}

bool is_native(const Module& module, const tutti_kernel_t& kernel) {
  return std::ranges::all_of(module.variants, [&](const tutti_variant_t& variant) {
    return is_native(variant) || (kernel.variant != nullptr && std::string_view{kernel.variant} != variant.name);
  });
}

const tutti_kernel_t* find_kernel(const Module& module, std::uint32_t variant, const tutti_call_facts_t& call,
                                  std::uint32_t wires) {
  const std::string_view name{module.variants[variant].name};
  const bool prescaled = (call.flags & TUTTI_FACT_PRESCALE) != 0;
  for (const tutti_kernel_t& kernel : module.kernels) {
    if ((kernel.dtype == TUTTI_ANY || kernel.dtype == call.dtype) &&
        (kernel.op == TUTTI_ANY || (kernel.op == call.op && !prescaled)) &&
        (kernel.wires == 0 || (wires & ~kernel.wires) == 0) && (kernel.variant == nullptr || name == kernel.variant)) {
      return &kernel;
    }
  }
  return nullptr;
}

}  // namespace tutti::core
