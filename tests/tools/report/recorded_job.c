/* A small training loop in which one thing goes wrong, for its flight records to tell.
 * usage: recorded_job SCENARIO [VICTIM_RANK [STEPS]] */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <tutti/tutti.h>
#include <unistd.h>

enum { kCount = 16384 };

static const char* scenario;
static int rank;
static int is_victim;
static float data[kCount];

static int is(const char* name) { return strcmp(scenario, name) == 0; }

static int number(const char* text) { return (int)strtol(text, NULL, 10); }

static void pause_ms(long milliseconds) {
  const struct timespec time = {milliseconds / 1000, milliseconds % 1000 * 1000000};
  nanosleep(&time, NULL);
}

static tutti_status_t sum(tutti_comm_t* comm, size_t count) {
  return tutti_all_reduce(comm, data, data, count, TUTTI_F32, TUTTI_SUM, NULL, NULL);
}

static void require(tutti_status_t status) {
  if (status == TUTTI_OK) return;
  fprintf(stderr, "rank %d: %s\n", rank, tutti_last_error());
  exit(9);
}

static void train(tutti_comm_t* comm, int steps) {
  for (int step = 0; step < steps; ++step) {
    if (is("slow") && is_victim) pause_ms(60);
    if (is("elastic")) pause_ms(8);
    require(sum(comm, kCount));
    require(sum(comm, 4));
  }
}

static void await_failure(tutti_comm_t* comm) {
  while (tutti_comm_status(comm, NULL, 0) == TUTTI_OK) pause_ms(5);
}

/* The child exits in order, after a job of its own. */
static void fork_a_job(const tutti_comm_config_t* config) {
  const pid_t child = fork();
  if (child == 0) {
    tutti_id_t id;
    tutti_comm_t* alone = NULL;
    require(tutti_id_create(&id));
    require(tutti_comm_create(&id, 0, 1, config, &alone));
    require(sum(alone, 77));
    exit(0);
  }
  waitpid(child, NULL, 0);
}

static void go_on_without(tutti_comm_t* comm, int32_t victim) {
  tutti_comm_t* survivors = NULL;
  require(tutti_comm_shrink(comm, &victim, 1, NULL, &survivors));
  train(survivors, 3);
  tutti_comm_destroy(survivors);
}

/* The survivors recover, and rank 0 starts a replacement, which they take in. */
static void replace_the_lost(tutti_comm_t* comm, int steps, const tutti_comm_config_t* config) {
  tutti_comm_t* survivors = NULL;
  tutti_comm_t* grown = NULL;
  tutti_comm_info_t info = {.struct_size = sizeof info};
  tutti_id_t id;
  require(tutti_comm_recover(comm, NULL, &survivors));
  train(survivors, steps);
  require(tutti_comm_info(survivors, &info));
  if (info.rank == 0) require(tutti_id_create(&id));
  const int is_newcomer = info.rank == 0 && fork() == 0;
  require(is_newcomer ? tutti_comm_create(&id, info.size, info.size + 1, config, &grown)
                      : tutti_comm_grow(survivors, info.rank == 0 ? &id : NULL, 1, NULL, &grown));
  train(grown, steps);
  tutti_comm_destroy(grown);
  tutti_comm_destroy(survivors);
  wait(NULL);
}

/* The victim calls last, since a rank that has heard of the mismatch makes no call any more. */
static void mismatch(tutti_comm_t* comm, int victim) {
  tutti_comm_info_t info = {.struct_size = sizeof info};
  tutti_request_t* request = NULL;
  char token = 0;
  require(tutti_comm_info(comm, &info));
  if (is_victim) {
    for (int peer = 0; peer < info.size; ++peer) {
      if (peer != rank) require(tutti_recv(comm, &token, 1, TUTTI_U8, peer, NULL, NULL));
    }
    sum(comm, 998);
    return;
  }
  require(tutti_all_reduce(comm, data, data, 1000, TUTTI_F32, TUTTI_SUM, NULL, &request));
  tutti_send(comm, &token, 1, TUTTI_U8, victim, NULL, NULL);
  tutti_request_wait(request);
}

/* What goes wrong after the training, on the whole communicator and on each rank's half of it. */
static void go_wrong(tutti_comm_t* comm, tutti_comm_t* half, int victim, const tutti_comm_config_t* config) {
  /* A death may fail the others' latest call too, and this one is the call that may fail. */
  if (is("kill") || is("elastic")) tutti_barrier(comm, NULL, NULL);
  if (is("fork") && is_victim) fork_a_job(config);
  if ((is("kill") || is("fork") || is("elastic")) && is_victim) raise(SIGKILL);
  if (is("_exit") && is_victim) _exit(0);
  if (is("exit") && is_victim) exit(3);
  if (is("stop") && is_victim) raise(SIGSTOP);
  if (is("leave") && is_victim) return;
  if (is("abort") && is_victim) tutti_comm_abort(comm);
  if ((is("stall") || is("chain")) && is_victim) await_failure(comm);
  if (is("hang") && is_victim) sleep(300);
  /* The victim's half waits for it, and the other half for them all. */
  if (is("chain") && rank % 2 == victim % 2) {
    if (!is_victim) sum(half, 8);
  } else if (is("cycle") && rank % 2 == victim % 2 && !is_victim) {
    sum(half, 8);
  } else if (is("mismatch")) {
    mismatch(comm, victim);
  } else if (sum(comm, 1000) != TUTTI_OK && is("kill")) {
    go_on_without(comm, victim);
  }
}

int main(int count, char** arguments) {
  if (count < 2) return 2;
  scenario = arguments[1];
  const int victim = count > 2 ? number(arguments[2]) : 0;
  const int steps = count > 3 ? number(arguments[3]) : 2;
  const char* own = getenv("TUTTI_RANK");
  rank = own != NULL ? number(own) : 0;
  is_victim = rank == victim;
  if (is("absent") && is_victim) return 0;

  /* Only the communicator that is to time out has little patience, so that a busy machine fails nothing else. */
  tutti_comm_config_t config = {.struct_size = sizeof config, .home = TUTTI_HOME_HOST, .timeout_ms = 120000};
  tutti_comm_config_t first = config;
  const char* sanitized = getenv("SANITIZED");
  const int short_timeout_ms = sanitized != NULL && *sanitized != 0 ? 3000 : 1000;
  if (is("stall") || is("stop") || is("chain") || is("cycle") || is("absent")) first.timeout_ms = short_timeout_ms;
  tutti_comm_t* comm = NULL;
  tutti_comm_t* half = NULL;
  require(tutti_comm_create_from_env(&first, &comm));
  train(comm, steps);
  if (is("chain") || is("cycle") || is("well")) {
    config.timeout_ms = is("well") ? config.timeout_ms : 3 * short_timeout_ms / 2;
    require(tutti_comm_split(comm, rank % 2, rank, &config, &half));
    train(half, 1);
  }
  for (int made = 0; is("many") && made < 12; ++made) {
    tutti_comm_destroy(half);
    require(tutti_comm_split(comm, 0, rank, &config, &half));
  }
  if (is("busy")) puts("started"), fflush(stdout);
  while (is("busy")) require(sum(comm, 1));
  go_wrong(comm, half, victim, &config);
  if (is("elastic")) replace_the_lost(comm, steps, &config);
  tutti_comm_destroy(half);
  tutti_comm_destroy(comm);
  return 0;
}
