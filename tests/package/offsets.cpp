// A released field never moves. Add a line for each new one, and change none.
#include <tutti/inspect.h>

#include <cstddef>

#include "device/kit/abi/layout.hpp"
#include "device/kit/abi/mailbox.hpp"
#include "exec/kernel_v1/layout.hpp"

#define PIN(type, field, offset) static_assert(offsetof(type, field) == (offset))

PIN(tutti_id_t, bytes, 0);
static_assert(sizeof(tutti_id_t) == 128, "this struct never grows");

PIN(tutti_param_t, key, 0);
PIN(tutti_param_t, value, 8);
static_assert(sizeof(tutti_param_t) == 16, "this struct never grows");

PIN(tutti_buffer_t, data, 0);
PIN(tutti_buffer_t, bytes, 8);
static_assert(sizeof(tutti_buffer_t) == 16, "this struct never grows");

PIN(tutti_comm_config_t, flags, 4);
PIN(tutti_comm_config_t, home, 8);
PIN(tutti_comm_config_t, device, 12);
PIN(tutti_comm_config_t, timeout_ms, 16);
PIN(tutti_comm_config_t, max_channels, 20);
PIN(tutti_comm_config_t, registry, 24);
PIN(tutti_comm_config_t, settings, 32);
PIN(tutti_comm_config_t, setting_count, 40);

PIN(tutti_options_t, flags, 4);
PIN(tutti_options_t, stream, 8);
PIN(tutti_options_t, group, 16);
PIN(tutti_options_t, algorithm, 24);
PIN(tutti_options_t, send_window, 32);
PIN(tutti_options_t, recv_window, 40);
PIN(tutti_options_t, prescale, 48);
PIN(tutti_options_t, params, 56);
PIN(tutti_options_t, operands, 64);
PIN(tutti_options_t, param_count, 72);
PIN(tutti_options_t, operand_count, 76);
PIN(tutti_options_t, max_blocks, 80);
PIN(tutti_options_t, reserved, 84);

PIN(tutti_comm_info_t, rank, 4);
PIN(tutti_comm_info_t, size, 8);
PIN(tutti_comm_info_t, home, 12);
PIN(tutti_comm_info_t, device, 16);
PIN(tutti_comm_info_t, sharing, 20);
PIN(tutti_comm_info_t, channels, 24);
PIN(tutti_comm_info_t, machine_count, 28);
PIN(tutti_comm_info_t, device_bytes, 32);
PIN(tutti_comm_info_t, host_bytes, 40);
PIN(tutti_comm_info_t, network_bytes_sent, 48);
PIN(tutti_comm_info_t, network_bytes_received, 56);
PIN(tutti_comm_info_t, buffers_in_place, 64);
PIN(tutti_comm_info_t, buffers_staged, 72);
PIN(tutti_comm_info_t, newcomers, 80);
PIN(tutti_comm_info_t, reserved, 84);

PIN(tutti_call_info_t, channels, 4);
PIN(tutti_call_info_t, algorithm, 8);
PIN(tutti_call_info_t, kernel, 136);

PIN(tutti_straggler_t, rank, 4);
PIN(tutti_straggler_t, job_rank, 8);
PIN(tutti_straggler_t, process_id, 12);
PIN(tutti_straggler_t, late_milliseconds, 16);
PIN(tutti_straggler_t, lost_share, 24);

PIN(tutti_topology_t, rank_count, 4);
PIN(tutti_topology_t, gpu_rank_count, 8);
PIN(tutti_topology_t, machine_count, 12);
PIN(tutti_topology_t, island_count, 16);
PIN(tutti_topology_t, inner_class, 20);
PIN(tutti_topology_t, outer_class, 24);
PIN(tutti_topology_t, multicast, 28);
PIN(tutti_topology_t, order, 32);
PIN(tutti_topology_t, position, 40);
PIN(tutti_topology_t, island_start, 48);
PIN(tutti_topology_t, island_of, 56);
PIN(tutti_topology_t, machine_of, 64);
PIN(tutti_topology_t, link_class, 72);
PIN(tutti_topology_t, context, 80);

