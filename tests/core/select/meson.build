test_select = executable('test_select', 'first_run_test.cpp', 'registry_test.cpp', 'selection_test.cpp',
                         'tuning_test.cpp', '../../exec/plan/verifier_test.cpp', '../../exec/plan/runs_test.cpp',
                         cpp_args: '-DTUNING_OF_0_1="@0@"'.format(meson.current_source_dir() / 'tuning-0.1.json'),
                         dependencies: [models_dep, dl])
test('select', test_select, depends: bundled_modules, suite: 'threadless', timeout: 120)

# These two link the layers statically, so no libtutti leads them to the bundled modules.
bundled_path = {'TUTTI_MODULE_PATH': meson.project_build_root() / 'algos'}
parts_sources = ['quick_reads_test.cpp', 'sample_topology_test.cpp', 'unchecked_rank_test.cpp']
# A sanitizer has an operator new of its own.
if get_option('b_sanitize') == 'none'
  parts_sources += 'short_of_memory_test.cpp'
endif
test_select_parts = executable('test_select_parts', parts_sources, dependencies: [layers_dep, doctest_main_dep])
test('select parts', test_select_parts, env: bundled_path, depends: bundled_modules, suite: 'threadless', timeout: 120)

check_cost = executable('check_cost', 'check_cost.cpp', dependencies: layers_dep)
benchmark('plan check', check_cost, env: bundled_path, depends: bundled_modules, timeout: 0)

first_call_cost = executable('first_call_cost', 'first_call_cost.cpp', dependencies: [tutti_dep, fmt])
benchmark('first call', first_call_cost, depends: bundled_modules, timeout: 0)
