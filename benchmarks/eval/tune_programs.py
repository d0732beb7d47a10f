"""Chains and rows on which prompts may be tuned. Tasks and expected answers are model-written.

The tools are a newcomer's: they return bare dicts, describe them in a docstring, and come with no calculator.
"""

import random
from collections import Counter

from benchmarks.eval.held_out import Task
from benchmarks.eval.toolsets import find

PETS = {
    "Biscuit": {"species": "dog", "owner_id": "O3", "vet": "Varga", "weight_kg": 14},
    "Miso": {"species": "cat", "owner_id": "O8", "vet": "Lindqvist", "weight_kg": 4},
}
OWNERS = {"O3": {"name": "Petra", "postcode": "4410"}, "O8": {"name": "Idris", "postcode": "7250"}}
DISTRICTS = {"4410": {"town": "Marlow", "call_out_fee": 35}, "7250": {"town": "Selby", "call_out_fee": 52}}
VETS = {"Varga": {"room": 12, "mentor": "Lindqvist"}, "Lindqvist": {"room": 31, "mentor": "Amadi"}}
VETS["Amadi"] = {"room": 47, "mentor": None}

PARCELS = {"P71": {"truck": "T2", "kg": 18}, "P94": {"truck": "T6", "kg": 7}}
TRUCKS = {"T2": {"driver": "Noor", "depot": "East"}, "T6": {"driver": "Emil", "depot": "Quay"}}
DRIVERS = {"Noor": {"extension": 5521, "language": "Dutch"}, "Emil": {"extension": 8043, "language": "Polish"}}
DEPOTS = {"East": {"manager": "Sunniva", "price_per_kg": 3}, "Quay": {"manager": "Tobias", "price_per_kg": 9}}

_draw = random.Random(5)
MEMBERS = [
    {"id": f"M{n}", "plan": _draw.choice(["basic", "plus", "family"]), "visits": _draw.randrange(25), "owes": owes}
    for n, owes in enumerate(_draw.choices([0, 0, 0, 15, 40, 65, 90], k=36), 101)
]
PLANS = {"basic": {"monthly_fee": 19}, "plus": {"monthly_fee": 34}, "family": {"monthly_fee": 58}}
PARTS = [
    {"sku": f"K{n}", "supplier": _draw.choice(["Altco", "Brill", "Corvo"]), "stock": _draw.randrange(60), "minimum": 12}
    | {"unit_price": _draw.randrange(2, 40), "last_sold": f"2026-{_draw.randrange(1, 7):02}-{_draw.randrange(10, 28)}"}
    for n in range(201, 241)
]
SUPPLIERS = {"Altco": {"country": "Spain"}, "Brill": {"country": "Norway"}, "Corvo": {"country": "Spain"}}


def clinic(ledger):
    def pet(name: str) -> dict:
        """Look up a pet by name. Returns species, owner_id, vet and weight_kg."""
        return find(PETS, name, "pet")

    def get_owner(owner_id: str) -> dict:
        """An owner's name and postcode."""
        return find(OWNERS, owner_id, "owner")

    def district(postcode: str) -> dict:
        """The town and the call_out_fee for a postcode."""
        return find(DISTRICTS, postcode, "postcode")

    def vet_details(name: str) -> dict:
        """A vet's room number and mentor (another vet)."""
        return find(VETS, name, "vet")

    return [pet, get_owner, district, vet_details]


def freight(ledger):
    def track(parcel_id: str) -> dict:
        """Which truck carries a parcel, and its weight in kg."""
        return find(PARCELS, parcel_id, "parcel")

    def truck_info(truck: str) -> dict:
        """Returns {driver, depot} for a truck."""
        return find(TRUCKS, truck, "truck")

    def driver(name: str) -> dict:
        """A driver's phone extension and language."""
        return find(DRIVERS, name, "driver")

    def depot(name: str) -> dict:
        """Details of a depot: manager, price_per_kg."""
        return find(DEPOTS, name, "depot")

    return [track, truck_info, driver, depot]


