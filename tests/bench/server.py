"""The model: a Chat Completions server on loopback, in a process of its own so that its CPU time is nobody's.

It gives each library the best replies that its design allows, and knows a value only once a request has shown it.
PUT sets the task, and GET says how many calls and request bytes there have been since.
"""

import json
import re
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.bench.tasks import FIRST_KEY, VALUE, Task

COMBINED = "The values are combined."


def to_look_up(task, values):
    """The keys that can be looked up now."""
    if not task.chain:
        return task.keys[len(values) :]
    return [values[-1] if values else FIRST_KEY] if len(values) < task.size else []


def calling(keys, number):
    functions = [{"name": "lookup", "arguments": json.dumps({"key": key})} for key in keys]
    calls = [{"id": f"call_{number}_{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
    return {"content": None, "tool_calls": calls}


def tool_loop(task, values):
    keys = to_look_up(task, values)
    return calling(keys, len(values)) if keys else {"content": task.answer_from(values)}


def our_planner(task, values):
    if values:
        return {"content": json.dumps({"answer": task.answer_from(values)})}
    keys = [FIRST_KEY, *(f"{{{{s{n}}}}}" for n in range(task.size - 1))] if task.chain else task.keys
    steps = [{"id": f"s{n}", "tool": "lookup", "args": {"key": key}} for n, key in enumerate(keys)]
    return {"content": json.dumps({"steps": steps})}


def planner_agents_planner(task, values, text, is_replanner):
    """One step for each look-up, and one to combine independent ones. Its executor sees no earlier result."""
    steps = [{"plan_step": f"Look up {key}", "tool_type": "lookup"} for key in to_look_up(task, values)]
    if task.chain:
        steps += [{"plan_step": "Look up that value", "tool_type": "lookup"}] * (task.size - len(values) - 1)
    elif COMBINED not in text:
        steps.append({"plan_step": "Combine the values", "tool_type": "llm"})
    plan = {"steps": steps, "user_facing_status_message": "Looking up"}
    action = plan if steps else {"response": task.answer_from(values)}
    return {"content": json.dumps({"action": action} if is_replanner else plan)}


def reply_to(task, text):
    body = json.loads(text)
    values = list(dict.fromkeys(re.findall(VALUE, text)))
    last = body["messages"][-1]
    if "user_facing_status_message" in json.dumps(body.get("response_format")):
        return planner_agents_planner(task, values, text, body["response_format"]["json_schema"]["name"] == "Act")
    if step := re.search(r"executing step 1: (?:Look up ([\w-]+))?", text):  # PlannerAgent's executor
        if last["role"] == "tool":
            return {"content": last["content"]}
        return calling([step[1]], 0) if step[1] else {"content": COMBINED}
    return tool_loop(task, values) if body.get("tools") else our_planner(task, values)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # the head and the body leave together

    def do_PUT(self):
        self.server.task, self.server.sizes = Task(*json.loads(self._body())), []
        self._send({})

    def do_GET(self):
        self._send({"calls": len(self.server.sizes), "bytes": sum(self.server.sizes)})

    def do_POST(self):
        body, task = self._body(), self.server.task
        self.server.sizes.append(len(body))
        message = {"role": "assistant", **reply_to(task, body.decode())}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        head = {"id": f"c{len(self.server.sizes)}", "object": "chat.completion", "created": 1, "model": "bench"}
        time.sleep(task.delay)
        self._send({**head, "choices": [choice], "usage": usage})

    def _body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def _send(self, value):
        content = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
