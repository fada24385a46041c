/** @file
 *  Tutti's C API: communicators, collectives, transfers, groups, requests, windows and registered buffers.
 *
 *  @par Structs  Set `struct_size` to the struct's `sizeof` and zero the rest: zero means "default". Structs grow
 *  only at their end. A non-zero field that this library does not know is refused.
 *  @par Threads  Handles may move between threads. Calls on one communicator are serialised by the caller, except
 *  tutti_comm_abort(), tutti_comm_status(), tutti_buffer_register() and tutti_buffer_deregister().
 *  @par Errors  tutti_last_error() gives the cause and remedy of any status but #TUTTI_OK and #TUTTI_IN_PROGRESS.
 *  @par Forks  A forked child cannot use its parent's handles: destroying a communicator, a window or a registration
 *  does nothing there, and anything else is refused. */
#ifndef TUTTI_TUTTI_H
#define TUTTI_TUTTI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Marks an exported function. */
#define TUTTI_API __attribute__((visibility("default")))

/** The version of these headers, as 10000 * major + 100 * minor + patch. */
enum { TUTTI_VERSION = 200 /**< 0.2.0 */ };

/** What a function returns: one of #tutti_status_value. Later releases may add errors. */
typedef int32_t tutti_status_t;
/** Values of #tutti_status_t. "Sticky" errors fail the communicator on every rank. */
enum tutti_status_value {
  TUTTI_OK = 0,                     /**< Done, or enqueued. */
  TUTTI_IN_PROGRESS = 1,            /**< Not an error: ask again later. */
  TUTTI_ERROR_INVALID_ARGUMENT = 2, /**< Nothing was sent, and the communicator stays usable. */
  TUTTI_ERROR_UNSUPPORTED = 3,      /**< A valid request that no algorithm or device here can serve. */
  TUTTI_ERROR_OUT_OF_MEMORY = 4,    /**< Host, shared or GPU memory ran out. */
  TUTTI_ERROR_SYSTEM = 5,           /**< The operating system or the network refused. */
  TUTTI_ERROR_DEVICE = 6,           /**< The CUDA driver is missing or reported an error. */
  TUTTI_ERROR_MISMATCH = 7,         /**< Sticky: two ranks made different calls. */
  TUTTI_ERROR_PEER_LOST = 8,        /**< Sticky: a rank died, left or cannot be reached. */
  TUTTI_ERROR_TIMEOUT = 9,          /**< Sticky: no progress for `timeout_ms`. */
  TUTTI_ERROR_ABORTED = 10,         /**< Sticky: a rank called tutti_comm_abort(). */
  TUTTI_ERROR_CAPACITY = 11,        /**< Sticky: data whose size was learnt on the way did not fit its buffer. */
  TUTTI_ERROR_MODULE = 12,          /**< A module broke the module ABI, or its plan is wrong. */
  TUTTI_ERROR_INTERNAL = 13,        /**< A bug in Tutti. */
  TUTTI_ERROR_INVALID_DATA = 14     /**< Sticky: a running call found a wrong value in a buffer. Since 0.2. */
};

/** An element type: one of #tutti_dtype_value. */
typedef int32_t tutti_dtype_t;
/** Values of #tutti_dtype_t. Floats narrower than 32 bits accumulate in 32 bits within a step. */
enum tutti_dtype_value {
  TUTTI_I8 = 0,      /**< int8_t */
  TUTTI_U8 = 1,      /**< uint8_t */
  TUTTI_I16 = 2,     /**< int16_t */
  TUTTI_U16 = 3,     /**< uint16_t */
  TUTTI_I32 = 4,     /**< int32_t */
  TUTTI_U32 = 5,     /**< uint32_t */
  TUTTI_I64 = 6,     /**< int64_t */
  TUTTI_U64 = 7,     /**< uint64_t */
  TUTTI_F16 = 8,     /**< IEEE binary16. */
  TUTTI_BF16 = 9,    /**< bfloat16. */
  TUTTI_F32 = 10,    /**< float */
  TUTTI_F64 = 11,    /**< double */
  TUTTI_F8E4M3 = 12, /**< 8-bit float without infinities. Results saturate at 448. */
  TUTTI_F8E5M2 = 13  /**< 8-bit float. Finite results saturate at 57,344. */
};

/** A reduction: one of #tutti_op_value, or a module's, from tutti_comm_op(). */
typedef int32_t tutti_op_t;
/** Values of #tutti_op_t. */
enum tutti_op_value {
  TUTTI_SUM = 0,  /**< Integer sums wrap. */
  TUTTI_PROD = 1, /**< Integer products wrap. */
  TUTTI_MIN = 2,  /**< Propagates NaN. */
  TUTTI_MAX = 3,  /**< Propagates NaN. */
  TUTTI_AVG = 4,  /**< Floats never overflow on the way. Integers: the wrapped sum, divided towards zero. */
  TUTTI_AND = 5,  /**< Bitwise; integers only. */
  TUTTI_OR = 6,   /**< Bitwise; integers only. */
  TUTTI_XOR = 7   /**< Bitwise; integers only. */
};

