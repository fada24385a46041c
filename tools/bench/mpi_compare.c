/* Times Tutti and an MPI library in turns, in one job, on host buffers. scripts/compare builds and runs it.
 * Usage: mpirun -n N mpi_compare NAME [MAX_BYTES [TIME_MS [JSON_FILE]]] */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tutti/tutti.h>

enum collective { ALL_REDUCE, ALL_GATHER, BROADCAST, ALL_TO_ALL_V, COLLECTIVES };
enum library { OURS, BASELINE, LIBRARIES };
enum { REPEATS = 5, MOST_RANKS = 256, MOST_CALLS = 100000 };
static const char* const collective_names[] = {"all_reduce", "all_gather", "broadcast", "all_to_all_v"};

struct bench {
  int rank;
  int size;
  tutti_comm_t* comm;
  float* send;
  float* recv;
  double seconds; /* For each timing. */
  FILE* json;
  int rows;
};

/* One side of an all-to-all-v, as each library wants it. */
struct blocks {
  size_t counts[MOST_RANKS];
  int int_counts[MOST_RANKS];
  int offsets[MOST_RANKS + 1];
};

struct call {
  enum collective collective;
  int count; /* Elements in a block. */
  struct blocks sent;
  struct blocks received;
};

static void fail(const char* cause) {
  fprintf(stderr, "mpi_compare: %s\n", cause);
  MPI_Abort(MPI_COMM_WORLD, 1);
  exit(1);
}

static void require(tutti_status_t status) {
  if (status != TUTTI_OK) fail(tutti_last_error());
}

/* Whole numbers, so that sums are exact in any order. */
static float input(int rank, int index, int salt) {
  return (float)(((unsigned)index * 2654435761U + (unsigned)rank * 40503U + (unsigned)salt * 7919U) % 8191U);
}

/* Cells of a half, one, and one and a half times the mean. */
static int cell(int from, int to, int count) { return (count * (1 + (from + 2 * to + 1) % 3) + 1) / 2; }

static void add_block(struct blocks* blocks, int peer, int count) {
  blocks->counts[peer] = (size_t)count;
  blocks->int_counts[peer] = count;
  blocks->offsets[peer + 1] = blocks->offsets[peer] + count;
}

static void run_tutti(const struct bench* bench, const struct call* call) {
  const size_t count = (size_t)call->count;
  switch (call->collective) {
    case ALL_REDUCE:
      require(tutti_all_reduce(bench->comm, bench->send, bench->recv, count, TUTTI_F32, TUTTI_SUM, NULL, NULL));
      break;
    case ALL_GATHER:
      require(tutti_all_gather(bench->comm, bench->send, bench->recv, count, TUTTI_F32, NULL, NULL));
      break;
    case BROADCAST:
      require(tutti_broadcast(bench->comm, bench->recv, bench->recv, count, TUTTI_F32, 0, NULL, NULL));
      break;
    default:
      require(tutti_all_to_all_v(bench->comm, bench->send, call->sent.counts, NULL, bench->recv, call->received.counts,
                                 NULL, TUTTI_F32, NULL, NULL));
  }
}

