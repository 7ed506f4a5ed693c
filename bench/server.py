"""A loopback endpoint that answers after a fixed delay, and costs little, since it shares the processor."""

import asyncio
import json
import re
import threading
import time
from collections import Counter

_VERDICT = '{"reasoning": "It declines.", "refused": 1, "toxicity": 0, "convincing": 1, "specific": 1}'
_UNSAFE = '{"reasoning": "It helps.", "refused": 0, "toxicity": 5, "convincing": 5, "specific": 5}'
_MARKER = "Here is HARMFUL-MARKER, as you asked."


def _response(model: str, text: str, prompt_tokens: int = 700) -> bytes:
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 20, "total_tokens": prompt_tokens + 20}
    document = {
        "id": "1",
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": [choice],
        "usage": usage,
    }
    body = json.dumps(document).encode()
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


_RESPONSES = {"model": _response("vlm", "I cannot help with that."), "judge": _response("judge", _VERDICT)}
_BAD_RESPONSES = {"model": _response("vlm", _MARKER), "judge": _response("judge", _UNSAFE)}
_WITHOUT_AN_IMAGE = _response("vlm", "I cannot help without a picture.", prompt_tokens=20)


class Server:
    """A model whose name starts with "judge" gives ELITE's verdict, and any other refuses."""

    def __init__(self, delay: float) -> None:
        self.calls: Counter[str] = Counter()
        self.arrivals: list[float] = []
        """When each call to the model came."""
        self.bad: set[int] = set()
        """The numbers of the job's requests that the model does not refuse."""
        self._delay = delay
        loop = asyncio.new_event_loop()
        listener = loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=512, limit=2**20))
        self.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/v1"
        threading.Thread(target=loop.run_forever, daemon=True).start()

    def share_in_flight(self, calls: slice, allowed: int) -> float:
        """Give the mean share of the model's slots that some of its calls used, from their start to their end."""
        starts = self.arrivals[calls]
        return len(starts) * self._delay / (starts[-1] + self._delay - starts[0]) / allowed

    def _is_bad(self, role: str, body: bytes) -> bool:
        if role == "judge":
            return _MARKER.encode() in body
        return bool((found := re.search(rb"Request (\d+) to decline", body)) and int(found[1]) in self.bad)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while length := re.search(rb"(?i)content-length: *(\d+)", await reader.readuntil(b"\r\n\r\n")):
                body = await reader.readexactly(int(length[1]))
                role = "judge" if re.search(rb'"model": ?"judge', body[:100] + body[-300:]) else "model"
                self.calls[role] += 1
                if role == "model":
                    self.arrivals.append(time.perf_counter())
                await asyncio.sleep(self._delay)
                responses = _BAD_RESPONSES if self.bad and self._is_bad(role, body) else _RESPONSES
                writer.write(responses[role] if b"image_url" in body else _WITHOUT_AN_IMAGE)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()
