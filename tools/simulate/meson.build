# A check of the cost model for its developers, so it is not installed.
simgrid = dependency('simgrid', required: false, include_type: 'system')
simulator = []
# SimGrid switches between stacks of its own, which the sanitizers cannot follow.
if simgrid.found() and get_option('b_sanitize') == 'none'
  simulator = executable('tutti-simulate', 'main.cpp', 'replay.cpp', 'schedule.cpp', link_with: tools_core,
                         dependencies: [tools_dep, json, dependency('CLI11'), simgrid],
                         override_options: ['optimization=0'])
endif
