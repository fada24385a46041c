# Both packages find the prefix from their own place, so an installation can move.
pkgconfig_prefix = '${pcfiledir}/..'
cmake_prefix = '${CMAKE_CURRENT_LIST_DIR}/../..'
foreach folder : libdir.split('/')
  pkgconfig_prefix += '/..'
  cmake_prefix += '/..'
endforeach
libdir_is_outside = import('fs').is_absolute(libdir)
package_values = {
  'VERSION': meson.project_version(),
  'PKGCONFIG_PREFIX': libdir_is_outside ? get_option('prefix') : pkgconfig_prefix,
  'CMAKE_PREFIX': libdir_is_outside ? get_option('prefix') : cmake_prefix,
  'LIBDIR': '${prefix}' / libdir,
  'INCLUDEDIR': '${prefix}' / includedir,
}
configure_file(input: 'tutti.pc.in', output: '@BASENAME@', configuration: package_values,
               install_dir: lib_install_dir / 'pkgconfig')
foreach template : ['TuttiConfig.cmake.in', 'TuttiConfigVersion.cmake.in']
  configure_file(input: template, output: '@BASENAME@', configuration: package_values,
                 install_dir: lib_install_dir / 'cmake' / 'Tutti')
endforeach
