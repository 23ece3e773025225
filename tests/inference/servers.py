"""Small HTTP and RTSP servers on localhost, which stand in for cameras."""

import base64
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress

import av

from detcli.data.images import encode_image

PASSWORD = "s3cret"
CREDENTIALS = "Basic " + base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
CHALLENGE = 'WWW-Authenticate: Basic realm="camera"\r\n'
SESSION = "v=0\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"


@contextmanager
def serving(answer):
    """Yields the server's `host:port`. `answer(connection)` handles each connection."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(ConnectionError):
                answer(self)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def request(connection):
    """The next request's method and headers."""
    first, headers = connection.rfile.readline().decode(), {}
    while line := connection.rfile.readline().decode().strip():
        name, _, value = line.partition(": ")
        headers[name] = value
    return first.partition(" ")[0], headers


def http_file(content, promised=None):
    def answer(connection):
        request(connection)
        head = f"HTTP/1.1 200 OK\r\nContent-Length: {promised or len(content)}\r\n\r\n"
        connection.wfile.write(head.encode() + content)

    return answer


def mjpeg_camera(frames, rate):
    """Asks for the password, sends the `frames` in real time, and hangs up."""

    def answer(connection):
        send = connection.wfile.write
        if request(connection)[1].get("Authorization") != CREDENTIALS:
            send(f"HTTP/1.1 401 Unauthorized\r\n{CHALLENGE}Connection: close\r\n\r\n".encode())
            return
        send(b"HTTP/1.1 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=b\r\n\r\n")
        for jpeg in map(encode_image, frames):
            head = f"--b\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
            send(head.encode() + jpeg + b"\r\n")
            time.sleep(1 / rate)

    return answer


def rtsp_camera(h264_file, rate):
    """The same with H.264 in RTP (RFC 6184), interleaved in the RTSP connection (RFC 2326)."""
    with av.open(h264_file) as container:
        pictures = [bytes(packet) for packet in container.demux() if packet.size]

    def answer(connection):
        method = None
        while method != "PLAY":
            method, headers = request(connection)
            if not method:
                return
            status, more, body = "200 OK", "Session: 1\r\n", SESSION if method == "DESCRIBE" else ""
            if headers.get("Authorization") != CREDENTIALS:
                status, more, body, method = "401 Unauthorized", CHALLENGE, "", None
            elif method == "SETUP":
                more += "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
            head = f"RTSP/1.0 {status}\r\nCSeq: {headers['CSeq']}\r\n{more}"
            connection.wfile.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        sequence = 0
        for number, picture in enumerate(pictures):
            units = [unit.rstrip(b"\0") for unit in picture.split(b"\0\0\1")[1:]]
            for unit in units:
                kind, sequence = 96 | 128 * (unit is units[-1]), sequence + 1
                packet = (
                    struct.pack(">BBHII", 128, kind, sequence, number * 90000 // rate, 1) + unit
                )
                connection.wfile.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
            time.sleep(1 / rate)

    return answer
