test_collectives = executable('test_collectives', 'all_reduce.cpp', 'arguments.cpp', 'arithmetic.cpp',
                              'communicators.cpp', 'groups.cpp', 'matrices.cpp', 'modules.cpp', 'property.cpp',
                              'requests.cpp', dependencies: harness_dep, override_options: suite_options)

test('collectives on host threads', test_collectives, depends: bundled_modules, timeout: 600)
test('collectives on host processes', test_collectives, depends: bundled_modules, timeout: 600,
     env: ['TEST_LAUNCH=processes'], args: ['--test-suite-exclude=large,matrices,many-ranks'])
