/* A job that is stuck until it is stopped: rank 1 never joins the others' all-reduce. */
#include <stdio.h>
#include <tutti/tutti.h>
#include <unistd.h>

int main(void) {
  const tutti_comm_config_t config = {.struct_size = sizeof config, .home = TUTTI_HOME_HOST, .timeout_ms = 60000};
  tutti_comm_info_t info = {.struct_size = sizeof info};
  tutti_comm_t* comm = NULL;
  float value = 1;
  tutti_status_t status = tutti_comm_create_from_env(&config, &comm);
  if (status == TUTTI_OK) status = tutti_comm_info(comm, &info);
  for (int call = 0; call < 2 && status == TUTTI_OK; ++call) {
    if (call == 1 && info.rank == 1) sleep(60);
    status = tutti_all_reduce(comm, &value, &value, 1, TUTTI_F32, TUTTI_SUM, NULL, NULL);
  }
  if (status != TUTTI_OK) fprintf(stderr, "%s\n", tutti_last_error());
  tutti_comm_destroy(comm);
  return status;
}
