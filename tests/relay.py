"""A TCP relay that can be made to pass nothing, as a network that has split does."""

import socket
import threading
import time
from contextlib import suppress


class Relay:
    def __init__(self, host, target, is_cut):
        """`is_cut` gets the address that a connection came from."""
        self.listener, self.target, self.is_cut = socket.create_server((host, 0)), target, is_cut
        self.address = f"{host}:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError):
            while True:
                near, (source, _) = self.listener.accept()
                threading.Thread(target=self.join, args=(near, source), daemon=True).start()

    def join(self, near, source):
        self.wait(source)
        with near, suppress(OSError), socket.create_connection(self.target) as far:
            back = threading.Thread(target=self.copy, args=(far, near, source), daemon=True)
            back.start()
            self.copy(near, far, source)
            back.join()

    def wait(self, source):
        while self.is_cut(source):
            time.sleep(0.02)

    def copy(self, reader, writer, source):
        writer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while data := reader.recv(1 << 18):
                self.wait(source)
                writer.sendall(data)
        self.wait(source)
        with suppress(OSError):
            writer.shutdown(socket.SHUT_WR)

    def kill(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
