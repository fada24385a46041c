# Both packages find the prefix from their own place, so an installation can move.
pkgconfig_prefix = '${pcfiledir}/..'
cmake_prefix = '${CMAKE_CURRENT_LIST_DIR}/../..'
foreach folder : get_option('libdir').split('/')
  pkgconfig_prefix += '/..'
  cmake_prefix += '/..'
endforeach
libdir_is_outside = import('fs').is_absolute(get_option('libdir'))
package_values = {
  'VERSION': meson.project_version(),
  'PKGCONFIG_PREFIX': libdir_is_outside ? get_option('prefix') : pkgconfig_prefix,
  'CMAKE_PREFIX': libdir_is_outside ? get_option('prefix') : cmake_prefix,
  'LIBDIR': '${prefix}' / get_option('libdir'),
  'INCLUDEDIR': '${prefix}' / get_option('includedir'),
}
configure_file(input: 'tutti.pc.in', output: '@BASENAME@', configuration: package_values,
               install_dir: get_option('libdir') / 'pkgconfig')
foreach template : ['TuttiConfig.cmake.in', 'TuttiConfigVersion.cmake.in']
  configure_file(input: template, output: '@BASENAME@', configuration: package_values,
                 install_dir: get_option('libdir') / 'cmake' / 'Tutti')
endforeach
