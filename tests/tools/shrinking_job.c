/* A job that shrinks. With an argument, the last rank dies while rank 0 is in the shrink already, and the others learn
 * of the death first. Without one, the shrink is of a healthy communicator, and keeps all ranks. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier): for nanosleep(). */
#include <signal.h>
#include <time.h>
#include <tutti/tutti.h>

static void nap(long milliseconds) { nanosleep(&(struct timespec){.tv_nsec = milliseconds * 1000000}, NULL); }

int main(int argc, char** argv) {
  (void)argv;
  tutti_comm_t* comm = NULL;
  tutti_comm_info_t info = {.struct_size = sizeof info};
  if (tutti_comm_create_from_env(NULL, &comm) != TUTTI_OK || tutti_comm_info(comm, &info) != TUTTI_OK) return 2;
  tutti_barrier(comm, NULL, NULL);
  const int32_t last = info.size - 1;
  const int32_t deaths = argc > 1;
  if (deaths > 0 && info.rank == last) {
    nap(200);
    raise(SIGKILL);
  }
  while (deaths > 0 && info.rank != 0 && tutti_comm_status(comm, NULL, 0) == TUTTI_OK) nap(2);
  tutti_comm_t* child = NULL;
  if (tutti_comm_shrink(comm, &last, deaths, NULL, &child) != TUTTI_OK) return 3;
  if (tutti_barrier(child, NULL, NULL) != TUTTI_OK) return 4;
  tutti_comm_destroy(child);
  tutti_comm_destroy(comm);
  return 0;
}
