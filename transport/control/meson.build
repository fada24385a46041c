library_sources += files('address.cpp', 'join.cpp', 'ask_job.cpp', 'dialer.cpp', 'environment.cpp', 'connections.cpp',
                         'launcher.cpp', 'launcher_variables.cpp', 'rendezvous.cpp', 'control_plane.cpp',
                         'rendezvous_server.cpp', 'peer_table.cpp', 'socket.cpp', 'control_thread.cpp', 'host_identity.cpp', 'wire.cpp')
