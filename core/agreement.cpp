#include "core/agreement.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/log.hpp"
#include "core/select/reductions.hpp"
#include "transport/topology/peer_reads.hpp"

namespace tutti::core {
namespace {

/// What must be equal on all ranks, by name.
using Terms = std::map<std::string, std::string>;

Terms terms_of(const Settings& settings, const Modules& modules, const std::string& tuning) {
  Terms terms{{"the Tutti version", std::to_string(TUTTI_VERSION)}};
  for (const Settings::Row& row : settings.rows()) {
    if (row.agreed && !row.value.empty()) terms[row.name] = row.value;
  }
  if (!tuning.empty())
    terms["the tuning table of TUTTI_TUNING_FILE"] = fmt::format("checksum {:016x}", mix_hash(0, tuning));
  for (const auto& module : modules) {
    terms[fmt::format("module {}", module->table.name)] =
        fmt::format("version {} with {} variants", module->table.version, module->variants.size());
    for (const exec::Reduction& reduction : module->reductions)
      terms[fmt::format("reduction {}", reduction.row.name)] = describe(reduction);
  }
  return terms;
}

Bytes write_terms(const Terms& terms) {
  Writer writer;
  for (const auto& [name, value] : terms) writer.put_text(name).put_text(value);
  return writer.take();
}

Terms read_terms(std::span<const std::byte> bytes) {
  Terms terms;
  for (Reader reader{bytes}; !reader.empty();) {
    const std::string name = reader.get_text();
    terms[name] = reader.get_text();
  }
  return terms;
}

bool is_turned_off(const Module& module, const Settings& settings) {
  return settings.multicast == Multicast::kOff && module.reductions.empty() &&
         std::ranges::all_of(module.variants,
                             [](const tutti_variant_t& row) { return (row.flags & TUTTI_VARIANT_MULTICAST) != 0; });
}

/// Returns why the module cannot run on this GPU, or nothing.
std::string load_kernels(exec::KernelSet& kernels, const std::shared_ptr<device::Gpu>& gpu,
                         const std::shared_ptr<const Module>& module) {
  try {
    // Registries that load one file share its images. The caller's own table may lie where an earlier one did.
    const auto owner = module->library != nullptr ? module->library : std::shared_ptr<const void>{module};
    for (const tutti_kernel_t& row : module->kernels) kernels.load(gpu, row, !is_native(*module, row), module, owner);
    for (const exec::Reduction& reduction : module->reductions) {
      if (reduction.kernel.entry == nullptr) continue;
      kernels.load(gpu, reduction.kernel, true, module, owner);
      if (kernels.at(reduction.kernel).is_v1)
        return fmt::format("kernel {} is none of a reduction; define it with TUTTI_REDUCTION_KERNEL",
                           reduction.kernel.entry);
    }
    return {};
  } catch (const Error& error) {
    if (error.status() == TUTTI_ERROR_OUT_OF_MEMORY) throw;
    return error.what();
  }
}

/// Where a peer finds a word that proves the process to be this rank's: ids mean nothing across namespaces.
struct Probe {
  std::uint64_t address;
  std::uint64_t word;
  std::int64_t process_id;
};

/// Collective: finds out which of a machine's host ranks can read all the others' memory, and how fast.
void probe_reads(transport::ControlPlane& control, const Settings& settings, std::span<const Probe> probes,
                 std::span<transport::Place> places) {
  const auto is_near = [&](const transport::Place& place) {
    return !place.on_gpu && place.machine == places[0].machine;
  };
  if (places.size() == 1 || places.size() > TUTTI_MAX_HOST_RUN_RANKS || !std::ranges::all_of(places, is_near)) return;
  const bool reads = settings.peer_access && std::ranges::all_of(probes, [](const Probe& probe) {
                       std::uint64_t word = 0;
                       return transport::read_process(static_cast<std::int32_t>(probe.process_id), &word, probe.address,
                                                      sizeof word) == 0 &&
                              word == probe.word;
                     });
  if (!reads)
    log(TUTTI_LOG_INFO, control.rank(), "this rank cannot read its peers' memory, so long calls are copied twice");
  const bool quickly = reads && transport::kernel_reads_quickly();
  const std::vector<Bytes> answers =
      control.all_gather(Writer{}.put(std::uint8_t{reads}).put(std::uint8_t{quickly}).take());
  for (std::size_t rank = 0; rank < places.size(); ++rank) {
    places[rank].process_id = static_cast<std::int32_t>(probes[rank].process_id);
    Reader answer{answers[rank]};
    places[rank].reads_peers = answer.get<std::uint8_t>() != 0;
    places[rank].reads_quickly = answer.get<std::uint8_t>() != 0;
  }
}

}  // namespace

Bytes terms_of(const CommResources& resources) {
  return write_terms(terms_of(resources.settings, resources.modules, resources.tuning));
}

void compare_terms(std::span<const std::byte> first, std::string_view first_holder, std::span<const std::byte> other,
                   std::string_view other_holder) {
  Terms ours = read_terms(first);
  Terms theirs = read_terms(other);
  for (const auto& entry : theirs) ours.try_emplace(entry.first, "absent");
  for (const auto& [name, value] : ours) {
    const std::string& their_value = theirs.try_emplace(name, "absent").first->second;
    if (their_value != value) {
      fail(TUTTI_ERROR_MISMATCH, "{} is {} on {}, but {} on {}; make it the same on all ranks", name, value,
           first_holder, their_value, other_holder);
    }
  }
}

Settings settings_of(const tutti_comm_config_t& config) {
  if (config.setting_count != 0 && config.settings == nullptr)
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "`config.settings` is null; pass a valid pointer");
  Settings settings = Settings::load({config.settings, config.setting_count});
  configure_log(settings);
  return settings;
}

