"""The `tensorkiln` command."""

import signal
import sys

from . import _native


def main() -> None:
    # Python would only note a Ctrl-C until the command returns. Files are replaced atomically, so dying is safe.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(sys.argv))


if __name__ == "__main__":
    main()
