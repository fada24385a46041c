#!/bin/bash
# The C++ runtime belongs to the caller.
#
# usage: runtime.sh TUTTI LIBTUTTI LIBRARY...  The rest are the drop-in and the modules.
source "$(dirname "$0")/checks.sh"
tutti=$1
libtutti=$(realpath "$2")

brings_no_runtime() {
  ldd "$1" >"$work/loaded"
  nm -D "$1" >"$work/symbols"
  ! grep -E 'lib(stdc\+\+|c\+\+|gcc_s|fmt)\.| (_Z|_Unwind|__gxx|__cxa_(throw|begin_catch))' "$work/loaded" "$work/symbols"
}
for library in "${@:2}"; do
  check "${library##*/} neither loads a C++ runtime nor shares its symbols" brings_no_runtime "$library"
done

# As conda's Python does: a C program loads a framework, which finds a newer runtime than the system's beside itself.
framework_gets_its_own_runtime() {
  cd "$work"
  echo 'GLIBCXX_9.9 { global: *; };' >newer.map
  echo 'int newer(void) { return 0; }' | cc -shared -fPIC -x c - -o libstdc++.so.6 \
    -Wl,-soname,libstdc++.so.6,--version-script=newer.map
  echo 'int newer(void); int use(void) { return newer(); }' >framework.c
  cc -shared -fPIC framework.c ./libstdc++.so.6 -Wl,-rpath,"$work" -o framework.so
  cc -x c - -ldl -o interpreter <<'END'
#include <dlfcn.h>
#include <stdio.h>
int main(void) { return dlopen("./framework.so", RTLD_NOW) ? 0 : (puts(dlerror()), 1); }
END
  LD_LIBRARY_PATH='' "$tutti" run --nccl -n 1 ./interpreter
}
tutti=$(realpath "$tutti")
check 'under the drop-in, a framework loads the newer C++ runtime that it brings' framework_gets_its_own_runtime

# usage: runs_with_libtutti <SOURCE
runs_with_libtutti() {
  c++ -I"$root/abi" -x c++ - -x none "$libtutti" -Wl,-rpath,"${libtutti%/*}" -o "$work/program"
  "$work/program"
}

check "a program's own operator new serves the library, and its failure is an error" runs_with_libtutti <<'END'
#include <tutti/tutti.h>
#include <stdlib.h>
#include <new>
static bool exhausted = false;
void* operator new(size_t bytes) { return exhausted ? throw std::bad_alloc{} : malloc(bytes); }
void operator delete(void* memory) noexcept { free(memory); }
int main() {
  tutti_group_t* group = nullptr;
  exhausted = true;
  return tutti_group_create(&group) != TUTTI_ERROR_OUT_OF_MEMORY;
}
END

module_that_throws() {
  c++ -shared -fPIC -x c++ - -o "$work/throws.so" <<<'extern "C" const void* tutti_module_entry(unsigned) { throw 7; }'
  TUTTI_MODULE_PATH=$work/throws.so "$tutti" info || (($? == 2))
}
check "an exception from a module's own runtime does not end the process" module_that_throws
