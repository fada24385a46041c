#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <span>

#include "base/error.hpp"
#include "transport/network/ucx_sockets.hpp"

namespace tutti::transport {
namespace {

template <typename T>
T* loaded_at(Elf64_Addr address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr): ELF gives addresses as numbers.
}

/// Zero if there is none. The loader has already turned the offsets of tables into addresses.
Elf64_Xword dynamic_entry(const link_map& library, Elf64_Sxword tag) {
  for (const Elf64_Dyn* entry = library.l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag) return entry->d_un.d_val;
  }
  return 0;
}

/// Whether the loader made the page read-only once it had filled it in.
bool is_sealed(Elf64_Addr page) {
  const auto holds_page = [](dl_phdr_info* object, std::size_t /*size*/, void* argument) {
    const Elf64_Addr wanted = *static_cast<Elf64_Addr*>(argument);
    const auto page_of = [&](Elf64_Addr offset) {
      return (object->dlpi_addr + offset) & -static_cast<Elf64_Addr>(::getpagesize());
    };
    for (const Elf64_Phdr& part : std::span{object->dlpi_phdr, object->dlpi_phnum}) {
      if (part.p_type == PT_GNU_RELRO && page_of(part.p_vaddr) <= wanted &&
          wanted < page_of(part.p_vaddr + part.p_memsz))
        return 1;
    }
    return 0;
  };
  return ::dl_iterate_phdr(holds_page, &page) != 0;
}

void store_in_offset_table(Elf64_Addr slot, void* value) {
  const auto page_bytes = static_cast<Elf64_Addr>(::getpagesize());
  const Elf64_Addr page = slot & -page_bytes;
  const bool sealed = is_sealed(page);
  if (sealed && ::mprotect(loaded_at<void>(page), page_bytes, PROT_READ | PROT_WRITE) != 0) {
    fail(TUTTI_ERROR_SYSTEM, "cannot write a library's table of imports ({}); check the process's limits and sandbox",
         describe_errno(errno));
  }
  std::atomic_ref{*loaded_at<void*>(slot)}.store(value);
  if (sealed) ::mprotect(loaded_at<void>(page), page_bytes, PROT_READ);
}

}  // namespace

bool redirect_import(const void* member, std::string_view name, void* replacement) {
  Dl_info origin{};
  void* found = nullptr;
  if (::dladdr1(member, &origin, &found, RTLD_DL_LINKMAP) == 0) return false;
  const link_map& library = *static_cast<link_map*>(found);
  const auto* symbols = loaded_at<const Elf64_Sym>(dynamic_entry(library, DT_SYMTAB));
  const auto* names = loaded_at<const char>(dynamic_entry(library, DT_STRTAB));
  bool imported = false;
  // A library that was built with -fno-plt lists its calls in the second table.
  for (const auto& [table, bytes] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, std::pair{DT_RELA, DT_RELASZ}}) {
    for (const Elf64_Rela& relocation : std::span{loaded_at<const Elf64_Rela>(dynamic_entry(library, table)),
                                                  dynamic_entry(library, bytes) / sizeof(Elf64_Rela)}) {
      if (name != names + symbols[ELF64_R_SYM(relocation.r_info)].st_name) continue;
      store_in_offset_table(library.l_addr + relocation.r_offset, replacement);
      imported = true;
    }
  }
  return imported;
}

}  // namespace tutti::transport
