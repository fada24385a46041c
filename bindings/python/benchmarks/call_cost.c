/* The C side of call_cost.py. */
#include <tutti/tutti.h>

tutti_status_t repeat(const float* send, float* recv, int count, int calls) {
  static tutti_comm_t* comm;
  const tutti_comm_config_t config = {.struct_size = sizeof config, .home = TUTTI_HOME_HOST};
  tutti_status_t status = comm != NULL ? TUTTI_OK : tutti_comm_create_from_env(&config, &comm);
  for (int call = 0; call < calls && status == TUTTI_OK; ++call)
    status = tutti_all_reduce(comm, send, recv, (size_t)count, TUTTI_F32, TUTTI_SUM, NULL, NULL);
  return status;
}
