"""Tools, calls and results for tests."""

import json
import re

from tests.support.server import Response, completion


def tool(name, **types):
    properties = {key: kind if isinstance(kind, dict) else {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {"type": "function", "function": {"name": name, "description": f"Does {name}.", "parameters": parameters}}


def call(name, id="c1", **arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


LOOKUP, DELETE = tool("lookup_order", order_id="string"), tool("delete_account", user_id="integer")
TOOLS = (LOOKUP, DELETE, tool("refund", amount="number"), tool("hang_up"))


def counting(answer, sees=lambda body: body):
    """Makes a server's script that counts the prompt tokens of what `sees` leaves of a request."""

    def script(asked):
        seen, response = sees(asked.body), completion(answer) if isinstance(answer, str) else answer
        prompt = re.sub('base64,[^"]+', "x" * 400, json.dumps([seen["messages"], seen.get("tools", [])]))
        return Response(body=response.body | {"usage": {"prompt_tokens": len(prompt) // 4}})

    return script
