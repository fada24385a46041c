"""The `tutti` command, with the modules of other installed packages on its path."""

import os
import signal
import sys

from ._installation import PREFIX, installed_modules


def main() -> None:
    if modules := installed_modules():
        os.environ["TUTTI_MODULE_PATH"] = ":".join(filter(None, [os.environ.get("TUTTI_MODULE_PATH"), *modules]))
    # Python ignores these, and the command and its ranks would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    command = str(PREFIX / "bin" / "tutti")
    os.execv(command, [command, *sys.argv[1:]])


if __name__ == "__main__":
    main()
