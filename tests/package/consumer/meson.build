project('consumer', 'c')
executable('sum', 'all_reduce.c', dependencies: dependency('tutti', fallback: 'tutti'))