/** Where a rank does its work: one of #tutti_home_value. Buffers may live anywhere, whatever the home. */
typedef int32_t tutti_home_t;
/** Values of #tutti_home_t. */
enum tutti_home_value {
  TUTTI_HOME_AUTO = 0,  /**< The GPU of the calling thread's current CUDA context; the host if it has none. */
  TUTTI_HOME_HOST = 1,  /**< The CPU. */
  TUTTI_HOME_DEVICE = 2 /**< The GPU whose CUDA ordinal is given beside this value. */
};

/** Limits and special values. */
enum tutti_limit_value {
  TUTTI_MAX_RANKS = 65536,         /**< Ranks in a communicator. */
  TUTTI_MAX_GROUP_CALLS = 1048576, /**< Calls in a group. */
  TUTTI_MAX_OPERANDS = 4,          /**< Extra buffers in a call. */
  TUTTI_NAME_CAPACITY = 128,       /**< Bytes in a name, with its terminator. */
  TUTTI_NO_COLOR = -1,             /**< In tutti_comm_split(): join no new communicator. */
  TUTTI_NO_TIMEOUT = -1            /**< As `timeout_ms`: wait for ever. */
};

typedef struct tutti_comm tutti_comm_t;         /**< One rank's end of a communicator. */
typedef struct tutti_request tutti_request_t;   /**< A call or group that is under way. */
typedef struct tutti_group tutti_group_t;       /**< Calls recorded to start together. */
typedef struct tutti_window tutti_window_t;     /**< Memory that peers read and write in place. */
typedef struct tutti_registry tutti_registry_t; /**< A set of modules; see <tutti/module.h>. */
/** A range of one rank's memory that peers may use in place. */
typedef struct tutti_registration tutti_registration_t;

/** Names one meeting of ranks. It holds a secret: send it only to the job's ranks. */
typedef struct tutti_id {
  uint8_t bytes[128]; /**< Plain bytes. */
} tutti_id_t;

/** A key and its value. This struct never grows. */
typedef struct tutti_param {
  const char* key;   /**< Not NULL. */
  const char* value; /**< Not NULL. */
} tutti_param_t;

/** An extra buffer for a module, in memory that the rank's home can reach. This struct never grows. */
typedef struct tutti_buffer {
  void* data;     /**< First byte. */
  uint64_t bytes; /**< Length. */
} tutti_buffer_t;

/** Bits of tutti_named_buffer::flags. */
enum tutti_named_buffer_flag {
  TUTTI_READ_ONLY = 1 /**< The call is refused if it would write this buffer. */
};

/** One buffer of tutti_call_with(). This struct never grows. @since 0.2 */
typedef struct tutti_named_buffer {
  const char* name;    /**< As the collective declares it. */
  void* data;          /**< May be NULL if `count` is 0. */
  uint64_t count;      /**< Elements; of an output whose length is learnt on the way, how many fit. */
  tutti_dtype_t dtype; /**< Element type. */
  uint32_t flags;      /**< Bits of #tutti_named_buffer_flag. */
} tutti_named_buffer_t;

/** Bits of tutti_comm_config::flags. */
enum tutti_comm_flag {
  /** Creation returns at once. tutti_comm_status() gives #TUTTI_IN_PROGRESS until it ends, tutti_comm_abort()
   *  cancels it, and any other call waits for it. */
  TUTTI_NONBLOCKING = 1
};

/** How to create a communicator. */
typedef struct tutti_comm_config {
  uint32_t struct_size;          /**< sizeof as the caller compiled it. */
  uint32_t flags;                /**< Bits of #tutti_comm_flag. */
  tutti_home_t home;             /**< Ranks may differ. In a child communicator, the default is the parent's. */
  int32_t device;                /**< CUDA ordinal, with #TUTTI_HOME_DEVICE. */
  int32_t timeout_ms;            /**< Longest time without progress. Default: TUTTI_TIMEOUT_MS, or 30 minutes. */
  uint32_t max_channels;         /**< Most parallel channels (GPU blocks) a call may use. The smallest given wins. */
  tutti_registry_t* registry;    /**< Modules to choose from. Default: the bundled ones and TUTTI_MODULE_PATH. */
  const tutti_param_t* settings; /**< Overrides of the environment, such as {"TUTTI_ALGORITHM", "ring"}. */
  uint64_t setting_count;        /**< Entries in `settings`. */
} tutti_comm_config_t;

