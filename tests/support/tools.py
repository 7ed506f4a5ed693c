"""Tools, calls and results for tests."""

import json


def tool(name, **types):
    properties = {key: kind if isinstance(kind, dict) else {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {"type": "function", "function": {"name": name, "description": f"Does {name}.", "parameters": parameters}}


def call(name, id="c1", **arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


LOOKUP, DELETE = tool("lookup_order", order_id="string"), tool("delete_account", user_id="integer")
TOOLS = (LOOKUP, DELETE, tool("refund", amount="number"), tool("hang_up"))
