"""Runs the wireup command that was installed with the package."""
import os
import signal
import sys


def main() -> None:
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores these, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    command = os.path.join(os.path.dirname(__file__), "prefix/bin/wireup")
    os.execv(command, [command, *sys.argv[1:]])


if __name__ == "__main__":
    main()
