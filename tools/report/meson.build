files_api = import('fs')
configure_file(input: 'assets.hpp.in', output: 'assets.hpp',
               configuration: {'STYLE': files_api.read('page.css'), 'SCRIPT': files_api.read('page.js')})

# A large job leaves millions of records, so this is optimised, unlike the rest of the command's parsing and printing.
tools_report = static_library('tutti_report',
  'chart_data.cpp', 'clocks.cpp', 'gaps.cpp', 'job.cpp', 'page.cpp', 'records.cpp', 'report.cpp', 'stalls.cpp',
  'statistics.cpp', 'stragglers.cpp', 'verdict.cpp', 'words.cpp', link_with: tools_core, dependencies: tools_dep)