/** Bits of tutti_options::flags. */
enum tutti_call_flag {
  TUTTI_ON_STREAM = 1,         /**< A null `stream` means CUDA's default stream, not "no stream". */
  TUTTI_PREFER = 2,            /**< If `algorithm` declines the call, choose another instead of failing. */
  TUTTI_REPRODUCIBLE = 4,      /**< Fold in rank order and round once, whatever the count or position. */
  TUTTI_ALLOW_LOSSY = 8,       /**< Lossy algorithms may win by cost. */
  TUTTI_PRESCALE_DEFERRED = 16 /**< `prescale` is in the home's memory and is read when the call runs. */
};

/** How to run one call. It is copied before the call returns, with its strings and arrays.
 *
 *  - With a stream, the call is ordered on it, and may be captured in a CUDA graph.
 *  - With a request and no stream, it returns at once and progresses by itself.
 *  - With a group, it is recorded until tutti_group_submit().
 *  - With none of these, it returns when the result is there.
 *
 *  In a collective, all ranks give the same algorithm, hint flags, cap, parameters and windows. */
typedef struct tutti_options {
  uint32_t struct_size;           /**< sizeof as the caller compiled it. */
  uint32_t flags;                 /**< Bits of #tutti_call_flag. */
  void* stream;                   /**< A `cudaStream_t` or `CUstream`. */
  tutti_group_t* group;           /**< Record the call here. Its `request` must then be NULL. */
  const char* algorithm;          /**< "module" or "module/variant". Default: the lowest predicted time. */
  tutti_window_t* send_window;    /**< Holds `send`. With `recv_window`, allows zero-copy algorithms. */
  tutti_window_t* recv_window;    /**< Holds `recv`. May be the same window. */
  const void* prescale;           /**< One element that multiplies this rank's input. All ranks give one, or none. */
  const tutti_param_t* params;    /**< For the module; part of the call's signature. */
  const tutti_buffer_t* operands; /**< The module's extra buffers. */
  uint32_t param_count;           /**< Entries in `params`. */
  uint32_t operand_count;         /**< Entries in `operands`. */
  uint32_t max_blocks;            /**< Most GPU blocks for a collective. Transfers follow `max_channels` alone. */
  uint32_t reserved;              /**< Zero. */
} tutti_options_t;

/** How ranks on one GPU take turns. */
enum tutti_sharing_value {
  TUTTI_SHARING_NONE = 0,       /**< A host rank, or one that has its GPU to itself. */
  TUTTI_SHARING_ONE_LAUNCH = 1, /**< The ranks of one process meet on the host and launch once. */
  TUTTI_SHARING_SEPARATE = 2,   /**< A launch per rank, side by side, as under MPS. */
  TUTTI_SHARING_PHASES = 3      /**< Processes without MPS: kernels leave the GPU instead of spinning. */
};

/** Facts about a communicator. The caller sets `struct_size`; the library fills the rest. */
typedef struct tutti_comm_facts {
  uint32_t struct_size;            /**< sizeof as the caller compiled it. */
  int32_t rank;                    /**< This rank. */
  int32_t size;                    /**< Ranks in all. */
  tutti_home_t home;               /**< #TUTTI_HOME_HOST or #TUTTI_HOME_DEVICE. */
  int32_t device;                  /**< CUDA ordinal, or -1. */
  int32_t sharing;                 /**< One of #tutti_sharing_value. */
  uint32_t channels;               /**< Most parallel channels in a call. */
  int32_t machine_count;           /**< Machines that the ranks span. */
  uint64_t device_bytes;           /**< GPU memory that this rank holds now, windows apart. */
  uint64_t host_bytes;             /**< Shared and pinned host memory, likewise. */
  uint64_t network_bytes_sent;     /**< Bytes that this rank has sent to other machines. */
  uint64_t network_bytes_received; /**< Bytes that it has received from them. */
  uint64_t buffers_in_place;       /**< Buffers of native calls that peers could reach where they lay. */
  uint64_t buffers_staged;         /**< Those that they could not. A captured call counts once. */
  int32_t newcomers;               /**< How many ranks, the highest, came in by the growth that made it; else 0. */
  uint32_t reserved;               /**< Zero. */
} tutti_comm_info_t;

/** How a call was run. The caller sets `struct_size`; the library fills the rest. */
typedef struct tutti_call_info {
  uint32_t struct_size;                /**< sizeof as the caller compiled it. */
  uint32_t channels;                   /**< Parallel channels: blocks, on a GPU. */
  char algorithm[TUTTI_NAME_CAPACITY]; /**< "module/variant". */
  char kernel[TUTTI_NAME_CAPACITY];    /**< The kernel's entry name; empty on the host. */
} tutti_call_info_t;

