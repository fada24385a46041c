library_sources += files('address.cpp', 'ask_job.cpp', 'connections.cpp', 'control_plane.cpp', 'control_thread.cpp',
                         'dialer.cpp', 'environment.cpp', 'host_identity.cpp', 'join.cpp', 'launcher.cpp',
                         'launcher_variables.cpp', 'peer_table.cpp', 'recovery_connections.cpp',
                         'rendezvous.cpp', 'rendezvous_host.cpp',
                         'rendezvous_server.cpp', 'socket.cpp', 'wire.cpp')
library_sources += files('lobby.cpp', 'lobby_address.cpp', 'lobby_client.cpp', 'supervisor.cpp')
library_sources += files('status_server.cpp')
