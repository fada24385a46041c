/* Data-parallel training that outlives its ranks, with no checkpoint on disk. Start it with
 * `tutti run --elastic -n 4 ./train [STEPS]`, and kill any of its processes. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier): for nanosleep(). */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <tutti/tutti.h>

enum { FEATURES = 32, BATCH = 64, STEPS_PER_QUESTION = 10, NO_MODEL = -1 };
/* Gradients are summed in fixed point, so the result does not depend on how many ranks share a batch. */
static const double kScale = 1e12;
static const double kLearningRate = 0.05;

/* Every rank has a whole copy, so any survivor can stand in for a checkpoint. */
typedef struct {
  int64_t step;
  double weights[FEATURES];
} model_t;

static void check(tutti_status_t status) {
  if (status == TUTTI_OK) return;
  fprintf(stderr, "%s: %s\n", tutti_status_name(status), tutti_last_error());
  exit(EXIT_FAILURE);
}

static tutti_comm_info_t info_of(tutti_comm_t* comm) {
  tutti_comm_info_t info = {.struct_size = sizeof info};
  check(tutti_comm_info(comm, &info));
  return info;
}

static uint64_t mix(uint64_t bits) {
  bits = (bits ^ (bits >> 31U)) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 29U)) * 0xd1342543de82ef95U;
  return bits ^ (bits >> 32U);
}

/* The data: features from -1 to 1, and a label that is linear in them. */
static double feature(int64_t sample, int i) { return (double)(mix(sample * FEATURES + i) % 2001) / 1000 - 1; }
static double true_weight(int i) { return (double)i / FEATURES; }

static tutti_status_t train_one_step(tutti_comm_t* comm, model_t* model) {
  const tutti_comm_info_t info = info_of(comm);
  int64_t gradient[FEATURES] = {0};
  for (int64_t sample = model->step * BATCH + info.rank; sample < (model->step + 1) * BATCH; sample += info.size) {
    double error = 0;
    for (int i = 0; i < FEATURES; ++i) error += (model->weights[i] - true_weight(i)) * feature(sample, i);
    for (int i = 0; i < FEATURES; ++i) gradient[i] += (int64_t)(error * feature(sample, i) * kScale);
  }
  nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL); /* A real model takes its time. */

  /* A call that fails leaves anything in its buffers, so the model changes only afterwards. */
  const tutti_status_t status = tutti_all_reduce(comm, gradient, gradient, FEATURES, TUTTI_I64, TUTTI_SUM, NULL, NULL);
  if (status != TUTTI_OK) return status;
  for (int i = 0; i < FEATURES; ++i) model->weights[i] -= kLearningRate * (double)gradient[i] / kScale / BATCH;
  ++model->step;
  return TUTTI_OK;
}

/* Gives all ranks the latest model. Newcomers have none, and a step may have failed on only some of the survivors. */
static tutti_status_t catch_up(tutti_comm_t* comm, model_t* model) {
  const tutti_comm_info_t info = info_of(comm);
  int64_t best = model->step == NO_MODEL ? NO_MODEL : model->step * info.size + info.rank;
  tutti_status_t status = tutti_all_reduce(comm, &best, &best, 1, TUTTI_I64, TUTTI_MAX, NULL, NULL);
  if (status != TUTTI_OK) return status;
  if (best == NO_MODEL) {
    fprintf(stderr, "every rank that had the model is lost\n");
    exit(EXIT_FAILURE);
  }
  model_t latest = *model;
  status = tutti_broadcast(comm, &latest, &latest, sizeof latest, TUTTI_U8, (int32_t)(best % info.size), NULL, NULL);
  if (status != TUTTI_OK) return status;
  if (model->step != NO_MODEL && model->step != latest.step)
    printf("rank %d catches up from step %" PRId64 "\n", info.rank, model->step);
  if (info.rank == 0) printf("step %" PRId64 ": %d ranks on %d machines\n", latest.step, info.size, info.machine_count);
  *model = latest;
  return TUTTI_OK;
}

/* Trains until the last step, a failure, or a growth, which gives `*grown`. */
static tutti_status_t train(tutti_comm_t* comm, model_t* model, int64_t steps, tutti_comm_t** grown) {
  tutti_status_t status = catch_up(comm, model);
  while (status == TUTTI_OK && model->step < steps) {
    int32_t newcomers = 0;
    if (model->step % STEPS_PER_QUESTION == 0) status = tutti_comm_newcomers(comm, &newcomers, NULL);
    if (status != TUTTI_OK) break;
    if (newcomers > 0) return tutti_comm_grow(comm, NULL, newcomers, NULL, grown);
    status = train_one_step(comm, model);
  }
  return status;
}

int main(int argc, char** argv) {
  char* end = NULL;
  const int64_t steps = argc > 1 ? strtoll(argv[1], &end, 10) : 10000;
  if (steps < 1 || steps > INT32_MAX || (end != NULL && *end != 0)) {
    fprintf(stderr, "usage: train [STEPS], with 1 to %d steps\n", INT32_MAX);
    return EXIT_FAILURE;
  }
  setvbuf(stdout, NULL, _IOLBF, BUFSIZ);

  /* In a replacement this waits until the job takes it in. If somebody dies meanwhile, it waits again. */
  tutti_comm_t* comm = NULL;
  tutti_status_t status = tutti_comm_create_from_env(NULL, &comm);
  while (status == TUTTI_ERROR_PEER_LOST && getenv("TUTTI_NEWCOMER")) status = tutti_comm_create_from_env(NULL, &comm);
  check(status);
  tutti_comm_info_t info = info_of(comm);
  model_t model = {.step = info.rank >= info.size - info.newcomers ? NO_MODEL : 0};

  while (1) {
    tutti_comm_t* next = NULL;
    status = train(comm, &model, steps, &next);
    if (status == TUTTI_ERROR_PEER_LOST || status == TUTTI_ERROR_TIMEOUT)
      status = tutti_comm_recover(comm, NULL, &next);
    check(status);
    if (next == NULL) break;
    check(tutti_comm_destroy(comm));
    comm = next;
  }

  uint64_t checksum = 0;
  double distance = 0;
  for (int i = 0; i < FEATURES; ++i) {
    const union {
      double value;
      uint64_t bits;
    } weight = {model.weights[i]};
    checksum = mix(checksum + weight.bits);
    distance += (weight.value - true_weight(i)) * (weight.value - true_weight(i));
  }
  info = info_of(comm);
  printf("rank %d of %d: %" PRId64 " steps, squared error %.3g, weights %016" PRIx64 "\n", info.rank, info.size,
         model.step, distance, checksum);
  check(tutti_comm_destroy(comm));
  return EXIT_SUCCESS;
}