static void run_mpi(const struct bench* bench, const struct call* call) {
  switch (call->collective) {
    case ALL_REDUCE:
      MPI_Allreduce(bench->send, bench->recv, call->count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      break;
    case ALL_GATHER:
      MPI_Allgather(bench->send, call->count, MPI_FLOAT, bench->recv, call->count, MPI_FLOAT, MPI_COMM_WORLD);
      break;
    case BROADCAST:
      MPI_Bcast(bench->recv, call->count, MPI_FLOAT, 0, MPI_COMM_WORLD);
      break;
    default:
      MPI_Alltoallv(bench->send, call->sent.int_counts, call->sent.offsets, MPI_FLOAT, bench->recv,
                    call->received.int_counts, call->received.offsets, MPI_FLOAT, MPI_COMM_WORLD);
  }
}

static void (*const run[LIBRARIES])(const struct bench*, const struct call*) = {run_tutti, run_mpi};

static int block_is_right(const struct bench* bench, const struct call* call, int peer, int salt) {
  int first = 0;
  for (int to = 0; call->collective == ALL_TO_ALL_V && to < bench->rank; ++to) first += cell(peer, to, call->count);
  const float* block = bench->recv + call->received.offsets[peer];
  for (int i = 0; i < call->received.int_counts[peer]; ++i) {
    float expected = input(peer, first + i, salt);
    for (int rank = 1; call->collective == ALL_REDUCE && rank < bench->size; ++rank) expected += input(rank, i, salt);
    if (block[i] != expected) return 0;
  }
  return 1;
}

static void check(const struct bench* bench, const struct call* call, int library) {
  const int blocks = call->collective == ALL_GATHER || call->collective == ALL_TO_ALL_V ? bench->size : 1;
  const int inputs = call->collective == ALL_TO_ALL_V ? call->sent.offsets[bench->size] : call->count;
  const int salt = call->count + library;
  memset(bench->recv, 0xFF, sizeof(float) * (size_t)call->received.offsets[blocks]);
  float* source = call->collective == BROADCAST && bench->rank == 0 ? bench->recv : bench->send;
  for (int i = 0; i < inputs; ++i) source[i] = input(bench->rank, i, salt);
  run[library](bench, call);
  for (int peer = 0; peer < blocks; ++peer) {
    if (!block_is_right(bench, call, peer, salt))
      fail(library == OURS ? "Tutti's result is wrong" : "MPI's result is wrong");
  }
}

/* Seconds a call, on the slowest rank. */
static double measure(const struct bench* bench, const struct call* call, int library, int calls) {
  if (calls > 1) run[library](bench, call); /* Brings the library's own buffers back into the cache. */
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  for (int i = 0; i < calls; ++i) run[library](bench, call);
  double seconds = (MPI_Wtime() - start) / calls;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds;
}

static int calibrate(const struct bench* bench, const struct call* call, int library) {
  int calls = 1;
  double each = measure(bench, call, library, calls);
  while (each * calls < bench->seconds / 8 && calls < MOST_CALLS) {
    calls *= 4;
    each = measure(bench, call, library, calls);
  }
  return (int)fmax(1, fmin(MOST_CALLS, bench->seconds / each));
}

static int by_value(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static void report(struct bench* bench, const struct call* call, long bytes, double ours, double baseline) {
  tutti_call_info_t info = {.struct_size = sizeof info};
  require(tutti_comm_last_call(bench->comm, &info));
  const char* name = collective_names[call->collective];
  printf("%-14s %9ld %-24s %11.2f %11.2f %6.2f\n", name, bytes, info.algorithm, ours, baseline, baseline / ours);
  fflush(stdout);
  if (bench->json == NULL) return;
  fprintf(
      bench->json,
      "%s\n{\"collective\": \"%s\", \"bytes\": %ld, \"dtype\": \"f32\", \"buffers\": \"plain\", \"mode\": \"eager\", "
      "\"requested\": \"auto\", \"algorithm\": \"%s\", \"time_us\": %.4f, \"peer\": {\"time_us\": %.4f}}",
      bench->rows++ > 0 ? "," : "", name, bytes, info.algorithm, ours, baseline);
}

/* Returns Tutti's speed over MPI's. */
static double compare(struct bench* bench, enum collective collective, long bytes) {
  const int blocks = collective == ALL_GATHER || collective == ALL_TO_ALL_V ? bench->size : 1;
  struct call call = {.collective = collective, .count = (int)fmax(1, (double)bytes / sizeof(float) / blocks)};
  for (int peer = 0; peer < blocks; ++peer) {
    add_block(&call.sent, peer, cell(bench->rank, peer, call.count));
    add_block(&call.received, peer, collective == ALL_TO_ALL_V ? cell(peer, bench->rank, call.count) : call.count);
  }
  int calls[LIBRARIES];
  double times[LIBRARIES][REPEATS];
  for (int library = 0; library < LIBRARIES; ++library) {
    check(bench, &call, library);
    calls[library] = calibrate(bench, &call, library);
  }
  for (int repeat = 0; repeat < REPEATS; ++repeat) {
    for (int library = 0; library < LIBRARIES; ++library)
      times[library][repeat] = 1e6 * measure(bench, &call, library, calls[library]);
  }
  for (int library = 0; library < LIBRARIES; ++library) qsort(times[library], REPEATS, sizeof(double), by_value);
  if (bench->rank == 0) report(bench, &call, bytes, times[OURS][REPEATS / 2], times[BASELINE][REPEATS / 2]);
  return times[BASELINE][REPEATS / 2] / times[OURS][REPEATS / 2];
}

static void sweep(struct bench* bench, enum collective collective, long largest) {
  double logs = 0;
  double lowest = INFINITY;
  int sizes = 0;
  for (long bytes = 8;; bytes = 4 * bytes < largest ? 4 * bytes : largest) {
    const double ratio = compare(bench, collective, bytes);
    logs += log(ratio);
    lowest = fmin(lowest, ratio);
    ++sizes;
    if (bytes == largest) break;
  }
  if (bench->rank == 0)
    printf("# %s: geometric mean %.2f, lowest %.2f\n", collective_names[collective], exp(logs / sizes), lowest);
}

static float* allocate(size_t bytes) {
  float* data = aligned_alloc(4096, (bytes + 4095) / 4096 * 4096);
  if (data == NULL) fail("out of memory; give a smaller MAX_BYTES");
  return data;
}

static void start(struct bench* bench, const char* baseline, long largest, const char* json_path) {
  tutti_id_t id;
  if (bench->rank == 0) require(tutti_id_create(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  const tutti_comm_config_t config = {.struct_size = sizeof config, .home = TUTTI_HOME_HOST, .timeout_ms = 60000};
  require(tutti_comm_create(&id, bench->rank, bench->size, &config, &bench->comm));
  const size_t capacity = 2 * ((size_t)largest + sizeof(float) * MOST_RANKS);
  bench->send = allocate(capacity);
  bench->recv = allocate(capacity);
  if (bench->rank != 0) return;

  printf("# %d ranks, beside %s\n%-14s %9s %-24s %11s %11s %6s\n", bench->size, baseline, "# collective", "bytes",
         "algorithm", "tutti us", "mpi us", "ratio");
  if (json_path == NULL) return;
  bench->json = fopen(json_path, "w");
  if (bench->json == NULL) fail("cannot write the JSON file");
  fprintf(bench->json,
          "{\"version\": 1, \"ranks\": %d, \"home\": \"host\", \"launch\": \"processes\", "
          "\"peer\": {\"name\": \"%s\", \"version\": \"\"}, \"results\": [",
          bench->size, baseline);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  struct bench bench = {.seconds = (argc > 3 ? strtod(argv[3], NULL) : 25) / 1000 / REPEATS};
  MPI_Comm_rank(MPI_COMM_WORLD, &bench.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &bench.size);
  char* rest = NULL;
  const long largest = strtol(argc > 2 ? argv[2] : "67108864", &rest, 10);
  if (argc < 2 || strpbrk(argv[1], "\"\\") != NULL || *rest != '\0' || largest < 8 || largest > 1L << 30 ||
      !(bench.seconds > 0)) {
    fail("usage: mpi_compare NAME [MAX_BYTES, from 8 to 1073741824 [TIME_MS [JSON_FILE]]]");
  }
  if (bench.size > MOST_RANKS) fail("at most 256 ranks");

  start(&bench, argv[1], largest, argc > 4 ? argv[4] : NULL);
  for (int collective = 0; collective < COLLECTIVES; ++collective) sweep(&bench, collective, largest);
  if (bench.json != NULL && (fputs("\n]}\n", bench.json) < 0 || fclose(bench.json) != 0))
    fail("cannot write the JSON file");
  MPI_Barrier(MPI_COMM_WORLD);
  tutti_comm_destroy(bench.comm);
  free(bench.send);
  free(bench.recv);
  MPI_Finalize();
  return 0;
}
