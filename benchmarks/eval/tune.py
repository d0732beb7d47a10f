"""The half on which prompts may be tuned. Tasks and expected answers are model-written."""

from pydantic import BaseModel

from benchmarks.eval.checks import Task
from benchmarks.eval.toolsets import find, look_ups, outage, over_tables, rows


class Order(BaseModel):
    customer_id: str
    product: str
    quantity: int


class Customer(BaseModel):
    company: str
    city: str


class Server(BaseModel):
    rack: str
    memory_gb: int


ORDERS = {
    "A17": Order(customer_id="C4", product="lamp", quantity=6),
    "A23": Order(customer_id="C9", product="desk", quantity=3),
    "A31": Order(customer_id="C4", product="stool", quantity=14),
}
CUSTOMERS = {"C4": Customer(company="Northlight", city="Tartu"), "C9": Customer(company="Bluegate", city="Ghent")}
PRICES = {"lamp": 37, "desk": 215, "stool": 48, "shelf": 89}
SERVERS = {
    "web1": Server(rack="R2", memory_gb=48),
    "web2": Server(rack="R5", memory_gb=24),
    "db1": Server(rack="R5", memory_gb=384),
    "db2": Server(rack="R7", memory_gb=192),
    "db3": Server(rack="R2", memory_gb=96),
}


def shop():
    strike = outage()

    def get_order(order_id: str) -> Order:
        """Look up an order."""
        return find(ORDERS, order_id, "order")

    def get_customer(customer_id: str) -> Customer:
        """Look up a customer."""
        return find(CUSTOMERS, customer_id, "customer with the id")

    def price(product: str) -> float:
        """The price of one unit, in euros."""
        return find(PRICES, product, "product")

    def stock(product: str) -> int:
        """How many units are in the warehouse."""
        strike()
        return find({"lamp": 412, "desk": 19, "stool": 73, "shelf": 156}, product, "product")

    return look_ups(get_order, get_customer, price, stock)


def hosting():
    strike = outage()

    def cluster_servers(cluster: str) -> list[str]:
        """The names of the servers in a cluster."""
        return find({"frontend": ["web1", "web2"], "storage": ["db1", "db2", "db3"]}, cluster, "cluster")

    def server_info(name: str) -> Server:
        """Where a server stands, and its memory."""
        return find(SERVERS, name, "server")

    def rack_temperature(rack: str) -> float:
        """The temperature of a rack, in Celsius."""
        return find({"R2": 21.5, "R5": 27.3, "R7": 19.8}, rack, "rack")

    def open_alerts(server: str) -> int:
        """How many alerts are open on a server."""
        return find({"web1": 11, "web2": 16, "db1": 4, "db2": 29, "db3": 8}, server, "server")

    def uptime_days(server: str) -> int:
        """Days since a server was restarted."""
        strike()
        return find({"web1": 63, "web2": 12, "db1": 241, "db2": 87, "db3": 5}, server, "server")

    return look_ups(cluster_servers, server_info, rack_temperature, open_alerts, uptime_days)


def expenses():
    return over_tables("expenses", "departments")


def amounts(**wanted):
    return [row["amount"] for row in rows("expenses") if all(row[k].startswith(v) for k, v in wanted.items())]


CATEGORIES = sorted(("travel", "software", "meals", "training"), key=lambda name: -sum(amounts(category=name)))

TASKS = {
    shop: [
        Task("independent", "What do a lamp, a desk and a shelf each cost?", (37, 215, 89)),
        Task("independent", "How much more does a desk cost than a stool?", (167,)),
        Task("dependent", "In which city is the customer who placed order A23?", ("Ghent",)),
        Task("dependent", "What is the total value of order A31?", (672,)),
        Task("fails once", "How many shelf units do we have in stock?", (156,)),
        Task("no tool", "What is the capital of Japan?", ("Tokyo",)),
        Task("unanswerable", "Which product was bought in order A99?"),
    ],
    hosting: [
        Task("independent", "Give me the temperature of rack R7 and the number of open alerts on web2.", (19.8, 16)),
        Task("dependent", "How warm is the rack that holds db1?", (27.3,)),
        Task("fan-out", "How many alerts are open in the storage cluster altogether?", (41,)),
        Task("fan-out", "List the memory of each server in the frontend cluster.", (48, 24)),
        Task("fails once", "For how many hours has db2 been up?", (2088,)),
        Task("no tool", "What does the abbreviation CPU stand for?", ("central processing unit",)),
        Task("unanswerable", "How much did we pay for the server web1?"),
    ],
    expenses: [
        Task("sql", "How much did Legal spend in total?", (sum(amounts(department="Legal")),)),
        Task(
            "sql",
            "Which category did we spend the most on, and how much?",
            (CATEGORIES[0], sum(amounts(category=CATEGORIES[0]))),
        ),
        Task("sql", "How many expenses were above 500?", (sum(amount > 500 for amount in amounts()),)),
        Task("sql", "What was the total spending in March 2026?", (sum(amounts(date="2026-03")),)),
        Task("sql", "How much did the department based in Graz spend?", (sum(amounts(department="Support")),)),
        Task(
            "sql",
            "Add up the travel expenses, then work out a 12% tax refund on them.",
            (sum(amounts(category="travel")) * 0.12,),
        ),
    ],
}
