library_sources += files('address.cpp', 'arrival.cpp', 'ask_job.cpp', 'hub.cpp', 'launcher.cpp', 'meeting.cpp', 'mesh.cpp',
                         'reception.cpp', 'roster.cpp', 'socket.cpp', 'switchboard.cpp', 'whereabouts.cpp', 'wire.cpp')