PIN(tutti_call_facts_t, flags, 4);
PIN(tutti_call_facts_t, collective, 8);
PIN(tutti_call_facts_t, count, 16);
PIN(tutti_call_facts_t, dtype, 24);
PIN(tutti_call_facts_t, element_bytes, 28);
PIN(tutti_call_facts_t, op, 32);
PIN(tutti_call_facts_t, root, 36);
PIN(tutti_call_facts_t, params, 40);
PIN(tutti_call_facts_t, param_count, 48);
PIN(tutti_call_facts_t, max_blocks, 52);
PIN(tutti_call_facts_t, buffers, 56);
PIN(tutti_call_facts_t, buffer_count, 64);

PIN(tutti_operand_t, kind, 0);
PIN(tutti_operand_t, wire, 1);
PIN(tutti_operand_t, tag, 2);
PIN(tutti_operand_t, index, 4);
PIN(tutti_operand_t, weight, 8);
PIN(tutti_operand_t, stride, 12);
static_assert(sizeof(tutti_operand_t) == 16, "this struct never grows");

PIN(tutti_step_t, part, 4);
PIN(tutti_step_t, block, 8);
PIN(tutti_step_t, source_count, 12);
PIN(tutti_step_t, destination_count, 16);
PIN(tutti_step_t, reserved, 20);
PIN(tutti_step_t, sources, 24);
PIN(tutti_step_t, destinations, 32);
PIN(tutti_step_t, run, 40);
PIN(tutti_step_t, width, 44);

PIN(tutti_plan_builder_t, reserved, 4);
PIN(tutti_plan_builder_t, add_channel, 8);
PIN(tutti_plan_builder_t, add_step, 16);
PIN(tutti_plan_builder_t, context, 24);

PIN(tutti_shape_t, parts, 0);
PIN(tutti_shape_t, wires, 4);
PIN(tutti_shape_t, max_links, 8);
PIN(tutti_shape_t, scratch_slots, 12);
PIN(tutti_shape_t, granule, 16);
PIN(tutti_shape_t, wire_bytes, 20);
PIN(tutti_shape_t, key, 24);
PIN(tutti_shape_t, longest_run, 32);
PIN(tutti_shape_t, reserved, 40);
static_assert(sizeof(tutti_shape_t) == 64, "this struct never grows");

PIN(tutti_estimate_t, reserved, 4);
PIN(tutti_estimate_t, declined, 8);
PIN(tutti_estimate_t, shape, 16);
PIN(tutti_estimate_t, hops, 80);
PIN(tutti_estimate_t, bytes, 208);
PIN(tutti_estimate_t, messages, 336);

PIN(tutti_variant_t, flags, 4);
PIN(tutti_variant_t, name, 8);
PIN(tutti_variant_t, collective, 16);
PIN(tutti_variant_t, pattern, 24);

PIN(tutti_kernel_t, dtype, 4);
PIN(tutti_kernel_t, op, 8);
PIN(tutti_kernel_t, wires, 12);
PIN(tutti_kernel_t, variant, 16);
PIN(tutti_kernel_t, entry, 24);
PIN(tutti_kernel_t, image, 32);

PIN(tutti_host_operand_t, data, 0);
PIN(tutti_host_operand_t, kind, 8);
PIN(tutti_host_operand_t, weight, 12);
static_assert(sizeof(tutti_host_operand_t) == 16, "this struct never grows");

PIN(tutti_host_step_t, variant, 4);
PIN(tutti_host_step_t, dtype, 8);
PIN(tutti_host_step_t, op, 12);
PIN(tutti_host_step_t, source_count, 16);
PIN(tutti_host_step_t, destination_count, 20);
PIN(tutti_host_step_t, sources, 24);
PIN(tutti_host_step_t, destinations, 32);
PIN(tutti_host_step_t, first, 40);
PIN(tutti_host_step_t, count, 48);
PIN(tutti_host_step_t, arguments, 56);
PIN(tutti_host_step_t, operands, 64);
PIN(tutti_host_step_t, home_state, 72);

