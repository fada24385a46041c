/* All-reduce by recursive halving and doubling. It has only plans, so it runs on any host, GPU or network.
 *
 * The largest power of two of the ranks are "members"; each other rank hands its input to a neighbour. In the round of
 * `bit`, a member meets the one whose number differs in that bit. While it holds several parts, it keeps half of them
 * and sends the rest. With one part left, both fold it. Then the halving rounds run backwards, to spread the results.
 */
#include <tutti/module.h>

enum { HALVING, DOUBLING };
static const tutti_variant_t variants[] = {
    [HALVING] = {sizeof(tutti_variant_t), 0, "halving", "all_reduce", NULL},   /* A part for each member. */
    [DOUBLING] = {sizeof(tutti_variant_t), 0, "doubling", "all_reduce", NULL}, /* One part: half the hops. */
};

static int member_count(const tutti_topology_t* topology) {
  int members = 1;
  while (2 * members <= topology->rank_count) members *= 2;
  return members;
}

/* The index in `order` of a member. Each of the first few also stands for the rank after it. */
static int seat_of(const tutti_topology_t* topology, int member) {
  const int extras = topology->rank_count - member_count(topology);
  return member + (member < extras ? member : extras);
}

/* How many ranks' inputs `member` holds before the round of `bit`. */
static uint32_t weight_of(const tutti_topology_t* topology, int member, int bit) {
  const int first = member & ~(bit - 1);
  return (uint32_t)(seat_of(topology, first + bit) - seat_of(topology, first));
}

static int slowest_class(const tutti_topology_t* topology, int bit) {
  int slowest = 0;
  for (int member = member_count(topology) - 1; member >= 0; --member) {
    const int kind = topology->link_class(topology, topology->order[seat_of(topology, member)],
                                          topology->order[seat_of(topology, member ^ bit)]);
    if (kind > slowest) slowest = kind;
  }
  return slowest;
}

static void estimate(void* user_data, uint32_t variant, const tutti_topology_t* topology,
                     const tutti_call_facts_t* call, tutti_estimate_t* answer) {
  (void)user_data;
  const int members = member_count(topology);
  const int parts = variant == HALVING ? members : 1;
  const double part_bytes = (double)call->count * call->element_bytes / parts;
  answer->shape.parts = (uint32_t)parts;
  answer->shape.wires = 1U << (variant == HALVING ? TUTTI_WIRE_BULK : TUTTI_WIRE_FLAGGED);
  for (int bit = 1; bit < members; bit *= 2) {
    const int kind = slowest_class(topology, bit);
    const int messages = bit < parts ? parts / bit : 1;
    answer->hops[kind] += bit < parts ? 2 : 1;
    answer->bytes[kind] += messages * part_bytes;
    answer->messages += messages;
    answer->shape.max_links += 1;
  }
  if (members < topology->rank_count) {
    const int kind =
        topology->island_count == topology->rank_count ? topology->outer_class : slowest_class(topology, 1);
    answer->hops[kind] += 2;
    answer->bytes[kind] += parts * part_bytes;
    answer->messages += parts;
    answer->shape.max_links += 1;
  }
}

static void copy(tutti_plan_builder_t* builder, int part, tutti_operand_t from, tutti_operand_t to) {
  builder->add_step(builder, &(tutti_step_t){.struct_size = sizeof(tutti_step_t),
                                             .part = (uint32_t)part,
                                             .source_count = 1,
                                             .destination_count = 1,
                                             .sources = &from,
                                             .destinations = &to});
}

static void fold(tutti_plan_builder_t* builder, int part, tutti_operand_t a, tutti_operand_t b, tutti_operand_t to) {
  const tutti_operand_t sources[] = {a, b};
  builder->add_step(builder, &(tutti_step_t){.struct_size = sizeof(tutti_step_t),
                                             .part = (uint32_t)part,
                                             .source_count = 2,
                                             .destination_count = 1,
                                             .sources = sources,
                                             .destinations = &to});
}

static const char* plan(void* user_data, uint32_t variant, const tutti_topology_t* topology, const tutti_shape_t* shape,
                        int32_t root, int32_t rank, tutti_plan_builder_t* builder) {
  (void)user_data, (void)root;
  const int members = member_count(topology);
  const int extras = topology->rank_count - members;
  const int parts = (int)shape->parts;
  const int seat = topology->position[rank];
  const int me = seat < 2 * extras ? seat / 2 : seat - extras;
  const tutti_operand_t output = {.kind = TUTTI_OPERAND_OUTPUT};
  tutti_operand_t held = {.kind = TUTTI_OPERAND_INPUT};
  tutti_operand_t link = {.kind = TUTTI_OPERAND_LINK,
                          .wire = variant == HALVING ? TUTTI_WIRE_BULK : TUTTI_WIRE_FLAGGED};
  tutti_operand_t neighbour = link;
  builder->add_channel(builder);
  if (members == 1) copy(builder, 0, held, output);

  if (me < extras) {
    neighbour.index = topology->order[seat ^ 1];
    if (seat % 2 == 1) {
      for (int part = 0; part < parts; ++part) copy(builder, part, held, neighbour);
      for (int part = 0; part < parts; ++part) copy(builder, part, neighbour, output);
      return NULL;
    }
    for (int part = 0; part < parts; ++part) fold(builder, part, held, neighbour, output);
    held = output;
  }
  for (int bit = 1; bit < members; bit *= 2) {
    link.index = topology->order[seat_of(topology, me ^ bit)];
    link.weight = weight_of(topology, me ^ bit, bit);
    held.weight = weight_of(topology, me, bit);
    for (int part = me % (2 * bit) % parts; part < parts; part += 2 * bit) {
      copy(builder, (part ^ bit) % parts, held, link);
      /* The lower member's value comes first on both sides, so that they get the same bits. */
      fold(builder, part, me & bit ? link : held, me & bit ? held : link, output);
    }
    held = output;
  }
  for (int bit = parts / 2; bit >= 1; bit /= 2) {
    link.index = topology->order[seat_of(topology, me ^ bit)];
    for (int part = me % (2 * bit); part < parts; part += 2 * bit) {
      copy(builder, part, output, link);
      copy(builder, part ^ bit, link, output);
    }
  }
  for (int part = 0; me < extras && part < parts; ++part) copy(builder, part, output, neighbour);
  return NULL;
}

const tutti_module_t* tutti_module_entry(uint32_t abi_version) {
  static const tutti_module_t module = {.struct_size = sizeof module,
                                        .abi_version = TUTTI_MODULE_ABI,
                                        .version = 1,
                                        .name = "halving_doubling",
                                        .variants = variants,
                                        .variant_count = sizeof variants / sizeof variants[0],
                                        .estimate = estimate,
                                        .plan = plan};
  (void)abi_version;
  return &module;
}