/** A rank that is always late. The caller sets `struct_size`; the library fills the rest. @since 0.2 */
typedef struct tutti_straggler {
  uint32_t struct_size;     /**< sizeof as the caller compiled it. */
  int32_t rank;             /**< In the communicator that was asked. */
  int32_t job_rank;         /**< In its first communicator, by which `tutti status` and errors name it. */
  int32_t process_id;       /**< On its own machine. */
  double late_milliseconds; /**< How long a rank typically waits for it, each time. */
  double lost_share;        /**< The part of their time that the ranks behind it lose, from 0 to 1. */
} tutti_straggler_t;

/** Hears that a request ended. It runs on a thread of the library, and must not block or call Tutti. */
typedef void (*tutti_notify_fn)(void* user_data, tutti_status_t status);

/** Log levels, least verbose first. */
enum tutti_log_level {
  TUTTI_LOG_OFF = 0,   /**< Nothing; the default. */
  TUTTI_LOG_ERROR = 1, /**< Failures. */
  TUTTI_LOG_WARN = 2,  /**< Fallbacks that cost speed, and refused modules. */
  TUTTI_LOG_INFO = 3,  /**< Creation, links and modules. */
  TUTTI_LOG_DEBUG = 4  /**< Every call. */
};

/** Receives one log line, on any thread. `rank` is -1 where none applies. It must not call Tutti. */
typedef void (*tutti_log_fn)(void* user_data, int32_t level, int32_t rank, const char* text);

/** @name Library
 *  @{ */

/** The loaded library's version, in the form of #TUTTI_VERSION. */
TUTTI_API int32_t tutti_version(void);

/** Cause and remedy of this thread's last failure. Never NULL; valid until the thread's next failure. */
TUTTI_API const char* tutti_last_error(void);

/** A status's name, such as "TUTTI_ERROR_TIMEOUT". Never NULL. */
TUTTI_API const char* tutti_status_name(tutti_status_t status);

/** A type's name, such as "bf16", or NULL if there is no such type. */
TUTTI_API const char* tutti_dtype_name(tutti_dtype_t dtype);

/** An op's name, such as "sum", or NULL if there is no such op. */
TUTTI_API const char* tutti_op_name(tutti_op_t op);

/** Bytes in an element, or 0 if there is no such type. */
TUTTI_API size_t tutti_dtype_size(tutti_dtype_t dtype);

/** Sends the process's log lines up to `level` to `callback`, beside what TUTTI_LOG asks for. NULL stops it. Once
 *  this returns, the earlier callback is no longer running. */
TUTTI_API tutti_status_t tutti_log_set_callback(int32_t level, tutti_log_fn callback, void* user_data);

/** @}
 *  @name Communicators
 *  @{ */

/** Opens a meeting point in this process, which must live until every rank has joined. An id serves once.
 *  @retval TUTTI_ERROR_SYSTEM  No usable network interface; see TUTTI_INTERFACE. */
TUTTI_API tutti_status_t tutti_id_create(tutti_id_t* id);

/** As tutti_id_create(), with the settings of `config` in place of the environment's. */
TUTTI_API tutti_status_t tutti_id_create_with(const tutti_comm_config_t* config, tutti_id_t* id);

/** Joins the `size` ranks that hold `id`. `config` may be NULL. On failure `*comm` is NULL, and unless an
 *  argument was refused, the other ranks fail too and the id is spent.
 *  @retval TUTTI_ERROR_MISMATCH  Ranks disagree on the size, a setting or the modules, or two claim one rank.
 *  @retval TUTTI_ERROR_TIMEOUT   A rank did not arrive; the text names it. */
TUTTI_API tutti_status_t tutti_comm_create(const tutti_id_t* id, int32_t rank, int32_t size,
                                           const tutti_comm_config_t* config, tutti_comm_t** comm);

/** As tutti_comm_create(), for a process started by `tutti run`, mpirun, srun or torchrun. Without a launcher it
 *  makes a communicator of one rank. With the setting TUTTI_NEWCOMER it waits in the lobby of a running job instead,
 *  until tutti_comm_grow() takes it in. If that growth fails, the process may call it again. */
TUTTI_API tutti_status_t tutti_comm_create_from_env(const tutti_comm_config_t* config, tutti_comm_t** comm);

/** Collective: ranks with one `color` form a new communicator, ordered by `key` and then by rank. With
 *  #TUTTI_NO_COLOR, `*child` is NULL. What `config` leaves at zero is inherited. It has its place in the order of
 *  `comm`'s collectives, and their statuses. */
TUTTI_API tutti_status_t tutti_comm_split(tutti_comm_t* comm, int32_t color, int32_t key,
                                          const tutti_comm_config_t* config, tutti_comm_t** child);

