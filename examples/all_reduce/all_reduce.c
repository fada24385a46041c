/* Sums a vector over all ranks, in host memory. Start it with `tutti run -n 4 ./all_reduce`, mpirun or srun. */
#include <stdio.h>
#include <stdlib.h>
#include <tutti/tutti.h>

enum { COUNT = 1000 };

static void check(tutti_status_t status) {
  if (status == TUTTI_OK) return;
  fprintf(stderr, "%s: %s\n", tutti_status_name(status), tutti_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  tutti_comm_t* comm = NULL;
  check(tutti_comm_create_from_env(NULL, &comm));
  tutti_comm_info_t info = {.struct_size = sizeof info};
  check(tutti_comm_info(comm, &info));

  float values[COUNT];
  for (int i = 0; i < COUNT; ++i) values[i] = (float)(info.rank + i);
  check(tutti_all_reduce(comm, values, values, COUNT, TUTTI_F32, TUTTI_SUM, NULL, NULL));

  const int sum_of_ranks = info.size * (info.size - 1) / 2;
  int wrong = 0;
  for (int i = 0; i < COUNT; ++i) wrong += values[i] != (float)(sum_of_ranks + info.size * i);
  tutti_call_info_t call = {.struct_size = sizeof call};
  check(tutti_comm_last_call(comm, &call));
  printf("rank %d of %d: %d wrong sums, by %s\n", info.rank, info.size, wrong, call.algorithm);

  check(tutti_comm_destroy(comm));
  return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
