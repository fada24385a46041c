/* Preloaded into `tutti run` or its ranks. The environment says what goes wrong:
 *   FORKS=COUNT     The launcher can start only that many processes.
 *   DROP=EVENT      The rank's notices of that event are lost.
 *   STICK=EVENT     The rank sticks for good once it has sent such a notice. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for RTLD_NEXT and memmem(). */
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int tells_of(const char* variable, const void* text, size_t length) {
  const char* event = getenv(variable);
  return event != NULL && memmem(text, length, event, strlen(event)) != NULL;
}

__attribute__((visibility("default"))) pid_t fork(void) {
  static long forks = 0;
  const char* most = getenv("FORKS");
  if (most != NULL && getenv("TUTTI_SUPERVISOR") == NULL && ++forks > strtol(most, NULL, 10)) {
    errno = EAGAIN;
    return -1;
  }
  pid_t (*real)(void) = NULL;
  *(void**)&real = dlsym(RTLD_NEXT, "fork");
  return real();
}

/* Declared here, since the C library's header gives the address a type that depends on the compiler. */
__attribute__((visibility("default"))) ssize_t sendto(int socket, const void* text, size_t length, int flags,
                                                      const void* address, unsigned address_length);

ssize_t sendto(int socket, const void* text, size_t length, int flags, const void* address, unsigned address_length) {
  if (address != NULL && tells_of("DROP", text, length)) return (ssize_t)length;
  const ssize_t sent = syscall(SYS_sendto, socket, text, length, flags, address, address_length);
  while (address != NULL && tells_of("STICK", text, length)) pause();
  return sent;
}
