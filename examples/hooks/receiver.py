"""Receives webhooks, and prints each change: receiver.py PORT, with WEBHOOK_SECRET. It needs standardwebhooks."""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from standardwebhooks.webhooks import Webhook, WebhookVerificationError

WEBHOOK = Webhook(os.environ["WEBHOOK_SECRET"])
# A real receiver keeps these with its own data, in the transaction that acts on the change.
seen: set[str] = set()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            change = WEBHOOK.verify(body, dict(self.headers))
        except WebhookVerificationError:
            return self.send_error(401)
        if self.headers["webhook-id"] not in seen:
            print(json.dumps(change), flush=True)
            seen.add(self.headers["webhook-id"])
        self.send_response(204)
        self.end_headers()


HTTPServer(("127.0.0.1", int(sys.argv[1])), Receiver).serve_forever()
