/** @file
 *  The module ABI: how an algorithm describes its cost, its plans and its kernels. A module links nothing. A *plan
 *  variant* gives plans, which the library runs anywhere. A *native variant* launches its own kernels.
 *
 *  @par Buffers  A call's input and output are each one *block*, or a block a rank (as all-gather's output is).
 *  Every block is cut into tutti_shape::parts equal *parts*; the last ones may be short or empty.
 *  @par Plans  A plan belongs to one rank. It is a set of *channels*, each a list of *steps*. A step folds its
 *  sources in order and writes the result to all its destinations. Parts are cut into *tiles* that fit a link's slot,
 *  and a channel runs all its steps for one tile, then for the next. Channels progress independently. The executor
 *  may run several copies of the plan side by side, on different tiles.
 *  @par Runs  A step may work on a *run* of blocks, which each of its links carries as one message. Place `i` of a run
 *  is block or scratch tile `index + i / width * stride + i % width` of each operand. Blocks wrap round modulo the rank
 *  count; scratch tiles do not. Places are folded independently and in any order, so none may use what another writes.
 *  @par Purity  `estimate` and `plan` must depend on their arguments alone, so that all ranks choose alike. They may
 *  run on several threads at once. If an allocation fails, their reason must be "out of memory", which fails the call
 *  instead of declining it.
 *  @par Threads  Functions that get one `state` never run at the same time, but for `prepare` beside `advance`; their
 *  thread may change. Ranks that are threads share `user_data`.
 *  @par Verification  Plans are verified before they first run, and a variant whose plans are wrong is declined. For
 *  a large job that is done on a smaller topology, so `estimate` must decline any that `plan` does not serve. */
#ifndef TUTTI_MODULE_H
#define TUTTI_MODULE_H

#include <tutti/device.h>
#include <tutti/tutti.h>

#ifdef TUTTI_NO_DEPRECATED
#define TUTTI_WAS_RESERVED(field) field
#else
/** Declares a field that release 0.1 called `reserved`, under both names. `TUTTI_NO_DEPRECATED` hides the old one. */
// clang-format off
#define TUTTI_WAS_RESERVED(field) __extension__ union { field; uint32_t reserved; }
// clang-format on
#endif