PIN(tutti_module_t, abi_version, 4);
PIN(tutti_module_t, kernel_abi_version, 8);
PIN(tutti_module_t, version, 12);
PIN(tutti_module_t, name, 16);
PIN(tutti_module_t, user_data, 24);
PIN(tutti_module_t, variants, 32);
PIN(tutti_module_t, kernels, 40);
PIN(tutti_module_t, variant_count, 48);
PIN(tutti_module_t, kernel_count, 52);
PIN(tutti_module_t, home_state_bytes, 56);
PIN(tutti_module_t, estimate, 64);
PIN(tutti_module_t, plan, 72);
PIN(tutti_module_t, state_create, 80);
PIN(tutti_module_t, state_destroy, 88);
PIN(tutti_module_t, prepare, 96);
PIN(tutti_module_t, host_step, 104);
PIN(tutti_module_t, enqueue, 112);
PIN(tutti_module_t, load, 120);
PIN(tutti_module_t, collectives, 128);
PIN(tutti_module_t, reductions, 136);
PIN(tutti_module_t, collective_count, 144);
PIN(tutti_module_t, reduction_count, 148);
PIN(tutti_module_t, advance, 152);

PIN(tutti_host_run_t, stage, 4);
PIN(tutti_host_run_t, call, 8);
PIN(tutti_host_run_t, topology, 16);
PIN(tutti_host_run_t, awaited, 24);
PIN(tutti_host_run_t, bytes, 32);
PIN(tutti_host_run_t, seen_bytes, 40);
PIN(tutti_host_run_t, seen_signature, 48);
PIN(tutti_host_run_t, peer, 52);
PIN(tutti_host_run_t, context, 56);
PIN(tutti_host_run_t, symmetric, 64);
PIN(tutti_host_run_t, fold, 72);
PIN(tutti_host_run_t, read, 80);

PIN(tutti_symmetric_t, base, 0);
PIN(tutti_symmetric_t, stride, 8);
PIN(tutti_symmetric_t, multicast, 16);
PIN(tutti_symmetric_t, bytes, 24);
static_assert(sizeof(tutti_symmetric_t) == 32, "this struct never grows");

PIN(tutti_mailbox_t, base, 0);
PIN(tutti_mailbox_t, states, 8);
PIN(tutti_mailbox_t, lanes, 16);
PIN(tutti_mailbox_t, packets, 20);
PIN(tutti_mailbox_t, stride, 24);
PIN(tutti_mailbox_t, ring_bits, 28);
static_assert(sizeof(tutti_mailbox_t) == 32, "this struct never grows");

PIN(tutti_peer_buffer_t, base, 0);
PIN(tutti_peer_buffer_t, stride, 8);
PIN(tutti_peer_buffer_t, offset, 16);
PIN(tutti_peer_buffer_t, addresses, 24);
PIN(tutti_peer_buffer_t, part_bytes, 32);
static_assert(sizeof(tutti_peer_buffer_t) == 40, "this struct never grows");

PIN(tutti_device_call_t, watch, 0);
PIN(tutti_device_call_t, counter, 8);
PIN(tutti_device_call_t, id, 16);
PIN(tutti_device_call_t, bytes, 24);
PIN(tutti_device_call_t, signature, 32);
PIN(tutti_device_call_t, calls, 36);
PIN(tutti_device_call_t, rank, 40);
PIN(tutti_device_call_t, rank_count, 44);
PIN(tutti_device_call_t, flags, 48);
static_assert(sizeof(tutti_device_call_t) == 56, "this struct never grows");

PIN(tutti_extent_t, offset, 0);
PIN(tutti_extent_t, bytes, 8);
static_assert(sizeof(tutti_extent_t) == 16, "this struct never grows");

PIN(tutti_native_call_t, variant, 4);
PIN(tutti_native_call_t, send, 8);
PIN(tutti_native_call_t, recv, 16);
PIN(tutti_native_call_t, count, 24);
PIN(tutti_native_call_t, dtype, 32);
PIN(tutti_native_call_t, element_bytes, 36);
PIN(tutti_native_call_t, op, 40);
PIN(tutti_native_call_t, root, 44);
PIN(tutti_native_call_t, lanes, 48);
PIN(tutti_native_call_t, flags, 52);
PIN(tutti_native_call_t, key, 56);
PIN(tutti_native_call_t, arguments, 64);
PIN(tutti_native_call_t, operands, 72);
PIN(tutti_native_call_t, peer_send, 104);
PIN(tutti_native_call_t, peer_recv, 144);
PIN(tutti_native_call_t, device, 184);
PIN(tutti_native_call_t, send_extents, 240);
PIN(tutti_native_call_t, recv_extents, 248);
PIN(tutti_native_call_t, prescale, 256);
PIN(tutti_native_call_t, deferred_prescale, 264);
PIN(tutti_native_call_t, buffers, 272);
PIN(tutti_native_call_t, max_blocks, 280);
PIN(tutti_native_call_t, reserved, 284);

