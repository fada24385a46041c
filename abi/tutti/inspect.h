/** @file
 *  Looks inside: prices candidates, returns and verifies plans, and describes machines and running jobs. Nothing here
 *  needs a GPU or moves a call's data.
 *
 *  Functions that give `char** json` allocate a JSON document for tutti_text_free(). docs/inspect.md lists its keys;
 *  later releases only add to them. */
#ifndef TUTTI_INSPECT_H
#define TUTTI_INSPECT_H

#include <tutti/module.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The facts that selection depends on: topology, modules, settings and tuning table. */
typedef struct tutti_model tutti_model_t;
/** One rank's plan. */
typedef struct tutti_plan tutti_plan_t;

/** Ranks on machines that need not exist. They fill each machine in turn, and its GPUs evenly. */
typedef struct tutti_machine_description {
  uint32_t struct_size;      /**< sizeof as the caller compiled it. */
  int32_t rank_count;        /**< Ranks in all. */
  int32_t ranks_per_machine; /**< Default: all on one. */
  int32_t gpus_per_machine;  /**< Default: host ranks, or the GPUs of `hwloc_xml`. */
  int32_t gpu_link;          /**< Between GPUs: #TUTTI_LINK_NVLINK (the default), `_PCIE` or `_THROUGH_HOST`. */
  int32_t gpus_per_group;    /**< GPUs that `gpu_link` joins; others talk through the host. Default: all. */
  int32_t network_link;      /**< #TUTTI_LINK_RDMA (the default) or #TUTTI_LINK_TCP. */
  uint32_t reserved;         /**< Zero. */
  const char* hwloc_xml;     /**< Path of an hwloc XML file that stands for each machine, or NULL. */
  const int32_t* placement;  /**< For each rank, the rank whose default place it takes; or NULL. */
  double nvlink_speed;       /**< GB/s in one direction, of all NVLinks of a GPU. Default: 450. @since 0.2 */
  double pcie_speed;         /**< Likewise of a GPU's PCIe link. Default: 32. @since 0.2 */
  double network_speed;      /**< Likewise of one network card. Default: 50. @since 0.2 */
} tutti_machine_description_t;

/** One variant's bid for a call. Its strings live as long as the model. */
typedef struct tutti_candidate {
  uint32_t struct_size;      /**< sizeof as the caller compiled it. */
  uint32_t chosen;           /**< 1 for the one that the call would run. */
  const char* algorithm;     /**< "module/variant". */
  const char* declined;      /**< Why it cannot serve the call, or NULL. */
  double microseconds;       /**< Predicted time. */
  uint32_t channels;         /**< Parallel channels that it would use. */
  uint32_t measured;         /**< 1 if the time comes from the tuning table. */
  tutti_estimate_t estimate; /**< What the module said. Last, since it may grow. */
} tutti_candidate_t;

/** Frees a text that this header's functions allocated. NULL is ignored. */
TUTTI_API void tutti_text_free(char* text);

/** Describes this process's view: GPUs and their peer budget, NICs, link costs, modules, and every setting with its
 *  value. `config` may be NULL. */
TUTTI_API tutti_status_t tutti_describe_system(const tutti_comm_config_t* config, char** json);

/** Describes one rank of a communicator: its links and what carries each, and its recent calls. */
TUTTI_API tutti_status_t tutti_describe_comm(tutti_comm_t* comm, char** json);

/** Asks a running job what each rank is doing and whom it waits for. `address` and `token` are its TUTTI_ROOT and
 *  TUTTI_TOKEN.
 *  @retval TUTTI_ERROR_TIMEOUT  Nothing answered within `timeout_ms`, or the token is wrong. */
TUTTI_API tutti_status_t tutti_describe_job(const char* address, const char* token, int32_t timeout_ms, char** json);

/** Makes the model of a described machine, with the registry, settings and `max_channels` of `config` (or NULL). */
TUTTI_API tutti_status_t tutti_model_create(const tutti_machine_description_t* machine,
                                            const tutti_comm_config_t* config, tutti_model_t** model);

/** Makes the model of a live communicator. It may outlive that. */
TUTTI_API tutti_status_t tutti_model_of_comm(tutti_comm_t* comm, tutti_model_t** model);

/** Frees a model. NULL is ignored. */
TUTTI_API tutti_status_t tutti_model_destroy(tutti_model_t* model);

/** The model's topology. Valid as long as the model. */
TUTTI_API const tutti_topology_t* tutti_model_topology(const tutti_model_t* model);

/** Names the kind of communicator, for a tuning table. Valid as long as the model. */
TUTTI_API const char* tutti_model_tuning_key(const tutti_model_t* model);

/** Lists the variants that serve `call->collective`, cheapest first and declined ones last. The first `capacity` go
 *  to `candidates`, whose first `struct_size` is the stride; their whole number goes to `*count`. Of `options`, which
 *  may be NULL, `algorithm` and the hint flags count. `call->element_bytes` may be 0. Variants whose plans fail the
 *  check before a first run are declined, as in a call, with a text that starts "its plan fails verification". */
TUTTI_API tutti_status_t tutti_model_candidates(const tutti_model_t* model, const tutti_call_facts_t* call,
                                                const tutti_options_t* options, tutti_candidate_t* candidates,
                                                uint32_t capacity, uint32_t* count);

/** Builds the plan of `rank` for a call. A null `algorithm` means the automatic choice. A named one gives its
 *  plan even if that would fail verification.
 *  @retval TUTTI_ERROR_UNSUPPORTED  The algorithm declines the call. */
TUTTI_API tutti_status_t tutti_model_plan(const tutti_model_t* model, const tutti_call_facts_t* call,
                                          const char* algorithm, int32_t rank, tutti_plan_t** plan);

/** Runs all ranks' plans on symbols, with queues of depth one, in place too.
 *  @retval TUTTI_ERROR_MODULE       A wrong result, a race or a deadlock; the text names the rank, channel and step.
 *  @retval TUTTI_ERROR_UNSUPPORTED  The algorithm declines the call. */
TUTTI_API tutti_status_t tutti_model_verify(const tutti_model_t* model, const tutti_call_facts_t* call,
                                            const char* algorithm);

/** Describes how a call's plans would run: their tiles, their queues, and the speeds and latencies of the model's
 *  links. `algorithm` is as for tutti_model_plan().
 *  @retval TUTTI_ERROR_UNSUPPORTED  The algorithm declines the call, or is native.
 *  @since 0.2 */
TUTTI_API tutti_status_t tutti_describe_plan(const tutti_model_t* model, const tutti_call_facts_t* call,
                                             const char* algorithm, char** json);

/** The plan's shape, with defaults filled in. Valid as long as the plan. */
TUTTI_API const tutti_shape_t* tutti_plan_shape(const tutti_plan_t* plan);

/** The plan's number of channels. */
TUTTI_API uint32_t tutti_plan_channel_count(const tutti_plan_t* plan);

/** A step of a channel, or NULL past the end. Valid as long as the plan. */
TUTTI_API const tutti_step_t* tutti_plan_step(const tutti_plan_t* plan, uint32_t channel, uint32_t step);

/** Frees a plan. NULL is ignored. */
TUTTI_API tutti_status_t tutti_plan_destroy(tutti_plan_t* plan);

#ifdef __cplusplus
}
#endif
#endif