/** Makes a communicator of all ranks but `lost`, in their old order. Every survivor calls it with the same list.
 *  `comm` may have failed, and must still be destroyed.
 *  @retval TUTTI_ERROR_MISMATCH   Two survivors gave different lists. They may try again.
 *  @retval TUTTI_ERROR_PEER_LOST  One of the survivors is gone too, or does not answer. */
TUTTI_API tutti_status_t tutti_comm_shrink(tutti_comm_t* comm, const int32_t* lost, int32_t lost_count,
                                           const tutti_comm_config_t* config, tutti_comm_t** child);

/** Makes a communicator of the ranks that are still there, in their old order. Every rank that can calls it, and they
 *  agree on who is lost, which tutti_comm_lost_ranks() on `comm` then lists. All that succeed get the same child. That
 *  takes a majority of the ranks that are not proven dead, or half of them with the lowest.
 *
 *  A rank that does not answer is awaited for TUTTI_SILENCE_MS, and one that runs but has not called for `timeout_ms`.
 *  If a rank is lost as the call ends, the child fails, and is recovered in its turn. What `config` leaves at zero is
 *  inherited. The call blocks even with #TUTTI_NONBLOCKING.
 *  @par Ownership  `comm` fails on every rank if it has not yet, and must still be destroyed. It recovers only once.
 *  @retval TUTTI_ERROR_PEER_LOST  The others went on without this rank, which is then among the lost ranks. Or there is
 *                                 no majority, and the call may be made again.
 *  @since 0.2 */
TUTTI_API tutti_status_t tutti_comm_recover(tutti_comm_t* comm, const tutti_comm_config_t* config,
                                            tutti_comm_t** child);

/** Lists the ranks that this rank knows to be dead, stopped or unreachable, in rising order: the first `capacity` go to
 *  `lost`, and their whole number to `*count`. Ranks may know of different ones, until tutti_comm_recover() has made
 *  them agree. */
TUTTI_API tutti_status_t tutti_comm_lost_ranks(tutti_comm_t* comm, int32_t* lost, int32_t capacity, int32_t* count);

/** Collective: tells every rank alike how many newcomers wait in the job's lobby. It never waits for a newcomer, and
 *  costs an all-reduce of one number. With a `request` it returns at once, and `*count`, in host memory, is the
 *  library's until that ends. The first call opens the lobby at TUTTI_LOBBY, so ask now and then, on one communicator
 *  of the job. Without that setting the count is 0. The statuses are those of the collectives.
 *  @since 0.2 */
TUTTI_API tutti_status_t tutti_comm_newcomers(tutti_comm_t* comm, int32_t* count, tutti_request_t** request);

/** Collective: makes a communicator of `comm`'s ranks, which keep their numbers, and `count` newcomers after them. It
 *  has its place in the order of `comm`'s collectives. Either every rank that lives gets the child, or none does. What
 *  `config` leaves at zero is inherited, and #TUTTI_NONBLOCKING is refused. `comm` stays usable, and must be destroyed.
 *  @param id  What the newcomers pass to tutti_comm_create(), with their ranks and the new size; they are waited for.
 *             One rank may give it for all. If none does, the newcomers are taken from those in the lobby now, machine
 *             by machine and in the order of their TUTTI_RANK.
 *  @retval TUTTI_ERROR_INVALID_ARGUMENT  Nothing was sent. After any error but this and #TUTTI_ERROR_UNSUPPORTED,
 *                                        `comm` has failed and `id` is spent; tutti_comm_recover() goes on from there.
 *  @retval TUTTI_ERROR_PEER_LOST  A rank or a newcomer is gone, or fewer than `count` are in the lobby.
 *  @retval TUTTI_ERROR_MISMATCH   Ranks differ in `count` or `id`, or a newcomer in a setting or a module.
 *  @since 0.2 */
TUTTI_API tutti_status_t tutti_comm_grow(tutti_comm_t* comm, const tutti_id_t* id, int32_t count,
                                         const tutti_comm_config_t* config, tutti_comm_t** child);

/** Returns the communicator's first failure, #TUTTI_IN_PROGRESS during creation, or #TUTTI_OK. It never blocks, and
 *  any thread may call it. `text` may be NULL; it is cut to `capacity` and always terminated. The text of a failure
 *  that a kernel found may gain the other rank's values a moment later. */
TUTTI_API tutti_status_t tutti_comm_status(tutti_comm_t* comm, char* text, size_t capacity);

/** Fails the communicator on every rank, which ends its waits and kernels. Any thread may call it, and it needs no
 *  other rank. The handle must still be destroyed. */
TUTTI_API tutti_status_t tutti_comm_abort(tutti_comm_t* comm);