PIN(tutti_batch_t, flags, 4);
PIN(tutti_batch_t, calls, 8);
PIN(tutti_batch_t, call_count, 16);
PIN(tutti_batch_t, blocks, 20);
PIN(tutti_batch_t, stream, 24);
PIN(tutti_batch_t, home_state, 32);

PIN(tutti_launch_t, flags, 4);
PIN(tutti_launch_t, kernel, 8);
PIN(tutti_launch_t, shared_bytes, 12);
PIN(tutti_launch_t, grid, 16);
PIN(tutti_launch_t, block, 28);
PIN(tutti_launch_t, parameter, 40);
PIN(tutti_launch_t, parameter_bytes, 48);

PIN(tutti_subcall_t, root, 4);
PIN(tutti_subcall_t, collective, 8);
PIN(tutti_subcall_t, algorithm, 16);
PIN(tutti_subcall_t, send, 24);
PIN(tutti_subcall_t, recv, 32);
PIN(tutti_subcall_t, count, 40);
PIN(tutti_subcall_t, dtype, 48);
PIN(tutti_subcall_t, op, 52);
PIN(tutti_subcall_t, recv_capacity, 56);
PIN(tutti_subcall_t, send_counts, 64);
PIN(tutti_subcall_t, send_offsets, 72);
PIN(tutti_subcall_t, recv_counts, 80);
PIN(tutti_subcall_t, recv_offsets, 88);
PIN(tutti_subcall_t, reduction, 96);

PIN(tutti_services_t, rank, 4);
PIN(tutti_services_t, topology, 8);
PIN(tutti_services_t, lanes, 16);
PIN(tutti_services_t, home, 20);
PIN(tutti_services_t, context, 24);
PIN(tutti_services_t, symmetric, 32);
PIN(tutti_services_t, mailbox, 40);
PIN(tutti_services_t, launch, 48);
PIN(tutti_services_t, exchange, 56);
PIN(tutti_services_t, collective, 64);
PIN(tutti_services_t, scratch, 72);
PIN(tutti_services_t, fault, 80);
PIN(tutti_services_t, copy, 88);
PIN(tutti_services_t, multicast, 96);
PIN(tutti_services_t, host_work, 104);

PIN(tutti_named_buffer_t, name, 0);
PIN(tutti_named_buffer_t, data, 8);
PIN(tutti_named_buffer_t, count, 16);
PIN(tutti_named_buffer_t, dtype, 24);
PIN(tutti_named_buffer_t, flags, 28);
static_assert(sizeof(tutti_named_buffer_t) == 32, "this struct never grows");

PIN(tutti_buffer_declaration_t, flags, 4);
PIN(tutti_buffer_declaration_t, name, 8);
PIN(tutti_buffer_declaration_t, dtypes, 16);
PIN(tutti_buffer_declaration_t, alignment, 24);

PIN(tutti_sample_t, flags, 4);
PIN(tutti_sample_t, rank, 8);
PIN(tutti_sample_t, rank_count, 12);
PIN(tutti_sample_t, bytes, 16);
PIN(tutti_sample_t, seed, 24);
PIN(tutti_sample_t, data_seed, 32);
PIN(tutti_sample_t, add_param, 40);
PIN(tutti_sample_t, add_input, 48);
PIN(tutti_sample_t, add_output, 56);
PIN(tutti_sample_t, add_setup, 64);
PIN(tutti_sample_t, context, 72);

PIN(tutti_collective_t, buffer_count, 4);
PIN(tutti_collective_t, name, 8);
PIN(tutti_collective_t, buffers, 16);
PIN(tutti_collective_t, prepare, 24);
PIN(tutti_collective_t, sample, 32);

