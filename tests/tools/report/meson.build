recorded_job = executable('recorded_job', 'recorded_job.c', dependencies: tutti_dep)

# ThreadSanitizer lets no forked child start threads. It checks the recorder in test_records.
foreach name : ['jobs', 'files', 'page']
  test('report_' + name, find_program(name + '_test.py'), args: meson.project_build_root(),
       env: sanitized + {'PYTHONDONTWRITEBYTECODE': '1'}, depends: [tutti_command, recorded_job, bundled_modules],
       suite: 'threadless', timeout: 600)
endforeach
