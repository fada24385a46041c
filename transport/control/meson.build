library_sources += files('address.cpp', 'join.cpp', 'ask_job.cpp', 'dialer.cpp', 'environment.cpp', 'hub.cpp',
                         'launcher.cpp', 'launcher_variables.cpp', 'meeting.cpp', 'control_plane.cpp',
                         'reception.cpp', 'roster.cpp', 'socket.cpp', 'switchboard.cpp', 'whereabouts.cpp', 'wire.cpp')