PIN(tutti_reduction_t, flags, 4);
PIN(tutti_reduction_t, name, 8);
PIN(tutti_reduction_t, dtype, 16);
PIN(tutti_reduction_t, elements, 20);
PIN(tutti_reduction_t, combine, 24);
PIN(tutti_reduction_t, entry, 32);
PIN(tutti_reduction_t, image, 40);

PIN(tutti_machine_description_t, rank_count, 4);
PIN(tutti_machine_description_t, ranks_per_machine, 8);
PIN(tutti_machine_description_t, gpus_per_machine, 12);
PIN(tutti_machine_description_t, gpu_link, 16);
PIN(tutti_machine_description_t, gpus_per_group, 20);
PIN(tutti_machine_description_t, network_link, 24);
PIN(tutti_machine_description_t, reserved, 28);
PIN(tutti_machine_description_t, hwloc_xml, 32);
PIN(tutti_machine_description_t, placement, 40);
PIN(tutti_machine_description_t, nvlink_speed, 48);
PIN(tutti_machine_description_t, pcie_speed, 56);
PIN(tutti_machine_description_t, network_speed, 64);

PIN(tutti_candidate_t, chosen, 4);
PIN(tutti_candidate_t, algorithm, 8);
PIN(tutti_candidate_t, declined, 16);
PIN(tutti_candidate_t, microseconds, 24);
PIN(tutti_candidate_t, channels, 32);
PIN(tutti_candidate_t, measured, 36);
PIN(tutti_candidate_t, estimate, 40);

// Kernels of both versions have these compiled in.
static_assert(sizeof(tutti::kit::Channel) == 24);
static_assert(sizeof(tutti::kit::Step) == 32);
static_assert(sizeof(tutti::kit::Operand) == 8);
static_assert(sizeof(tutti::kit::Port) == 48);
static_assert(sizeof(tutti::kit::PortState) == 16);
static_assert(sizeof(tutti::kit::LaneState) == 16);
static_assert(sizeof(tutti::kit::Extent) == 16);
static_assert(sizeof(tutti::kit::Buffer) == 32);
static_assert(sizeof(tutti::kit::Note) == 80);
PIN(tutti::kit::Status, stopped, 8);
PIN(tutti::kit::Status, fault_taken, 16);
PIN(tutti::kit::Status, fault, 24);
PIN(tutti::kit::Status, borrower, 104);
static_assert(tutti::kit::kMismatchNote == 1 && tutti::kit::kWaitNote == 5 && tutti::kit::kOwnNote == 7);
PIN(tutti::kit::Status, waits, 128);
PIN(tutti::kit::Status, own_fault, 288);  // Only kernels from 0.2 on know it.
static_assert(sizeof(tutti::kit::OwnFault) == 384);
static_assert(sizeof(tutti::kit::Launch) == 4080);
static_assert(sizeof(tutti::kit::QueueControl) == 128);

// Those of version 1.
static_assert(sizeof(tutti::exec::v1::Assignment) == 4);
static_assert(sizeof(tutti::exec::v1::Call) == 432);
PIN(tutti::exec::v1::Call, layout, 56);
PIN(tutti::exec::v1::Call, buffers, 120);
PIN(tutti::exec::v1::Call, flags, 212);
PIN(tutti::exec::v1::Call, status, 272);
PIN(tutti::exec::v1::Call, resume, 296);
PIN(tutti::exec::v1::Call, arguments, 400);

// Those of version 2.
static_assert(sizeof(tutti::kit::Call) == 368);
PIN(tutti::kit::Call, program_words, 24);
PIN(tutti::kit::Call, buffers, 56);
PIN(tutti::kit::Call, flags, 148);
PIN(tutti::kit::Call, status, 208);
PIN(tutti::kit::Call, resume, 232);
PIN(tutti::kit::Call, arguments, 336);

// Those of native kernels.
static_assert(sizeof(tutti::kit::Packet) == 16);
static_assert(sizeof(tutti::kit::MailboxState) == 32);
PIN(tutti::kit::Watch, note, 8);
PIN(tutti::kit::Watch, lanes, 16);
PIN(tutti::kit::Watch, aborted, 40);