def gym(ledger):
    def list_members() -> list[dict]:
        """All members, each with id, plan (basic, plus or family), visits (this month) and owes (euros)."""
        return MEMBERS

    def plan_details(plan: str) -> dict:
        """The monthly_fee of a plan."""
        return find(PLANS, plan, "plan")

    def remind(member_id: str, amount: float) -> dict:
        """Send a member a reminder to pay an amount."""
        ledger.append(("remind", member_id, amount))
        return {"sent": True}

    def suspend(member_id: str) -> dict:
        """Suspend a member's card."""
        ledger.append(("suspend", member_id))
        return {"suspended": member_id}

    return [list_members, plan_details, remind, suspend]


def workshop(ledger):
    def parts() -> list:
        """Every part: sku, supplier, stock, minimum, unit_price, last_sold (YYYY-MM-DD)."""
        return PARTS

    def supplier(name: str) -> dict:
        """A supplier's country."""
        return find(SUPPLIERS, name, "supplier")

    def reorder(sku: str, quantity: int) -> str:
        """Order more of a part."""
        ledger.append((sku, quantity))
        return "ordered"

    return [parts, supplier, reorder]


def _tasks(kind, world, *tasks):
    tools = " ".join(function.__name__ for function in world([]))
    return [
        Task(f"{world.__name__}-{number}", kind, request, world, tools, *expected)
        for number, (request, *expected) in enumerate(tasks, 1)
    ]


_low = [part for part in PARTS if part["stock"] < part["minimum"]]
_owing = [member for member in MEMBERS if member["owes"]]
_units = Counter(part["supplier"] for part in PARTS for _ in range(part["stock"]))

TASKS = [
    *_tasks(
        "chains",
        clinic,
        ("Who owns Miso?", ("Idris",)),
        ("In which town does Biscuit's owner live?", ("Marlow",)),
        ("Which room does the mentor of Miso's vet work in?", (47,)),
        ("What would two call-outs to Miso's home cost?", (104,)),
    ),
    *_tasks(
        "chains",
        freight,
        ("Who is driving parcel P94?", ("Emil",)),
        ("What extension do I ring to reach whoever is driving P71?", (5521,)),
        ("Who manages the depot that parcel P94's truck belongs to?", ("Tobias",)),
        ("What does P71 cost to ship, at the rate of its truck's depot?", (54,)),
    ),
    *_tasks(
        "rows",
        gym,
        (
            "How many members on the plus plan came fewer than 10 times this month?",
            (sum(m["plan"] == "plus" and m["visits"] < 10 for m in MEMBERS),),
        ),
        ("What do all our members pay us a month, in total?", (sum(PLANS[m["plan"]]["monthly_fee"] for m in MEMBERS),)),
        (
            "Suspend everyone who owes more than 50 euros, and remind the others who owe anything of what they owe. "
            "How many were suspended?",
            (sum(m["owes"] > 50 for m in MEMBERS),),
            tuple(("suspend", m["id"]) if m["owes"] > 50 else ("remind", m["id"], m["owes"]) for m in _owing),
        ),
        (
            "Send a reminder to each family member with a debt, and tell me the total that they owe.",
            (sum(m["owes"] for m in _owing if m["plan"] == "family"),),
            tuple(("remind", m["id"], m["owes"]) for m in _owing if m["plan"] == "family"),
        ),
    ),
    *_tasks(
        "rows",
        workshop,
        ("Of which supplier do we hold the most units, and how many?", _units.most_common(1)[0]),
        (
            "What is the value of our stock from suppliers in Spain?",
            (sum(p["stock"] * p["unit_price"] for p in PARTS if SUPPLIERS[p["supplier"]]["country"] == "Spain"),),
        ),
        (
            "Bring every part that is below its minimum back up to 30 units. What will that cost?",
            (sum((30 - p["stock"]) * p["unit_price"] for p in _low),),
            tuple((p["sku"], 30 - p["stock"]) for p in _low),
        ),
        (
            "How many of Brill's parts have not sold since before April 2026?",
            (sum(p["supplier"] == "Brill" and p["last_sold"] < "2026-04" for p in PARTS),),
        ),
    ),
]
