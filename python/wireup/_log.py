"""Passes the library's log to a logger of the logging module."""
import logging
import socket
import syslog
import threading

LEVELS = {syslog.LOG_WARNING: logging.WARNING, syslog.LOG_INFO: logging.INFO,
          syslog.LOG_DEBUG: logging.DEBUG}
LONGEST_LINE = 4096


def forward_to(logger: logging.Logger) -> socket.socket:
    """A socket for lines, each after a byte with its level. It is read until it is closed."""
    reader, writer = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def forward() -> None:
        with reader:
            while line := reader.recv(LONGEST_LINE):
                logger.log(LEVELS.get(line[0], logging.ERROR), line[1:].decode(errors="replace"))

    threading.Thread(target=forward, name="wireup log", daemon=True).start()
    return writer