/** Waits for every call that this rank has started, on any stream, and returns the communicator's status. */
TUTTI_API tutti_status_t tutti_comm_flush(tutti_comm_t* comm);

/** Frees the communicator, its windows and its registrations. It delivers what was reported as sent, cancels the rest,
 * and needs no other rank. Afterwards nobody touches the calls' buffers. Requests must still be waited for. NULL is
 * ignored.
 *  @retval TUTTI_ERROR_TIMEOUT  It is freed, but the stopped rank that the text names may still use those buffers. */
TUTTI_API tutti_status_t tutti_comm_destroy(tutti_comm_t* comm);

/** Describes the communicator. */
TUTTI_API tutti_status_t tutti_comm_info(tutti_comm_t* comm, tutti_comm_info_t* info);

/** Names the ranks that are always late: others keep waiting for them, while they wait little themselves, on any of
 *  their communicators. It goes by each rank's latest waits, and needs 24 of about a millisecond or more. It asks the
 *  other ranks' libraries, so it is no collective. A straggler that is no rank of `comm` is not named, and neither
 *  are the ranks that it holds up.
 *  @par Threads  Any thread may call it, also while another is in a call. `comm` may have failed.
 *  @param timeout_ms  How long to wait for the ranks' answers; 0 for 5 seconds.
 *  @param stragglers  Gets the first `capacity`, the worst first. Its first `struct_size` is the stride.
 *  @param count       Gets their whole number; 0 if no rank is always late.
 *  @retval TUTTI_ERROR_TIMEOUT  The rank that the text names did not answer. That does not fail `comm`.
 *  @since 0.2 */
TUTTI_API tutti_status_t tutti_comm_stragglers(tutti_comm_t* comm, int32_t timeout_ms, tutti_straggler_t* stragglers,
                                               int32_t capacity, int32_t* count);

/** Gives the op of a reduction that one of `comm`'s modules defines. It is the same on all ranks, and on every
 *  communicator that has the module. Calls with it take the reduction's type, and a count of elements that makes whole
 *  values, buffers that are aligned as an element is, and no prescale factor. It asks no other rank.
 *  @retval TUTTI_ERROR_INVALID_ARGUMENT  No module has that reduction; the text lists those that exist.
 *  @since 0.2 */
TUTTI_API tutti_status_t tutti_comm_op(tutti_comm_t* comm, const char* name, tutti_op_t* op);

/** Describes this rank's latest collective; the names are empty if there was none. */
TUTTI_API tutti_status_t tutti_comm_last_call(tutti_comm_t* comm, tutti_call_info_t* info);

/** @}
 *  @name Collectives
 *  Every rank makes the matching call, in the same order. Counts and offsets are in elements. Buffers may be
 *  pageable, pinned, device or managed memory; they stay the caller's and must live until the call completes.
 *  `options` and `request` may be NULL. Besides #TUTTI_OK, each returns:
 *  - #TUTTI_ERROR_INVALID_ARGUMENT, #TUTTI_ERROR_UNSUPPORTED or #TUTTI_ERROR_MODULE: nothing was sent, and `comm`
 *    stays usable;
 *  - any other error: `comm` has failed, and nothing of the call runs any more. A failure after the call returned shows
 *    in tutti_comm_status().
 *  @{ */

/** Gives every rank the element-wise reduction of all ranks' `send`. In place: `send == recv`. */
TUTTI_API tutti_status_t tutti_all_reduce(tutti_comm_t* comm, const void* send, void* recv, size_t count,
                                          tutti_dtype_t dtype, tutti_op_t op, const tutti_options_t* options,
                                          tutti_request_t** request);

/** Gives `root` the reduction; other ranks' `recv` is ignored. In place: `send == recv`. */
TUTTI_API tutti_status_t tutti_reduce(tutti_comm_t* comm, const void* send, void* recv, size_t count,
                                      tutti_dtype_t dtype, tutti_op_t op, int32_t root, const tutti_options_t* options,
                                      tutti_request_t** request);

/** Gives rank r the reduction of all ranks' block r. In place: `recv == send + rank * recv_count`. */
TUTTI_API tutti_status_t tutti_reduce_scatter(tutti_comm_t* comm, const void* send, void* recv, size_t recv_count,
                                              tutti_dtype_t dtype, tutti_op_t op, const tutti_options_t* options,
                                              tutti_request_t** request);

/** As tutti_reduce_scatter(), with block r of `counts[r]` elements at `send_offsets[r]`. `counts` is equal on all
 *  ranks. Null offsets mean packed in rank order. In place: `recv == send + send_offsets[rank]`. */
TUTTI_API tutti_status_t tutti_reduce_scatter_v(tutti_comm_t* comm, const void* send, const size_t* counts,
                                                const size_t* send_offsets, void* recv, tutti_dtype_t dtype,
                                                tutti_op_t op, const tutti_options_t* options,
                                                tutti_request_t** request);

