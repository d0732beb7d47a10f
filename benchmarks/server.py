"""The model: a Chat Completions server on loopback, in a process of its own so that its CPU time is nobody's.

It gives each library the best replies that its design allows, and knows a value only once a request has shown it.
PUT sets the task, and GET says how many calls, request bytes and tokens there have been since.
"""

import ast
import json
import math
import re
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.tasks import FIRST_KEY, JOB, VALUE, Invoices, from_order

COMBINED = "The values are combined."
TOKEN_CHARS = 4
CODE_MODE_JOB = """\
import asyncio
async def settle(i):
    order = await purchase_order(id=i["po"])
    if i["amount"] == order["amount"] and i["amount"] < 1000:
        await pay(invoice=i["id"], amount=i["amount"], iban=order["iban"])
        return [i["amount"]]
    await open_ticket(invoice=i["id"])
    return []
due = [i for i in await open_invoices() if i["due"] <= "2026-03-13"]
paid = [amount for amounts in await asyncio.gather(*[settle(i) for i in due]) for amount in amounts]
final_result(response=f"Paid {len(paid)} of {len(due)} invoices, {sum(paid):,.2f} in all.")"""


def to_look_up(task, values):
    """The keys that can be looked up now."""
    if not task.chain:
        return task.keys[len(values) :]
    return [values[-1] if values else FIRST_KEY] if len(values) < task.size else []


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def calling(wanted, number):
    functions = [{"name": name, "arguments": compact(arguments)} for name, arguments in wanted]
    calls = [{"id": f"call_{number}_{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
    return {"content": None, "tool_calls": calls}


def looking_up(keys, number):
    return calling([("lookup", {"key": key}) for key in keys], number)


def tool_loop(task, values):
    keys = to_look_up(task, values)
    return looking_up(keys, len(values)) if keys else {"content": task.answer_from(values)}


def invoice_loop(task, messages):
    """Four calls, the fewest possible: the invoices, all their orders, all payments and tickets, and the answer."""
    results = {each["tool_call_id"]: each["content"] for each in messages if each["role"] == "tool"}
    if not results:
        return calling([("open_invoices", {})], 1)
    invoices = ast.literal_eval(results["call_1_0"])  # one library sends Python's notation, and the others JSON
    if len(results) == 1:
        return calling([("purchase_order", {"id": invoice["po"]}) for invoice in invoices], 2)
    effects = []
    for n, invoice in enumerate(invoices):
        order = ast.literal_eval(results[f"call_2_{n}"])
        if invoice["amount"] == order["amount"] < 1000:
            effects.append(("pay", {"invoice": invoice["id"], "amount": invoice["amount"], "iban": order["iban"]}))
        else:
            effects.append(("open_ticket", {"invoice": invoice["id"]}))
    if "call_3_0" not in results:
        return calling(effects, 3)
    return {"content": task.answer_from([arguments["amount"] for name, arguments in effects if name == "pay"])}


def our_program(task):
    if isinstance(task, Invoices):
        code = JOB
    elif task.chain:
        code = f'value = "{FIRST_KEY}"\nfor _ in range({task.size}):\n    value = lookup(key=value)\nanswer(value)'
    else:
        code = f'values = [lookup(key=f"key-{{n}}") for n in range({task.size})]\nanswer(" ".join(sorted(values)))'
    return {"content": f"<program>\n{code}\n</program>"}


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
    if any(each["function"]["name"] == "run_code" for each in body.get("tools") or ()):
        return calling([("run_code", {"code": CODE_MODE_JOB})], 1)
    if "answer(" in str(body["messages"][0]["content"]):  # only the prompt for programs names that function
        return our_program(task)
    if isinstance(task, Invoices):
        return invoice_loop(task, body["messages"])
    values = list(dict.fromkeys(re.findall(VALUE, text)))
    last = body["messages"][-1]
    if "user_facing_status_message" in json.dumps(body.get("response_format")):
        return planner_agents_planner(task, values, text, body["response_format"]["json_schema"]["name"] == "Act")
    if step := re.search(r"executing step 1: (?:Look up ([\w-]+))?", text):  # PlannerAgent's executor
        if last["role"] == "tool":
            return {"content": last["content"]}
        return looking_up([step[1]], 0) if step[1] else {"content": COMBINED}
    return tool_loop(task, values) if body.get("tools") else our_planner(task, values)


def tokens_in(messages, *definitions):
    """Only what a model reads or writes counts: no role, no call's id and none of the JSON around them."""
    texts = [compact(each) for each in definitions if each]
    for message in messages:
        texts.append(str(message.get("content") or ""))
        texts += [call["function"]["name"] + call["function"]["arguments"] for call in message.get("tool_calls") or ()]
    return math.ceil(sum(map(len, texts)) / TOKEN_CHARS)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # the head and the body leave together

    def do_PUT(self):
        self.server.task, self.server.exchanges = from_order(json.loads(self._body())), []
        self._send({})

    def do_GET(self):
        totals = {"calls": len(self.server.exchanges), "bytes": 0, "input": 0, "output": 0}
        for body, output in self.server.exchanges:
            request = json.loads(body)
            totals["bytes"] += len(body)
            totals["input"] += tokens_in(request["messages"], request.get("tools"), request.get("response_format"))
            totals["output"] += output
        self._send(totals)

    def do_POST(self):
        body, task = self._body(), self.server.task
        message = {"role": "assistant", **reply_to(task, body.decode())}
        output = tokens_in([message])
        self.server.exchanges.append((body, output))
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        head = {"id": f"c{len(self.server.exchanges)}", "object": "chat.completion", "created": 1, "model": "bench"}
        time.sleep(task.delay + output * task.token_delay)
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