#ifdef __cplusplus
extern "C" {
#endif

/** Versions and sizes of the module ABI. */
enum tutti_module_constant {
  TUTTI_MODULE_ABI = 1,          /**< Of this header's structs. */
  TUTTI_KERNEL_ABI = 2,          /**< Of a kernel's launch and of the link protocol. Kernels of version 1 still run. */
  TUTTI_LINK_CLASS_SLOTS = 16,   /**< Length of arrays indexed by #tutti_link_class. */
  TUTTI_ARGUMENT_BYTES = 32,     /**< Size of the arguments that tutti_module::prepare writes. */
  TUTTI_MAX_TAGS = 256,          /**< Links of one wire from one rank to another. */
  TUTTI_MAX_SCRATCH_SLOTS = 16,  /**< Scratch tiles in a plan, for each block of its longest run. */
  TUTTI_MAX_BATCH_CALLS = 256,   /**< Calls in one tutti_batch. */
  TUTTI_MAX_VALUE_BYTES = 768,   /**< Size of a value of a tutti_reduction. Since 0.2. */
  TUTTI_MAX_HOST_RUN_RANKS = 64, /**< Ranks that a #TUTTI_VARIANT_ON_HOST variant is offered. Since 0.2. */
  TUTTI_ANY = -1,                /**< In tutti_kernel: matches every value. */
  TUTTI_NO_OP = -2               /**< The op of a collective that folds nothing. */
};

/** What carries a link. Later releases may add classes. */
enum tutti_link_class {
  TUTTI_LINK_SHARED_MEMORY = 0, /**< Host ranks on one machine. */
  TUTTI_LINK_SAME_GPU = 1,      /**< Ranks that run side by side on one GPU. */
  TUTTI_LINK_NVLINK = 2,        /**< Peer access over NVLink. */
  TUTTI_LINK_PCIE = 3,          /**< Peer access over PCIe. */
  TUTTI_LINK_THROUGH_HOST = 4,  /**< A GPU rank and any other, through host memory. */
  TUTTI_LINK_TIME_SLICED = 5,   /**< Processes that take turns on one GPU. */
  TUTTI_LINK_RDMA = 6,          /**< Machines with RDMA cards. */
  TUTTI_LINK_TCP = 7            /**< Other machines. */
};

/** Whether tutti_services::multicast serves a communicator. It follows from TUTTI_MULTICAST and from all ranks' GPUs.
 *  @since 0.2 */
enum tutti_multicast_mode {
  TUTTI_MULTICAST_OFF = 0,         /**< It is not turned on. */
  TUTTI_MULTICAST_UNAVAILABLE = 1, /**< It is, but the ranks are not separate GPUs of one switch that has it. */
  TUTTI_MULTICAST_EMULATED = 2,    /**< The memory has no multicast address, so kernels loop over the ranks. */
  TUTTI_MULTICAST_ON = 3           /**< The memory has one. */
};

/** Where the ranks are; the same on every rank. An *island* is a set of ranks with fast links among them: a
 *  peer-access group, or a machine. */
typedef struct tutti_topology {
  uint32_t struct_size;   /**< sizeof as the library compiled it. */
  int32_t rank_count;     /**< Ranks in all. */
  int32_t gpu_rank_count; /**< Ranks whose home is a GPU. */
  int32_t machine_count;  /**< Machines. */
  int32_t island_count;   /**< Islands; they may be uneven. */
  int32_t inner_class;    /**< The slowest #tutti_link_class inside any island. */
  int32_t outer_class;    /**< The slowest between any two ranks. */
  /** One of #tutti_multicast_mode. @since 0.2 */
  TUTTI_WAS_RESERVED(uint32_t multicast);
  const int32_t* order;        /**< All ranks, near ones side by side. Islands and machines are runs of it. */
  const int32_t* position;     /**< Each rank's index in `order`. */
  const int32_t* island_start; /**< Each island's first index in `order`, and then `rank_count`. */
  const int32_t* island_of;    /**< Each rank's island. */
  const int32_t* machine_of;   /**< Each rank's machine. */
  /** The #tutti_link_class between two ranks, in constant time. */
  int32_t (*link_class)(const struct tutti_topology* self, int32_t from, int32_t to);
  const void* context; /**< The library's. */
} tutti_topology_t;

/** Bits of tutti_call_facts::flags. */
enum tutti_fact_flag {
  TUTTI_FACT_ZERO_COPY = 1,    /**< Ranks can reach each other's buffers. */
  TUTTI_FACT_REPRODUCIBLE = 2, /**< The caller asked for #TUTTI_REPRODUCIBLE. */
  TUTTI_FACT_PRESCALE = 4,     /**< Each read of the input is multiplied by a factor. */
  TUTTI_FACT_DYNAMIC = 8       /**< It is tutti_all_to_all_v_dynamic(), which only plans serve. */
};

/** What all ranks agree on about a call. The standard collectives are named as their functions are, without the
 *  prefix: "all_reduce", "all_to_all_v", "barrier". A barrier is an all-reduce of no elements. */
typedef struct tutti_call_facts {
  uint32_t struct_size;        /**< sizeof as its writer compiled it. */
  uint32_t flags;              /**< Bits of #tutti_fact_flag. */
  const char* collective;      /**< Its name. */
  uint64_t count;              /**< Elements in a block; in the largest, if they differ; 0 for "all_to_all_v". */
  tutti_dtype_t dtype;         /**< Element type. */
  uint32_t element_bytes;      /**< Its size. */
  tutti_op_t op;               /**< The reduction, or #TUTTI_NO_OP. */
  int32_t root;                /**< The root, or 0. */
  const tutti_param_t* params; /**< The caller's, sorted by key. */
  uint32_t param_count;        /**< Entries in `params`. */
  uint32_t max_blocks;         /**< The caller's cap, or 0. */
  /** Of a declared collective: its buffers, in the declared order. `name` is NULL where the caller gave none, `data` is
   *  always NULL, and `count` is 0 without #TUTTI_BUFFER_SAME_COUNT. The first one gives the `count` and `dtype` above.
   *  It may be NULL when a tool asks for an estimate. Since 0.2. */
  const tutti_named_buffer_t* buffers;
  uint64_t buffer_count; /**< Entries in `buffers`. Since 0.2. */
} tutti_call_facts_t;

/** How a link moves data. Both ends name the same wire and tag. */
enum tutti_wire {
  TUTTI_WIRE_BULK = 0,    /**< Slots and counters, for bandwidth. */
  TUTTI_WIRE_FLAGGED = 1, /**< A flag in each 16 bytes, for latency. */
  /** Zero-copy: the receiver reads the sender's buffer. The sender's step has one source, a part of its input or
   *  output, and only such links as destinations; it ends when they have been read. */
  TUTTI_WIRE_PULL = 2,
  /** Zero-copy: the sender writes the receiver's buffer. The receiver's step has this link as its only source and a
   *  part of its output as its only destination; it ends when that has been written. */
  TUTTI_WIRE_PUSH = 3
};

/** What an operand names. */
enum tutti_operand_kind {
  TUTTI_OPERAND_INPUT = 0,   /**< A part of block `index` of the input. Never a destination. */
  TUTTI_OPERAND_OUTPUT = 1,  /**< A part of block `index` of the output. */
  TUTTI_OPERAND_SCRATCH = 2, /**< Scratch tile `index`, which one channel alone may use. */
  TUTTI_OPERAND_LINK = 3 /**< The link from or to rank `index`, which may be this rank. One channel owns each end. */
};

/** A source or destination of a step. This struct never grows. */
typedef struct tutti_operand {
  uint8_t kind;    /**< One of #tutti_operand_kind. */
  uint8_t wire;    /**< Of a link: one of #tutti_wire. */
  uint16_t tag;    /**< Of a link: tells apart links between the same ranks. */
  int32_t index;   /**< Block, scratch tile or peer. */
  uint32_t weight; /**< Of a source among several: how many ranks' inputs it holds. 0 means 1. Averages need it. */
  /** In a run: from one row of blocks to the next. 0 means the width. Since 0.2. */
  TUTTI_WAS_RESERVED(int32_t stride);
} tutti_operand_t;

/** One step. Its length is that of its first input or output operand. */
typedef struct tutti_step {
  uint32_t struct_size;                /**< sizeof as its writer compiled it. */
  uint32_t part;                       /**< The part that its input and output operands name. */
  int32_t block;                       /**< Where it has none and blocks differ in length: whose block it carries. */
  uint32_t source_count;               /**< At least 1. */
  uint32_t destination_count;          /**< At least 1. */
  uint32_t reserved;                   /**< Zero. */
  const tutti_operand_t* sources;      /**< Folded in this order. */
  const tutti_operand_t* destinations; /**< Each gets the result. */
  uint32_t run;   /**< Blocks that it works on; 0 means 1. An operand's weight holds for all of them. Since 0.2. */
  uint32_t width; /**< Consecutive blocks in each row of the run; 0 means 1. The last row may be short. Since 0.2. */
} tutti_step_t;

/** Collects a plan. It copies what it is given, and reports a bad step when `plan` returns. */
typedef struct tutti_plan_builder {
  uint32_t struct_size; /**< sizeof as the library compiled it. */
  uint32_t reserved;    /**< Zero. */
  /** Starts a channel. Channels that get no step are dropped. */
  void (*add_channel)(struct tutti_plan_builder* self);
  /** Appends a step to the latest channel. */
  void (*add_step)(struct tutti_plan_builder* self, const tutti_step_t* step);
  void* context; /**< The library's. */
} tutti_plan_builder_t;

/** What the plans of all ranks have in common. Plans are cached by variant, root and shape. This struct never
 *  grows: later fields take the place of `reserved`.
 *
 *  A native variant uses three fields. `parts` is the lanes that it wants, `key` reaches its calls, and `wires` says
 * how to price it: as packets (flagged), as copies and signals (bulk), or as work on peers' buffers (pull or push). */
typedef struct tutti_shape {
  uint32_t parts;         /**< Parts in a block; 0 means 1. It must be 1 where blocks differ in length. */
  uint32_t wires;         /**< `1 << wire` for each #tutti_wire in use; 0 means bulk alone. */
  uint32_t max_links;     /**< Most links that any rank receives on. Plans with up to 4 get larger slots. */
  uint32_t scratch_slots; /**< Scratch tiles. */
  uint32_t granule;       /**< Elements that are never split among parts or tiles; 0 means 1. */
  uint32_t wire_bytes;    /**< Bytes that a granule takes on a bulk link; 0 means as many as in a buffer. */
  uint64_t key;           /**< The module's own: anything else that `plan` must know about the call. */
  /** The most blocks in any step's run; 0 if the plans have no runs. Runs need the bulk wire alone, blocks of equal
   *  length and ordinary steps, and GPU ranks run them on the generic plan kernel. Since 0.2. */
  uint64_t longest_run;
  uint64_t reserved[3]; /**< Zero. */
} tutti_shape_t;

/** A variant's answer for a call. It arrives zeroed but for `struct_size`. The core turns it into a time. */
typedef struct tutti_estimate {
  uint32_t struct_size;                 /**< sizeof as the library compiled it. */
  uint32_t reserved;                    /**< Zero. */
  const char* declined;                 /**< Why the variant does not serve this call, as static text; or NULL. */
  tutti_shape_t shape;                  /**< Passed on to `plan`. */
  double hops[TUTTI_LINK_CLASS_SLOTS];  /**< Links of each class on the longest chain of dependent steps. */
  double bytes[TUTTI_LINK_CLASS_SLOTS]; /**< Most payload that one rank sends, or receives, over each class. */
  double messages;                      /**< Most link operands that one rank's plan sends to, or receives from. */
} tutti_estimate_t;

/** Bits of tutti_variant::flags. */
enum tutti_variant_flag {
  TUTTI_VARIANT_LOSSY = 1,        /**< Runs only when named, or under #TUTTI_ALLOW_LOSSY. */
  TUTTI_VARIANT_REPRODUCIBLE = 2, /**< Folds all ranks' inputs in one step, in rank order. */
  /** Its steps mean more than a fold, so only its own kernels and `host_step` may run them. It may not use
   *  the flagged wire. */
  TUTTI_VARIANT_OWN_STEPS = 4,
  /** Native: tutti_module::enqueue runs it, and it has no plans. Unless a flag below says otherwise, it is offered only
   *  calls whose ranks are two or more GPUs of one island that each launch their own kernels. The flags below need this
   * one. */
  TUTTI_VARIANT_OWN_LAUNCH = 8,
  /** It waits for peers only through tutti_services::collective, and so runs anywhere. It takes no flag below, and a
   *  pattern's blocks must be equal in length. For a declared collective it may put local work between the subcalls. */
  TUTTI_VARIANT_COMPOSITE = 16,
  /** Peers read its input, through tutti_native_call::peer_send. The library stages an input that is neither registered
   * nor in a window. Without #TUTTI_VARIANT_PEER_RECV or #TUTTI_VARIANT_IN_PLACE it also keeps the output apart from
   * that input, by a copy on a rank that works in place. */
  TUTTI_VARIANT_PEER_SEND = 32,
  TUTTI_VARIANT_PEER_RECV = 64, /**< Likewise, peers read or write its output. */
  /** It can run its lanes on fewer blocks, so it keeps within the GPU's block budget when that is short. */
  TUTTI_VARIANT_NARROWS = 128,
  /** `enqueue` takes several calls of a group at once, of any of the module's variants with this flag. Ranks may group
   *  their calls differently, so a batch must look to its peers like the same calls one by one. */
  TUTTI_VARIANT_BATCHES = 256,
  /** Its kernel writes no part of the output before peers have read the input that may lie there. */
  TUTTI_VARIANT_IN_PLACE = 512,
  /** Its kernel stages what peers cannot reach, so the library does not. A peers' buffer may then be all zeros. Its
   *  lanes are the fewest that are predicted to come within 5% of the best time. If it gives up while a peer may
   *  still write its output, it must call `outwait_writer()`. Blocks that differ in length need this flag, if
   * peers are to reach them. */
  TUTTI_VARIANT_OWN_STAGING = 1024,
  TUTTI_VARIANT_PRESCALES = 2048, /**< It is offered calls with a prescale factor too. */
  /** It needs tutti_services::multicast, and is offered calls only where that serves. If all of a module's variants
   *  have this flag, its kernels are not loaded while TUTTI_MULTICAST is off. */
  TUTTI_VARIANT_MULTICAST = 4096,
  /** It runs on the CPU, through tutti_module::advance, and is offered only calls whose ranks are two or more host
   * ranks of one machine. Of the flags from #TUTTI_VARIANT_COMPOSITE on it takes only #TUTTI_VARIANT_PEER_SEND, with
   * which it may use tutti_host_run::read, and is offered calls only where that works. */
  TUTTI_VARIANT_ON_HOST = 8192
};

/** One way to run one collective. Rows for different collectives may share a name. */
typedef struct tutti_variant {
  uint32_t struct_size;   /**< sizeof as the module compiled it; also the stride of the array. */
  uint32_t flags;         /**< Bits of #tutti_variant_flag. */
  const char* name;       /**< Lower-case letters, digits and underscores; at most 63. */
  const char* collective; /**< A standard or a declared collective, or a new name for tutti_call(). */
  const char* pattern;    /**< For such a name: the standard collective whose buffers and data flow it has. */
} tutti_variant_t;

/** Bits of tutti_buffer_declaration::flags. @since 0.2 */
enum tutti_buffer_flag {
  TUTTI_BUFFER_READ = 1,      /**< The call reads it. */
  TUTTI_BUFFER_WRITTEN = 2,   /**< The call writes it, or a part of it; the rest stays as it was. */
  TUTTI_BUFFER_OPTIONAL = 4,  /**< The ranks may all leave it out. The first buffer cannot be optional. */
  TUTTI_BUFFER_SAME_COUNT = 8 /**< All ranks give the same count, which is checked and which selection may use. */
};

/** One buffer of a declared collective. @since 0.2 */
typedef struct tutti_buffer_declaration {
  uint32_t struct_size; /**< sizeof as the module compiled it; also the stride of the array. */
  uint32_t flags;       /**< Bits of #tutti_buffer_flag, with at least one of the first two. */
  const char* name;     /**< Lower-case letters, digits and underscores; at most 63. */
  uint64_t dtypes;      /**< `1 << dtype` for each type that it may have; 0 means all. */
  uint64_t alignment; /**< A power of two up to 128; 0 means an element's size. The library stages a buffer without. */
} tutti_buffer_declaration_t;

/** Bits of tutti_sample::flags. */
enum tutti_sample_flag {
  TUTTI_SAMPLE_TIMED = 1 /**< It is for a benchmark: make it typical. Its outputs are not compared. */
};

/** Collects one rank's part in a call of a declared collective, with the results that it must give. Each rank's sample
 *  is made apart, so derive all ranks' inputs from the seeds. The functions copy their strings, and the memory that
 *  they return is the host's, zeroed, and lasts until tutti_collective::sample returns. @since 0.2 */
typedef struct tutti_sample {
  uint32_t struct_size; /**< sizeof as the tool compiled it. */
  uint32_t flags;       /**< Bits of #tutti_sample_flag. */
  int32_t rank;         /**< This rank. */
  int32_t rank_count;   /**< Ranks in all. */
  uint64_t bytes;       /**< About how much data a rank should bring to the call, or to its set-up; may be 0. */
  uint64_t seed;        /**< With the fields above, it decides the parameters and the buffers' types and counts. */
  uint64_t data_seed;   /**< It decides only their contents, so one graph replays samples that differ in it. */
  /** Adds a parameter. */
  void (*add_param)(struct tutti_sample* self, const char* key, const char* value);
  /** Gives a buffer, and returns where to put its contents before the call. */
  void* (*add_input)(struct tutti_sample* self, const char* name, tutti_dtype_t dtype, uint64_t count);
  /** Gives a buffer, or names an input again, and returns where to put the `checked` first elements that it must hold
   *  afterwards. Each may be off by `tolerance` times the larger of 1 and its magnitude; with 0, bits are compared. */
  void* (*add_output)(struct tutti_sample* self, const char* name, tutti_dtype_t dtype, uint64_t count,
                      uint64_t checked, double tolerance);
  /** Runs another of the module's collectives first, with the same parameters and the variant of the same name. Each
   *  call takes those buffers whose names it declares. */
  void (*add_setup)(struct tutti_sample* self, const char* collective);
  void* context; /**< The tool's. */
} tutti_sample_t;

/** A *declared collective*: one with any buffers, for tutti_call_with(). Only native variants serve it, with no peers'
 *  buffers and no batches. Several modules may declare one, if they declare the same buffers. So a
 *  declaration never changes once it is published: another form gets another name. @since 0.2 */
typedef struct tutti_collective {
  uint32_t struct_size;                      /**< sizeof as the module compiled it; also the stride of the array. */
  uint32_t buffer_count;                     /**< At least 1. */
  const char* name;                          /**< Lower-case letters, digits and underscores; at most 63. */
  const tutti_buffer_declaration_t* buffers; /**< Its buffers. */
  /** Required, in place of tutti_module::prepare: checks this rank's parameters and counts, and writes up to
   *  #TUTTI_ARGUMENT_BYTES for `enqueue`. `buffers` are in the declared order; it must not touch their data. Returns
   *  #TUTTI_OK, or #TUTTI_ERROR_INVALID_ARGUMENT with the cause and remedy in `text`, which is `capacity` zeroed bytes.
   */
  tutti_status_t (*prepare)(void* user_data, const tutti_topology_t* topology, int32_t rank,
                            const tutti_call_facts_t* call, const tutti_named_buffer_t* buffers, void* arguments,
                            char* text, size_t capacity);
  /** Optional: the reference, for `tutti verify` and `tutti bench`. Returns NULL, or static text that says why it has
   *  no such sample. */
  const char* (*sample)(void* user_data, tutti_sample_t* sample);
} tutti_collective_t;

/** A reduction of a module's own, which plans run in place of a standard op. It combines *values*, each of which is a
 *  fixed number of elements. It must be associative and commutative, since each algorithm folds in an order of its own,
 *  and it needs no identity. Native variants and those with their own steps do not serve it, and the others' modules
 *  see #TUTTI_SUM in its place. @since 0.2 */
typedef struct tutti_reduction {
  uint32_t struct_size; /**< sizeof as the module compiled it; also the stride of the array. */
  uint32_t flags;       /**< Zero. */
  const char* name;     /**< For tutti_comm_op(). Lower-case letters, digits and underscores; at most 63. */
  tutti_dtype_t dtype;  /**< Element type. */
  uint32_t elements;    /**< In a value, of at most #TUTTI_MAX_VALUE_BYTES; 0 means 1. */
  /** Required: combines `count` values of `left` with those of `right`, on the host. `result` may be either of them,
   *  and all three are aligned only as an element is. It may run on several threads at once. */
  void (*combine)(void* user_data, void* result, const void* left, const void* right, uint64_t count);
  const char* entry; /**< The kernel of <tutti/kit/reduction.cuh> in `image`; NULL if only host ranks can run it. */
  const void* image; /**< As in #tutti_kernel_t. */
} tutti_reduction_t;

/** A kernel, and the calls it serves. For a plan the first match is launched; with none, the generic plan kernel is. A
 *  kernel that names a native variant, or whose module has only those, is for tutti_services::launch instead. */
typedef struct tutti_kernel {
  uint32_t struct_size; /**< sizeof as the module compiled it; also the stride of the array. */
  tutti_dtype_t dtype;  /**< Or #TUTTI_ANY. */
  tutti_op_t op;        /**< Or #TUTTI_NO_OP, or #TUTTI_ANY. Only #TUTTI_ANY matches a call with a prescale factor. */
  uint32_t wires;       /**< `1 << wire` for each wire that it can run; 0 means all. */
  const char* variant;  /**< A variant's name, or NULL for all. */
  const char* entry;    /**< The `extern "C"` name in the image. */
  const void* image;    /**< A fatbin, a cubin, or PTX with a terminator. Kernels may share one. */
} tutti_kernel_t;

/** One operand of a running step. This struct never grows. */
typedef struct tutti_host_operand {
  void* data;      /**< The tile. */
  uint32_t kind;   /**< One of #tutti_operand_kind. */
  uint32_t weight; /**< As in the plan, but never 0. */
} tutti_host_operand_t;

/** One tile of one step, for tutti_module::host_step. */
typedef struct tutti_host_step {
  uint32_t struct_size;                     /**< sizeof as the library compiled it. */
  uint32_t variant;                         /**< Index in tutti_module::variants. */
  tutti_dtype_t dtype;                      /**< Element type. */
  tutti_op_t op;                            /**< The reduction, or #TUTTI_NO_OP. */
  uint32_t source_count;                    /**< Entries in `sources`. */
  uint32_t destination_count;               /**< Entries in `destinations`. */
  const tutti_host_operand_t* sources;      /**< In plan order. */
  const tutti_host_operand_t* destinations; /**< In plan order. One may be a source's memory. */
  uint64_t first;                           /**< The tile's first element, counted in its block. */
  uint64_t count;                           /**< Its elements. */
  const void* arguments;                    /**< What `prepare` wrote. */
  void* const* operands;                    /**< The caller's extra buffers. */
  void* home_state;                         /**< See tutti_module::home_state_bytes. */
} tutti_host_step_t;

/** One block of a buffer whose blocks differ in length. This struct never grows. @since 0.2 */
typedef struct tutti_extent {
  uint64_t offset; /**< In bytes, from the buffer's pointer. */
  uint64_t bytes;  /**< May be 0. */
} tutti_extent_t;

/** One call of a native variant, on one rank. Its buffers are in memory that the rank's GPU reaches, at any multiple of
 *  the element's size. They overlap only in the collective's in-place form. A composite gets the caller's as they are,
 *  but for a declared collective, whose buffers are always in memory that the rank's home reaches. @since 0.2 */
typedef struct tutti_native_call {
  uint32_t struct_size;   /**< sizeof as the library compiled it. */
  uint32_t variant;       /**< Index in tutti_module::variants. */
  const void* send;       /**< The input; meaningless on a rank that has none. */
  void* recv;             /**< The output, likewise. */
  uint64_t count;         /**< Elements in a block; may be 0. */
  tutti_dtype_t dtype;    /**< Element type. */
  uint32_t element_bytes; /**< Its size. */
  tutti_op_t op;          /**< The reduction, or #TUTTI_NO_OP. */
  int32_t root;           /**< The root, or 0. */
  /** The estimate's `shape.parts`, cut to tutti_services::lanes and the caller's cap. Equal on all ranks. */
  uint32_t lanes;
  uint32_t flags;                     /**< #TUTTI_FACT_PRESCALE, or 0. */
  uint64_t key;                       /**< The estimate's `shape.key`. */
  const void* arguments;              /**< What `prepare` wrote. */
  void* operands[TUTTI_MAX_OPERANDS]; /**< The caller's extra buffers. */
  tutti_peer_buffer_t peer_send;      /**< With #TUTTI_VARIANT_PEER_SEND: `send`, as peers reach it. */
  tutti_peer_buffer_t peer_recv;      /**< With #TUTTI_VARIANT_PEER_RECV: `recv`, likewise. */
  tutti_device_call_t device;         /**< For the kernel. */
  /** Where blocks differ in length: one for each block of the input. Otherwise NULL. */
  const tutti_extent_t* send_extents;
  const tutti_extent_t* recv_extents; /**< Likewise for the output. */
  uint64_t prescale;                  /**< With a prescale factor: its bits, unless the next field is set. */
  const void* deferred_prescale;      /**< Where the kernel must read that factor, or NULL. */
  /** Of a declared collective, in place of `send` and `recv`: its buffers, in the declared order. `name` is NULL where
   *  the caller gave none. */
  const tutti_named_buffer_t* buffers;
  /** The lower of the caller's cap and the communicator's, or 0 with neither. A kernel that waits for nobody may have
   * any blocks within it. Ranks' caps are compared only as far as they change `lanes`. */
  uint32_t max_blocks;
  uint32_t reserved; /**< Zero. */
} tutti_native_call_t;

/** Bits of tutti_batch::flags and of tutti_launch::flags. */
enum tutti_launch_flag {
  /** Programmatic dependent launch, for a kernel that begins with `await_stream()`. In a batch: the GPU has it, and
   *  the first kernel may use it. In a launch: use it if so. */
  TUTTI_LAUNCH_EARLY = 1
};

/** What tutti_module::enqueue puts on a stream. It and its calls last until that returns. @since 0.2 */
typedef struct tutti_batch {
  uint32_t struct_size;                    /**< sizeof as the library compiled it. */
  uint32_t flags;                          /**< Bits of #tutti_launch_flag. */
  const tutti_native_call_t* const* calls; /**< In order. None writes memory that another uses. */
  uint32_t call_count;                     /**< 1, unless the variants have #TUTTI_VARIANT_BATCHES. */
  /** The most blocks that may wait for peers at once: the calls' most lanes, or with #TUTTI_VARIANT_NARROWS perhaps
   *  fewer. It may differ among ranks. */
  uint32_t blocks;
  void* stream;     /**< A `cudaStream_t`, perhaps capturing. Its context is current. */
  void* home_state; /**< See tutti_module::home_state_bytes. */
} tutti_batch_t;

/** A launch of one of the module's kernels, which has one parameter. @since 0.2 */
typedef struct tutti_launch {
  uint32_t struct_size;     /**< sizeof as the module compiled it. */
  uint32_t flags;           /**< Bits of #tutti_launch_flag. */
  uint32_t kernel;          /**< Index in tutti_module::kernels. */
  uint32_t shared_bytes;    /**< Dynamic shared memory, up to 48 KiB. */
  uint32_t grid[3];         /**< 0 means 1. */
  uint32_t block[3];        /**< 0 means 1. */
  const void* parameter;    /**< It is copied. */
  uint64_t parameter_bytes; /**< Its size, or less if the kernel reads no further. */
} tutti_launch_t;

/** A standard or custom collective with blocks of equal length, as tutti_call() takes it. Or "all_to_all_v", as
 *  tutti_all_to_all_v_dynamic() takes it, with `count` for its `send_capacity`. @since 0.2 */
typedef struct tutti_subcall {
  uint32_t struct_size;         /**< sizeof as the module compiled it. */
  int32_t root;                 /**< Ignored where the collective has none. */
  const char* collective;       /**< Its name. */
  const char* algorithm;        /**< Preferred, or NULL. It is never a composite. */
  const void* send;             /**< The input. */
  void* recv;                   /**< The output. */
  uint64_t count;               /**< Elements in a block. */
  tutti_dtype_t dtype;          /**< Element type. */
  tutti_op_t op;                /**< Ignored where the collective has none. */
  uint64_t recv_capacity;       /**< This and the arrays below are for "all_to_all_v" alone. */
  const uint64_t* send_counts;  /**< Read when it runs. */
  const uint64_t* send_offsets; /**< Likewise, or NULL for packed blocks. */
  uint64_t* recv_counts;        /**< Written. */
  uint64_t* recv_offsets;       /**< Written. */
  const char* reduction;        /**< The name of a module's reduction, in place of `op`; or NULL. */
} tutti_subcall_t;

/** Local work of a composite on a host rank. Returns #TUTTI_OK. Or it fails the communicator with #TUTTI_ERROR_CAPACITY
 *  or #TUTTI_ERROR_INVALID_DATA, and with the cause and remedy in `text`, which is `capacity` zeroed bytes. */
typedef tutti_status_t (*tutti_host_work_fn)(const void* parameter, char* text, size_t capacity);

/** What the library does for a module's native variants on one rank. Call its functions only during
 *  tutti_module::enqueue. Each returns NULL, or text that `enqueue` must return at once. Later releases append
 * functions, so look at `struct_size` before using one of those. @since 0.2 */
typedef struct tutti_services {
  uint32_t struct_size;             /**< sizeof as the library compiled it. */
  int32_t rank;                     /**< This rank. */
  const tutti_topology_t* topology; /**< The communicator's. */
  uint32_t lanes;                   /**< The most that a call has, equal on all ranks; 0 if only composites run. */
  tutti_home_t home;                /**< This rank's: #TUTTI_HOME_HOST or #TUTTI_HOME_DEVICE. */
  void* context;                    /**< The library's. */

  /** As tutti_comm_symmetric(), with keys of the module's own. Asking again is cheap. */
  const char* (*symmetric)(const struct tutti_services* self, uint32_t key, uint64_t bytes, tutti_symmetric_t* memory);
  /** As tutti_comm_mailbox(), likewise. Keep the sizes the same for all calls: each new pair is a new mailbox. */
  const char* (*mailbox)(const struct tutti_services* self, uint32_t key, uint32_t lanes, uint32_t packets,
                         tutti_mailbox_t* mailbox);
  /** Launches a kernel on the batch's stream. For a composite of a declared collective it appends local work instead: a
   *  kernel that waits for nobody, and does nothing if `has_failed()`. */
  const char* (*launch)(const struct tutti_services* self, const tutti_launch_t* launch);
  /** Gives every rank all ranks' `bytes`, in rank order. It blocks until all have called it, so keep it for set-up; a
   *  thread that drives several ranks cannot use it. */
  const char* (*exchange)(const struct tutti_services* self, const void* own, uint64_t bytes, void* all);
  /** For a composite: appends a collective to those that run in the call's place, in order. */
  const char* (*collective)(const struct tutti_services* self, const tutti_subcall_t* call);
  /** Gives the rank's own memory, in its home, with any contents. It is the batch's until that ends, so ask once in an
   *  `enqueue`, for all of its calls. */
  const char* (*scratch)(const struct tutti_services* self, uint64_t bytes, void** data);
  /** Copies the text of a fault that is not static, and returns that copy for `enqueue` to return. */
  const char* (*fault)(const struct tutti_services* self, const char* text);
  /** Puts a copy on the batch's stream. Between GPUs, it runs on a copy engine. */
  const char* (*copy)(const struct tutti_services* self, void* to, const void* from, uint64_t bytes);
  /** As `symmetric`, with keys of its own, for <tutti/multicast.cuh>. The memory has a multicast address if
   *  tutti_topology::multicast is #TUTTI_MULTICAST_ON, and none if that is #TUTTI_MULTICAST_EMULATED; otherwise this
   *  fails. A switch has few such addresses, so keep to one. A refusal by the driver fails every rank. */
  const char* (*multicast)(const struct tutti_services* self, uint32_t key, uint64_t bytes, tutti_symmetric_t* memory);
  /** What `launch` is to a composite of a declared collective, for a host rank. `parameter` is copied. The work may run
   *  on a thread of the library, and must not wait or call Tutti. */
  const char* (*host_work)(const struct tutti_services* self, tutti_host_work_fn work, const void* parameter,
                           uint64_t parameter_bytes);
} tutti_services_t;

/** Why tutti_module::advance is called. */
enum tutti_run_stage {
  TUTTI_RUN_STARTS = 0,  /**< The first time for this call. */
  TUTTI_RUN_GOES_ON = 1, /**< A later time. */
  /** The last, since the communicator has failed: see that no peer trusts its buffers now. */
  TUTTI_RUN_IS_CANCELLED = 2
};

/** What tutti_module::advance and the services of a #tutti_host_run_t return. */
enum tutti_run_outcome {
  TUTTI_RUN_DONE = 0,       /**< It has ended well. */
  TUTTI_RUN_PROGRESSED = 1, /**< It got on, and has more to do. */
  TUTTI_RUN_WAITS = 2,      /**< It can do nothing until a rank of `awaited` acts. */
  TUTTI_RUN_OTHER_CALL = 3, /**< `peer` has sent `seen_signature`. */
  TUTTI_RUN_OTHER_SIZE = 4, /**< `peer` sends `seen_bytes`, where this rank expects `bytes`. */
  TUTTI_RUN_FAILED = 5      /**< A service has failed, and the library knows why. */
};

/** A call of a #TUTTI_VARIANT_ON_HOST variant, on one rank. A rank runs one at a time, though not always on one thread.
 *  The library backs off, times out and explains its waits. In each call, hear from every peer, with its signature.
 *  The module writes only the five fields from `awaited` on, which are 0 as a call starts.
 *  @since 0.2 */
typedef struct tutti_host_run {
  uint32_t struct_size; /**< sizeof as the library compiled it. */
  int32_t stage;        /**< One of #tutti_run_stage. */
  /** Its buffers are host memory, and a staged one may be NULL, with addresses for its extents' offsets. Of `device`,
   * the signature, the rank and their number count. */
  const tutti_native_call_t* call;
  const tutti_topology_t* topology; /**< The communicator's. */
  uint64_t awaited;                 /**< The module's answer: a bit for each rank that it waits for. */
  uint64_t bytes;                   /**< Likewise: what it expects from such a rank, or from `peer`. */
  uint64_t seen_bytes;              /**< See #tutti_run_outcome. */
  uint32_t seen_signature;          /**< Likewise. */
  int32_t peer;                     /**< Likewise. */
  void* context;                    /**< The library's. */
  /** Gives shared memory, as tutti_services::symmetric does. It is slow, so keep the answer. */
  int32_t (*symmetric)(struct tutti_host_run* self, uint32_t key, uint64_t bytes, tutti_symmetric_t* memory);
  /** Folds all ranks' inputs with the call's type and op, in order and rounded once, and writes the result to each
   *  destination. Any alignment serves, and a destination may be a source. */
  void (*fold)(struct tutti_host_run* self, const void* const* sources, uint32_t source_count,
               void* const* destinations, uint32_t destination_count, uint64_t bytes);
  /** Copies from an address in `peer`'s process. It gives #TUTTI_RUN_WAITS if that process has ended.
   *  After #TUTTI_RUN_FAILED, the module may get those bytes in another way. */
  int32_t (*read)(struct tutti_host_run* self, int32_t peer, void* to, uint64_t from, uint64_t bytes);
} tutti_host_run_t;

/** A module's table. It and all that it points to must live as long as any registry or communicator that uses it. */
typedef struct tutti_module {
  uint32_t struct_size;            /**< sizeof as the module compiled it. */
  uint32_t abi_version;            /**< #TUTTI_MODULE_ABI. */
  uint32_t kernel_abi_version;     /**< #TUTTI_KERNEL_ABI, if it has kernels or launches any. */
  uint32_t version;                /**< The module's own. Ranks with different ones refuse each other. */
  const char* name;                /**< Lower-case letters, digits and underscores; at most 63. */
  void* user_data;                 /**< Passed to every function below. */
  const tutti_variant_t* variants; /**< At least one, unless it has reductions. */
  const tutti_kernel_t* kernels;   /**< May be NULL. */
  uint32_t variant_count;          /**< Entries in `variants`. */
  uint32_t kernel_count;           /**< Entries in `kernels`. */
  uint64_t home_state_bytes;       /**< Zeroed memory in each rank's home, kept for the communicator's life. */

  /** Required with variants: prices a call or declines it. The core has declined what `flags` or the wires rule out. */
  void (*estimate)(void* user_data, uint32_t variant, const tutti_topology_t* topology, const tutti_call_facts_t* call,
                   tutti_estimate_t* estimate);
  /** Required for plan variants: writes the plan of any `rank`. Returns NULL, or static text that says why not. */
  const char* (*plan)(void* user_data, uint32_t variant, const tutti_topology_t* topology, const tutti_shape_t* shape,
                      int32_t root, int32_t rank, tutti_plan_builder_t* builder);
  /** Optional: makes `*state` for one rank of a new communicator. Returns NULL, or static text that says why not. */
  const char* (*state_create)(void* user_data, const tutti_topology_t* topology, int32_t rank, void** state);
  /** Optional: frees that state. */
  void (*state_destroy)(void* user_data, void* state);
  /** Optional: checks one call's parameters and extra buffers, and writes up to #TUTTI_ARGUMENT_BYTES for its steps.
   *  Returns NULL, or static text that the caller gets with #TUTTI_ERROR_INVALID_ARGUMENT. */
  const char* (*prepare)(void* user_data, void* state, uint32_t variant, const tutti_call_facts_t* call,
                         const tutti_buffer_t* operands, uint32_t operand_count, void* arguments);
  /** Optional: runs a step of a #TUTTI_VARIANT_OWN_STEPS variant on the host. Without it they need GPU ranks. */
  void (*host_step)(void* user_data, const tutti_host_step_t* step);
  /** Required for native variants, but for those on the host: puts the batch's work on its stream, and waits for none
   * of it. A graph replays that work without calling this again, so whatever counts calls must live on the GPU. Returns
   * NULL, or static text that fails the communicator with #TUTTI_ERROR_DEVICE; a composite's only refuses the call.
   *  @since 0.2 */
  const char* (*enqueue)(void* user_data, void* state, const tutti_services_t* services, const tutti_batch_t* batch);
  /** Optional: runs after `state_create`, with the GPU's context current, if the communicator is one on which native
   *  variants launch. Load here the kernels that the CUDA runtime would load at their first launch, since loading waits
   *  for kernels that wait. Returns NULL, or static text that says why not. @since 0.2 */
  const char* (*load)(void* user_data, void* state, const tutti_topology_t* topology);

  const tutti_collective_t* collectives; /**< Those that it declares; may be NULL. Since 0.2. */
  const tutti_reduction_t* reductions;   /**< May be NULL. Since 0.2. */
  uint32_t collective_count;             /**< Entries in `collectives`. */
  uint32_t reduction_count;              /**< Entries in `reductions`. */
  /** Required with #TUTTI_VARIANT_ON_HOST: does what it can of a call, and never waits. Returns a #tutti_run_outcome.
   *  @since 0.2 */
  int32_t (*advance)(void* user_data, void* state, tutti_host_run_t* run);
} tutti_module_t;

/** The one function that a module's shared object defines. `abi_version` is the newest that the library knows. */
TUTTI_API const tutti_module_t* tutti_module_entry(uint32_t abi_version);

/** Bits of the `flags` of tutti_registry_create(). */
enum tutti_registry_flag {
  TUTTI_REGISTRY_EMPTY = 1 /**< Leave out the bundled modules and TUTTI_MODULE_PATH. */
};

/** Makes a registry. A file that it finds by itself and cannot use is skipped; tutti_registry_refusal() says why. */
TUTTI_API tutti_status_t tutti_registry_create(uint32_t flags, tutti_registry_t** registry);

/** Adds a module's shared object, or all of those in a folder.
 *  @retval TUTTI_ERROR_MODULE  One was refused; the registry keeps the others. */
TUTTI_API tutti_status_t tutti_registry_add_path(tutti_registry_t* registry, const char* path);

/** Adds a table from this process.
 *  @retval TUTTI_ERROR_MODULE  It was refused, and the registry is unchanged. */
TUTTI_API tutti_status_t tutti_registry_add_module(tutti_registry_t* registry, const tutti_module_t* module);

/** The module at `index`, in order of name, or NULL past the end. Valid as long as the registry. */
TUTTI_API const tutti_module_t* tutti_registry_module(const tutti_registry_t* registry, uint32_t index);

/** Which file was refused and why, or NULL past the end. Valid as long as the registry. */
TUTTI_API const char* tutti_registry_refusal(const tutti_registry_t* registry, uint32_t index);

/** Frees the registry. Communicators keep the modules that they were created with. NULL is ignored. */
TUTTI_API tutti_status_t tutti_registry_destroy(tutti_registry_t* registry);

#ifdef __cplusplus
}
#endif
#endif
