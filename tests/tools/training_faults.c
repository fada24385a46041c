/* Linked around the training example's calls, to lose ranks at a fixed step. The environment says how:
 *   LOSE=MACHINE   The first processes on that pretend machine are lost in their 13th step,
 *   HOW=kill|stop  before its all-reduce, or
 *   HOW=uneven     after it, while it fails on the lowest survivor alone.
 *   AWAIT=RANKS    The job goes on only once it can have that many ranks, so that no test depends on speed. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier): for nanosleep(). */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <tutti/tutti.h>

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp, readability-identifier-naming): the linker's.
__typeof__(tutti_all_reduce) __real_tutti_all_reduce, __wrap_tutti_all_reduce;
__typeof__(tutti_comm_newcomers) __real_tutti_comm_newcomers, __wrap_tutti_comm_newcomers;

static const char* variable(const char* name) {
  const char* value = getenv(name);
  return value != NULL ? value : "";
}

static int is(const char* name, const char* value) { return strcmp(variable(name), value) == 0; }

static void nap(void) { nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL); }

tutti_status_t __wrap_tutti_all_reduce(tutti_comm_t* comm, const void* send, void* recv, size_t count,
                                       tutti_dtype_t dtype, tutti_op_t op, const tutti_options_t* options,
                                       tutti_request_t** request) {
  static int steps = 0;
  const int is_due = op == TUTTI_SUM && ++steps == 13 && !is("LOSE", "") && is("TUTTI_NEWCOMER", "");
  const int is_victim = is_due && is("TUTTI_MACHINE", variable("LOSE"));
  if (is_victim && !is("HOW", "uneven")) raise(is("HOW", "stop") ? SIGSTOP : SIGKILL);
  const tutti_status_t status = __real_tutti_all_reduce(comm, send, recv, count, dtype, op, options, request);
  if (!is_due || !is("HOW", "uneven") || status != TUTTI_OK) return status;

  tutti_barrier(comm, NULL, NULL);
  if (is_victim) raise(SIGKILL);
  if (!is("TUTTI_RANK", is("LOSE", "0") ? "2" : "0")) return status;
  while (tutti_comm_status(comm, NULL, 0) == TUTTI_OK) nap();
  memset(recv, 0x55, count * tutti_dtype_size(dtype));
  return tutti_comm_status(comm, NULL, 0);
}

tutti_status_t __wrap_tutti_comm_newcomers(tutti_comm_t* comm, int32_t* count, tutti_request_t** request) {
  tutti_comm_info_t info = {.struct_size = sizeof info};
  tutti_status_t status = tutti_comm_info(comm, &info);
  while (status == TUTTI_OK) {
    status = __real_tutti_comm_newcomers(comm, count, request);
    if (info.size + *count >= strtol(variable("AWAIT"), NULL, 10)) break;
    nap();
  }
  return status;
}
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp, readability-identifier-naming)