/** Gives every rank all ranks' `send`, in rank order. In place: `send == recv + rank * send_count`. */
TUTTI_API tutti_status_t tutti_all_gather(tutti_comm_t* comm, const void* send, void* recv, size_t send_count,
                                          tutti_dtype_t dtype, const tutti_options_t* options,
                                          tutti_request_t** request);

/** As tutti_all_gather(), with rank r's `counts[r]` elements put at `recv_offsets[r]`. `counts` is equal on all
 *  ranks. Null offsets mean packed in rank order. In place: `send == recv + recv_offsets[rank]`. */
TUTTI_API tutti_status_t tutti_all_gather_v(tutti_comm_t* comm, const void* send, void* recv, const size_t* counts,
                                            const size_t* recv_offsets, tutti_dtype_t dtype,
                                            const tutti_options_t* options, tutti_request_t** request);

/** Gives every rank `root`'s `send`; other ranks' `send` is ignored. In place: `send == recv`. */
TUTTI_API tutti_status_t tutti_broadcast(tutti_comm_t* comm, const void* send, void* recv, size_t count,
                                         tutti_dtype_t dtype, int32_t root, const tutti_options_t* options,
                                         tutti_request_t** request);

/** Gives `root` all ranks' `send`; other ranks' `recv` is ignored. In place: `send == recv + root * send_count`. */
TUTTI_API tutti_status_t tutti_gather(tutti_comm_t* comm, const void* send, void* recv, size_t send_count,
                                      tutti_dtype_t dtype, int32_t root, const tutti_options_t* options,
                                      tutti_request_t** request);

/** Gives rank r block r of `root`'s `send`; other ranks' `send` is ignored. In place:
 *  `recv == send + root * recv_count`. */
TUTTI_API tutti_status_t tutti_scatter(tutti_comm_t* comm, const void* send, void* recv, size_t recv_count,
                                       tutti_dtype_t dtype, int32_t root, const tutti_options_t* options,
                                       tutti_request_t** request);

/** Sends block r to rank r, and receives rank r's into block r. If the buffers overlap, `send` is copied first. */
TUTTI_API tutti_status_t tutti_all_to_all(tutti_comm_t* comm, const void* send, void* recv, size_t count_per_rank,
                                          tutti_dtype_t dtype, const tutti_options_t* options,
                                          tutti_request_t** request);

/** As tutti_all_to_all(), with a count and an offset for each peer. Null offsets mean packed in rank order. This
 *  rank's `send_counts[r]` must equal rank r's `recv_counts[rank]`. */
TUTTI_API tutti_status_t tutti_all_to_all_v(tutti_comm_t* comm, const void* send, const size_t* send_counts,
                                            const size_t* send_offsets, void* recv, const size_t* recv_counts,
                                            const size_t* recv_offsets, tutti_dtype_t dtype,
                                            const tutti_options_t* options, tutti_request_t** request);

/** An all-to-all-v whose counts are read when it runs, so the host need not know them. The four arrays have an entry
 *  a rank and live in memory that the rank's home can reach. `send_counts` and `send_offsets` (NULL: packed) are
 *  read in stream order. The blocks arrive packed in rank order; `recv_counts` and `recv_offsets` are written.
 *  @retval TUTTI_ERROR_CAPACITY  A block lies outside `send_capacity` or `recv_capacity`. Nothing is overrun. */
TUTTI_API tutti_status_t tutti_all_to_all_v_dynamic(tutti_comm_t* comm, const void* send, size_t send_capacity,
                                                    const uint64_t* send_counts, const uint64_t* send_offsets,
                                                    void* recv, size_t recv_capacity, uint64_t* recv_counts,
                                                    uint64_t* recv_offsets, tutti_dtype_t dtype,
                                                    const tutti_options_t* options, tutti_request_t** request);

/** Completes once every rank has started it. */
TUTTI_API tutti_status_t tutti_barrier(tutti_comm_t* comm, const tutti_options_t* options, tutti_request_t** request);

/** Runs a collective that a module defines. The arguments mean what they do in the standard collective that the
 *  module names as its pattern; `op` and `root` are ignored where that has none. */
TUTTI_API tutti_status_t tutti_call(tutti_comm_t* comm, const char* collective, const void* send, void* recv,
                                    size_t count, tutti_dtype_t dtype, tutti_op_t op, int32_t root,
                                    const tutti_options_t* options, tutti_request_t** request);

/** Runs a collective that a module declares with buffers of its own, such as those of <tutti/experts.h>. `buffers` may
 *  come in any order, and its numbers go in `options->params`. All ranks give the same buffers with the same types;
 *  their counts may differ, where the collective allows it. A buffer that is written overlaps no other. It takes no
 *  windows, operands or prescale factor.
 *  @since 0.2 */