std::shared_ptr<device::Gpu> open_home(tutti_home_t home, std::int32_t device, const Settings& settings) {
  if (home == TUTTI_HOME_DEVICE) return device::Gpu::open(device, settings);
  const int current = home == TUTTI_HOME_AUTO ? device::Gpu::current_ordinal(settings) : -1;
  return current >= 0 ? device::Gpu::open(current, settings) : nullptr;
}

CommResources CommResources::of(const tutti_comm_config_t& config, const CommResources* parent) {
  CommResources resources = parent != nullptr ? *parent : CommResources{settings_of(config)};
  Settings& settings = resources.settings;
  if (parent != nullptr) settings.apply({config.settings, config.setting_count});
  if (config.timeout_ms != 0) settings.timeout_ms = config.timeout_ms;
  if (config.max_channels != 0) settings.max_channels = config.max_channels;
  if (parent == nullptr || settings.tuning_file != parent->settings.tuning_file)
    resources.tuning = read_tuning_file(settings);
  if (parent == nullptr || config.home != TUTTI_HOME_AUTO) {
    resources.gpu = open_home(config.home, config.device, settings);
    resources.budget = resources.gpu != nullptr ? exec::BlockBudget::of(resources.gpu) : nullptr;
  }
  if (config.registry != nullptr) {
    resources.modules = config.registry->modules();
  } else if (parent == nullptr) {
    resources.modules = Registry{settings}.modules();
  }
  return resources;
}

Agreement agree(transport::ControlPlane& control, const CommResources& resources, std::int32_t newcomers) {
  const auto& [settings, modules, gpu, budget, tuning, lineage] = resources;
  Agreement agreement{.kernels = std::make_shared<exec::KernelSet>()};
  Terms refused;
  for (const auto& module : modules) {
    if (is_turned_off(*module, settings)) continue;
    const std::string reason = gpu != nullptr ? load_kernels(*agreement.kernels, gpu, module) : std::string{};
    if (!reason.empty()) refused[module->table.name] = fmt::format("on rank {}, {}", control.rank(), reason);
  }
  Writer profile;
  transport::Place own = transport::Place::discover(gpu.get(), settings);
  if (gpu != nullptr) own.gpu_clients = budget->recount();
  own.write(profile);
  profile.put(settings.max_channels).put_bytes(terms_of(resources)).put_bytes(write_terms(refused));
  const std::uint64_t word = mix_hash(control.identity(), static_cast<std::uint64_t>(control.rank()));
  profile.put(Probe{device::address_of(&word), word, getpid()});
  if (control.rank() == 0) profile.put(newcomers);

  const std::vector<Bytes> profiles = control.all_gather(profile.take());
  std::vector<transport::Place> places;
  std::vector<Probe> probes;
  std::uint32_t max_channels = 0;
  std::span<const std::byte> first_terms;
  for (const Bytes& bytes : profiles) {
    Reader reader{bytes};
    const auto rank = static_cast<std::int32_t>(places.size());
    transport::Place& place = places.emplace_back(transport::Place::read(reader));
    place.machine = control.machine_of(rank);
    place.process = control.process_of(rank);
    if (const auto most = reader.get<std::uint32_t>(); most != 0 && (max_channels == 0 || most < max_channels))
      max_channels = most;
    const auto terms = reader.get_bytes();
    if (rank == 0) first_terms = terms;
    if (!std::equal(terms.begin(), terms.end(), first_terms.begin(), first_terms.end())) {
      compare_terms(first_terms, "rank 0", terms, fmt::format("rank {}", rank));
    }
    agreement.refusals.merge(read_terms(reader.get_bytes()));
    probes.push_back(reader.get<Probe>());
    if (rank == 0) agreement.newcomers = reader.get<std::int32_t>();
  }
  probe_reads(control, settings, probes, places);

  Modules usable = modules;
  std::erase_if(usable, [&](const auto& module) { return agreement.refusals.contains(module->table.name); });
  for (const auto& [name, reason] : agreement.refusals)
    log(TUTTI_LOG_WARN, control.rank(), "module {} is refused: {}", name, reason);
  const auto topology = std::make_shared<transport::Topology>(std::move(places), settings);
  for (const transport::FallbackText& fallback : topology->fallbacks(control.rank()))
    log(TUTTI_LOG_WARN, control.rank(), "{}", fallback.text);
  agreement.model = std::make_shared<Model>(topology, std::move(usable), settings, max_channels, tuning);
  if (topology->view().multicast == TUTTI_MULTICAST_UNAVAILABLE && topology->view().gpu_rank_count > 1) {
    log(TUTTI_LOG_WARN, control.rank(),
        "TUTTI_MULTICAST is on, but this communicator runs without it: that takes a GPU for each rank, from Hopper on, "
        "on one NVSwitch, and CUDA 12.1");
  }
  return agreement;
}

}  // namespace tutti::core
