"""forward.py ADDRESS TARGET PORT: stands in for a Kubernetes Service, by passing connections on to TARGET."""

import asyncio
import contextlib
import sys


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.close()


async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        far_reader, far_writer = await asyncio.open_connection(sys.argv[2], sys.argv[3])
    except OSError:
        writer.close()
        return
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


async def main() -> None:
    server = await asyncio.start_server(forward, sys.argv[1], sys.argv[3])
    await server.serve_forever()


asyncio.run(main())