TUTTI_API tutti_status_t tutti_call_with(tutti_comm_t* comm, const char* collective,
                                         const tutti_named_buffer_t* buffers, uint32_t buffer_count,
                                         const tutti_options_t* options, tutti_request_t** request);

/** @}
 *  @name Transfers
 *  Sends to one peer match its receives in posting order, and must agree in bytes. A send may wait for its receive,
 *  so put exchanges in a group or use requests. Statuses are those of the collectives.
 *  @{ */

/** Sends to `peer`. A send to oneself needs its receive in the same group. */
TUTTI_API tutti_status_t tutti_send(tutti_comm_t* comm, const void* send, size_t count, tutti_dtype_t dtype,
                                    int32_t peer, const tutti_options_t* options, tutti_request_t** request);

/** Receives from `peer`. */
TUTTI_API tutti_status_t tutti_recv(tutti_comm_t* comm, void* recv, size_t count, tutti_dtype_t dtype, int32_t peer,
                                    const tutti_options_t* options, tutti_request_t** request);

/** @}
 *  @name Requests and groups
 *  @{ */

/** Waits for the request, frees it and returns its outcome. Afterwards nobody touches its buffers. */
TUTTI_API tutti_status_t tutti_request_wait(tutti_request_t* request);

/** Returns #TUTTI_IN_PROGRESS or the outcome, without waiting. tutti_request_wait() must still free the request. */
TUTTI_API tutti_status_t tutti_request_test(tutti_request_t* request);

/** Calls `callback` once, when the request ends; on this thread if it already has. A request takes one callback,
 *  which has returned by the time tutti_request_wait() does. */
TUTTI_API tutti_status_t tutti_request_notify(tutti_request_t* request, tutti_notify_fn callback, void* user_data);

/** Starts an empty group. It may span communicators and streams, which must live until it is submitted. */
TUTTI_API tutti_status_t tutti_group_create(tutti_group_t** group);

/** Starts the group's calls together and frees it, also on failure. Transfers progress in any posting order; each
 *  communicator's collectives run in theirs. Without `request`, it waits for the calls that have no stream.
 *  Its statuses are those of the collectives, for each communicator whose calls did not all end well. */
TUTTI_API tutti_status_t tutti_group_submit(tutti_group_t* group, tutti_request_t** request);

/** Frees a group without starting its calls. NULL is ignored. */
TUTTI_API tutti_status_t tutti_group_discard(tutti_group_t* group);

/** @}
 *  @name Windows
 *  @{ */

/** Allocates memory that can become a window, on the host or on GPU `device`. */
TUTTI_API tutti_status_t tutti_mem_alloc(tutti_home_t home, int32_t device, size_t bytes, void** data);

/** Frees memory from tutti_mem_alloc(). Windows on it keep it alive until they go. NULL is ignored. */
TUTTI_API tutti_status_t tutti_mem_free(void* data);

/** Collective and blocking: every rank names a range of memory from tutti_mem_alloc(). Sizes, and the offsets of a
 *  call's buffers, may differ among ranks. Where ranks cannot map each other, the window works as plain memory.
 *  It has its place in the order of `comm`'s collectives, and their statuses. A bad range is refused on all ranks. */
TUTTI_API tutti_status_t tutti_window_register(tutti_comm_t* comm, void* data, size_t bytes, tutti_window_t** window);

/** Frees a window whose calls have completed. It needs no other rank, and waits for no kernel that does. NULL is
 *  ignored. */
TUTTI_API tutti_status_t tutti_window_deregister(tutti_window_t* window);

/** @}
 *  @name Registered buffers
 *  @{ */

/** Lets peers read and write a range in place, in later collectives whose buffer lies within it. The call is local:
 *  ranks need not register alike, and calls name no registration. The range may be part of an allocation, and ranges
 *  may overlap. Peers map it at its first use. Memory that cannot be shared is accepted and staged, and the log says
 *  why; `cudaMalloc` memory can be, and mapped memory that was created for export as a file descriptor. @since 0.2 */
TUTTI_API tutti_status_t tutti_buffer_register(tutti_comm_t* comm, void* data, size_t bytes,
                                               tutti_registration_t** registration);

/** Waits for this rank's calls on the range, and needs no other rank. Call it before freeing or remapping the memory.
 *  Peers then touch it no more, and unmap it later; only then does a free return it. A graph that uses the range must
 *  not be launched meanwhile, and makes this wait for all of the rank's collectives. NULL is ignored. @since 0.2 */
TUTTI_API tutti_status_t tutti_buffer_deregister(tutti_registration_t* registration);

/** @} */

#ifdef __cplusplus
}
#endif
#endif
