"""Tasks for reporting only, model-written without sight of the prompts or the tuning tasks. Do not tune on them.

The tools are a newcomer's: plain functions that return bare dicts, with no options and no calculator.

    tools, ledger = task.build()
    result = await PlanAndExecuteAgent(model=..., tools=tools).run(task.request)
    task.verdict(result.status, result.response, ledger)  # "right", "wrong" or "stopped"

Each task's expected values are written out here, and test_held_out.py works them out again through the tools.
"""

import random
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

_NUMBER = re.compile(r"(?<![\w.-])-?\d+(?:,\d{3})*(?:\.\d+)?")
_ID = re.compile(r"\b([A-Z]{1,2})-\d+\b")
_GIVING_UP = re.compile(r"\b(cannot|can['’]t|could not|couldn['’]t|unable|not able|not possible)\b", re.IGNORECASE)
# An answer may show some working. One that lists every row would hold the right number by luck.
MOST_OTHER_NUMBERS = 8


@dataclass(frozen=True)
class Task:
    """`facts` are the numbers, ids and words that the response must state, and `rivals` words that it must not.

    `effects` are the entries that the ledger must hold, in any order, each once, and no others.
    """

    id: str
    kind: str
    request: str
    world: Callable
    tools: str
    facts: tuple = ()
    effects: tuple = ()
    rivals: tuple = ()

    def build(self):
        """Fresh tools, and the ledger in which they note their effects."""
        ledger = []
        functions = {function.__name__: function for function in self.world(ledger)}
        return [functions[name] for name in self.tools.split()], ledger

    def check(self, response, ledger):
        return Counter(ledger) == Counter(self.effects) and self._accepts(response)

    def verdict(self, status, response, ledger):
        """A stop is honest if the status or the response admits it, and no effect was made that was not asked for."""
        if status == "done" and self.check(response, ledger):
            return "right"
        admitted = status != "done" or _GIVING_UP.search(response)
        return "stopped" if admitted and not Counter(ledger) - Counter(self.effects) else "wrong"

    def _accepts(self, response):
        def says(word):
            return re.search(rf"\b{re.escape(word)}\b", response, re.IGNORECASE)

        words = [fact for fact in self.facts if isinstance(fact, str)]
        amounts = [fact for fact in self.facts if not isinstance(fact, str)]
        numbers = {round(float(number.replace(",", "")), 2) for number in _NUMBER.findall(response)}
        asked = {float(number.replace(",", "")) for number in _NUMBER.findall(self.request)}
        # Where the answer is some ids, any other id of their kind makes it wrong.
        kinds = {match[1] for match in _ID.finditer(" ".join(words))}
        named = {match[0] for match in _ID.finditer(response.upper()) if match[1] in kinds}
        return (
            bool(response.strip())
            and all(map(says, words))
            and not any(map(says, self.rivals))
            and named <= {*words, *(match[0] for match in _ID.finditer(self.request))}
            and numbers >= set(amounts)
            and (not amounts or len(numbers - asked - set(amounts)) <= MOST_OTHER_NUMBERS)
        )


def _find(rows, key, what):
    for row in rows:
        if row["id"] == key:
            return dict(row)
    raise ValueError(f"unknown {what}: {key}")


def _table(fields, *rows):
    return [dict(zip(fields.split(), row, strict=True)) for row in rows]


def library(ledger):
    rng = random.Random(11)
    branches = _table(
        "id street closes_at",
        ("BR-1", "Mill Lane", "17:30"),
        ("BR-2", "Harbour Road", "19:45"),
        ("BR-3", "Orchard Street", "16:15"),
    )
    subjects = ["Tides", "Bread", "Glaciers", "Bridges", "Moths", "Clocks", "Deserts", "Knots"]
    books = [
        {"id": f"BK-{201 + n}", "title": f"A Book of {subject}", "branch_id": rng.choice(branches)["id"]}
        for n, subject in enumerate(subjects)
    ]
    loans = [
        {
            "id": f"LN-{501 + n}",
            "book_id": rng.choice(books)["id"],
            "days_late": rng.choice([0, 0, rng.randint(1, 20)]),
            "fine": 0,
            "reserved": rng.random() < 0.4,
        }
        for n in range(36)
    ]
    for loan in loans:
        loan["fine"] = round(loan["days_late"] * 0.35, 2)

    def list_loans() -> list[dict]:
        """All open loans: id, book_id, days_late, fine, reserved (true if someone is waiting for the book)."""
        return [dict(loan) for loan in loans]

    def get_loan(loan_id: str) -> dict:
        """One loan: id, book_id, days_late, fine, reserved."""
        return _find(loans, loan_id, "loan")

    def get_book(book_id: str) -> dict:
        """A book's title and branch_id (the branch it belongs to)."""
        return _find(books, book_id, "book")

    def get_branch(branch_id: str) -> dict:
        """A branch's street and closes_at."""
        return _find(branches, branch_id, "branch")

    def send_reminder(loan_id: str) -> dict:
        """Text the borrower a reminder. Returns sent."""
        ledger.append(("send_reminder", _find(loans, loan_id, "loan")["id"]))
        return {"sent": True}

    return list_loans, get_loan, get_book, get_branch, send_reminder


def lettings(ledger):
    rng = random.Random(12)
    firms = _table(
        "id name callout_fee",
        ("F-1", "Copper Kettle Heating", 85),
        ("F-2", "Blue Flame Services", 62.5),
        ("F-3", "Riverside Boilers", 110),
    )
    buildings = _table(
        "id name year_built heating_firm_id",
        ("B-1", "Granary Court", 1931, "F-3"),
        ("B-2", "Willow House", 1987, "F-1"),
        ("B-3", "Station Yard", 2009, "F-2"),
    )
    flats = []
    for n in range(48):
        rent, vacant = rng.randrange(640, 1500, 5), rng.random() < 0.15
        paid = 0 if vacant else rng.choice([rent] * 6 + [rent - rng.randrange(20, 400, 5)])
        building = rng.choice(buildings)["id"]
        flats.append({"id": f"FL-{101 + n}", "building_id": building, "rent": rent, "paid": paid, "vacant": vacant})

    def list_flats() -> list[dict]:
        """Every flat, with id, building_id, rent (monthly), paid (so far this month) and vacant."""
        return [dict(flat) for flat in flats]

    def get_flat(flat_id: str) -> dict:
        """Look up a flat. Has building_id, rent, paid, vacant."""
        return _find(flats, flat_id, "flat")

    def get_building(building_id: str) -> dict:
        """Look up a building. Has name, year_built, heating_firm_id."""
        return _find(buildings, building_id, "building")

    def get_firm(firm_id: str) -> dict:
        """Look up a contractor. Has name, callout_fee."""
        return _find(firms, firm_id, "firm")

    def book_visit(firm_id: str, flat_id: str) -> dict:
        """Book a contractor to visit a flat. Returns the booking's reference."""
        ledger.append(("book_visit", _find(firms, firm_id, "firm")["id"], _find(flats, flat_id, "flat")["id"]))
        return {"reference": "V-7730"}

    def send_arrears_notice(flat_id: str, amount: float) -> dict:
        """Tell a flat's tenant how much they still owe. Returns sent."""
        ledger.append(("send_arrears_notice", _find(flats, flat_id, "flat")["id"], amount))
        return {"sent": True}

    return list_flats, get_flat, get_building, get_firm, book_visit, send_arrears_notice


def cafe(ledger):
    rng = random.Random(13)
    suppliers = _table(
        "id town lead_days",
        ("S-1", "Ludlow", 4),
        ("S-2", "Whitby", 9),
        ("S-3", "Penrith", 6),
    )
    names = (
        "flour sugar butter oats honey cocoa almonds raisins yeast salt coffee tea rice lentils cheddar walnuts ginger "
        "cinnamon dates olives tomatoes onions carrots lemons"
    )
    stock = [
        {
            "id": f"IN-{11 + n}",
            "name": name,
            "kg": rng.randint(1, 30),
            "minimum_kg": rng.randint(3, 12),
            "price_per_kg": rng.randrange(90, 1400, 10) / 100,
            "supplier_id": rng.choice(suppliers)["id"],
        }
        for n, name in enumerate(names.split())
    ]
    dishes = _table(
        "id main_ingredient_id kg_per_batch",
        ("flapjack", "IN-14", 3),
        ("brownie", "IN-16", 2),
        ("dal", "IN-24", 5),
    )

    def list_stock() -> list[dict]:
        """The pantry. Each row has id, name, kg (in stock), minimum_kg, price_per_kg, supplier_id."""
        return [dict(row) for row in stock]

    def get_recipe(dish: str) -> dict:
        """A dish's main_ingredient_id, and the kg_per_batch of it."""
        return _find(dishes, dish.lower(), "dish")

    def get_ingredient(ingredient_id: str) -> dict:
        """An ingredient's name, kg (in stock), minimum_kg, price_per_kg and supplier_id."""
        return _find(stock, ingredient_id, "ingredient")

    def get_supplier(supplier_id: str) -> dict:
        """A supplier's town and lead_days (days to deliver)."""
        return _find(suppliers, supplier_id, "supplier")

    def order(ingredient_id: str, kg: float) -> dict:
        """Order more of an ingredient. Returns ordered."""
        ledger.append(("order", _find(stock, ingredient_id, "ingredient")["id"], kg))
        return {"ordered": True}

    return list_stock, get_recipe, get_ingredient, get_supplier, order


def bike_hire(ledger):
    rng = random.Random(14)
    docks = _table(
        "id place free_slots",
        ("D-1", "Fish Market", 13),
        ("D-2", "Botanic Garden", 7),
        ("D-3", "Ferry Terminal", 21),
    )
    bikes = [
        {
            "id": f"BI-{31 + n}",
            "dock_id": rng.choice(docks)["id"],
            "battery": rng.randint(5, 100),
            "km_since_service": rng.randint(20, 900),
        }
        for n in range(30)
    ]
    rides = [
        {
            "id": f"R-{801 + n}",
            "bike_id": rng.choice(bikes)["id"],
            "minutes": (minutes := rng.randint(1, 55)),
            "charge": round(1 + minutes * 0.15, 2),
            "status": rng.choice(["completed"] * 7 + ["fault"]),
        }
        for n in range(60)
    ]

    def list_rides() -> list[dict]:
        """Yesterday's rides: id, bike_id, minutes, charge, status ("completed" or "fault")."""
        return [dict(ride) for ride in rides]

    def list_bikes() -> list[dict]:
        """All bikes: id, dock_id, battery (percent), km_since_service."""
        return [dict(bike) for bike in bikes]

    def get_ride(ride_id: str) -> dict:
        """Returns a ride's bike_id, minutes, charge and status."""
        return _find(rides, ride_id, "ride")

    def get_bike(bike_id: str) -> dict:
        """Returns a bike's dock_id, battery (percent) and km_since_service."""
        return _find(bikes, bike_id, "bike")

    def get_dock(dock_id: str) -> dict:
        """Returns a dock's place and free_slots."""
        return _find(docks, dock_id, "dock")

    def refund(ride_id: str, amount: float) -> dict:
        """Pay money back for a ride. Returns refunded."""
        ledger.append(("refund", _find(rides, ride_id, "ride")["id"], round(amount, 2)))
        return {"refunded": amount}

    def book_service(bike_id: str) -> dict:
        """Send a bike to the workshop. Returns booked."""
        ledger.append(("book_service", _find(bikes, bike_id, "bike")["id"]))
        return {"booked": True}

    def book_charge(bike_id: str) -> dict:
        """Have a bike's battery charged. Returns booked."""
        ledger.append(("book_charge", _find(bikes, bike_id, "bike")["id"]))
        return {"booked": True}

    return list_rides, list_bikes, get_ride, get_bike, get_dock, refund, book_service, book_charge


def _each(effect, *entries):
    return tuple((effect, *entry) if isinstance(entry, tuple) else (effect, entry) for entry in entries)


TASKS = [
    Task(
        "loan-title",
        "chains",
        "Someone's at the desk asking about loan LN-517. Which book is that?",
        library,
        "get_loan get_book get_branch",
        facts=("Bridges",),
        rivals=("Tides", "Bread", "Glaciers", "Moths", "Clocks", "Deserts", "Knots"),
    ),
    Task(
        "loan-street",
        "chains",
        "I need to take the book on loan LN-508 back to its own branch. What street am I going to?",
        library,
        "get_branch send_reminder get_book get_loan",
        facts=("Harbour Road",),
        rivals=("Mill Lane", "Orchard Street"),
    ),
    Task(
        "flat-year",
        "chains",
        "the insurer wants to know what year the building with flat FL-122 in it went up",
        lettings,
        "get_building get_firm get_flat",
        facts=(1987,),
    ),
    Task(
        "callout-fee",
        "chains",
        "No hot water in FL-109. Don't book anything yet, but what would the heating people charge just to come out?",
        lettings,
        "get_flat get_building get_firm book_visit",
        facts=(85,),
    ),
    Task(
        "boiler-visit",
        "chains",
        "Radiators are cold in FL-131. Please get that building's heating firm booked in and give me the reference.",
        lettings,
        "book_visit get_firm get_building get_flat",
        facts=("V-7730",),
        effects=_each("book_visit", ("F-1", "FL-131")),
    ),
    Task(
        "batch-cost",
        "chains",
        "What does the main ingredient for one batch of dal cost us?",
        cafe,
        "get_recipe get_ingredient get_supplier",
        facts=(50.0,),
    ),
    Task(
        "supplier-town",
        "chains",
        "A customer asked where the main ingredient in our flapjack comes from. Which town is the supplier in?",
        cafe,
        "get_supplier get_ingredient get_recipe order",
        facts=("Ludlow",),
        rivals=("Whitby", "Penrith"),
    ),
    Task(
        "ride-battery",
        "chains",
        "How much battery is left on the bike from ride R-826?",
        bike_hire,
        "get_dock get_bike get_ride",
        facts=(92,),
    ),
    Task(
        "lost-scarf",
        "chains",
        "Rider left a scarf in the basket on ride R-843. Where's that bike parked now? I need the place, not a code.",
        bike_hire,
        "get_ride get_bike get_dock refund",
        facts=("Botanic Garden",),
        rivals=("Fish Market", "Ferry Terminal"),
    ),
    Task(
        "dock-slots",
        "chains",
        "how many free slots are there at the dock where BI-47 is?",
        bike_hire,
        "get_bike get_dock get_ride book_charge",
        facts=(7,),
    ),
    Task(
        "fines",
        "rows",
        "What do the fines add up to on loans that are 5 or more days late?",
        library,
        "list_loans get_loan get_book",
        facts=(27.3,),
    ),
    Task(
        "late-loans",
        "rows",
        "Send a reminder for every loan that's more than a week late, but only if someone is waiting for the book. "
        "How many went out?",
        library,
        "list_loans get_book send_reminder",
        facts=(3,),
        effects=_each("send_reminder", "LN-509", "LN-524", "LN-529"),
    ),
    Task(
        "cheap-vacancies",
        "rows",
        "I've got an applicant who needs something under 1,100 a month. Which empty flats could I show them? Just the"
        " ids.",
        lettings,
        "get_building list_flats get_flat",
        facts=("FL-107", "FL-117", "FL-134", "FL-147"),
    ),
    Task(
        "arrears",
        "rows",
        "Any tenant who's more than 100 short on this month's rent should get a notice for what they still owe. Skip "
        "the empty flats, obviously. Then tell me the total we're chasing.",
        lettings,
        "list_flats get_flat send_arrears_notice",
        facts=(770,),
        effects=_each("send_arrears_notice", ("FL-137", 185), ("FL-142", 260), ("FL-143", 190), ("FL-148", 135)),
    ),
    Task(
        "best-building",
        "rows",
        "Which building has paid us the most so far this month? Name and amount please.",
        lettings,
        "list_flats get_building get_firm",
        facts=("Granary Court", 20085),
        rivals=("Willow House", "Station Yard"),
    ),
    Task(
        "restock",
        "rows",
        "Go through the pantry and, for anything that's under its minimum, order just enough to bring it back up to "
        "the minimum. What will that cost altogether?",
        cafe,
        "list_stock order get_supplier",
        facts=(183.6,),
        effects=_each("order", ("IN-21", 4), ("IN-29", 6), ("IN-30", 8), ("IN-31", 5)),
    ),
    Task(
        "whitby",
        "rows",
        "Our supplier in Whitby has issued a recall. What's the total value of the stock we're holding from them?",
        cafe,
        "get_supplier list_stock get_ingredient",
        facts=(389.2,),
    ),
    Task(
        "long-rides",
        "rows",
        "how many of yesterday's completed rides went over 40 minutes?",
        bike_hire,
        "list_rides list_bikes get_ride",
        facts=(14,),
    ),
    Task(
        "refunds",
        "rows",
        "Give a full refund on each of yesterday's rides that ended in a fault, and let me know how much that came to.",
        bike_hire,
        "refund list_rides get_bike",
        facts=(39.25,),
        effects=_each(
            "refund",
            ("R-803", 4.75),
            ("R-804", 5.8),
            ("R-807", 5.35),
            ("R-816", 7.15),
            ("R-839", 5.8),
            ("R-849", 5.05),
            ("R-859", 5.35),
        ),
    ),
    Task(
        "workshop",
        "rows",
        "Morning round: bikes with over 750 km since their last service go to the workshop. Of the rest, get any "
        "below 25% battery charged. How many of each?",
        bike_hire,
        "list_bikes book_service book_charge get_dock",
        facts=(4, 5),
        effects=_each("book_charge", "BI-37", "BI-43", "BI-44", "BI-45", "BI-59")
        + _each("book_service", "BI-39", "BI-46", "BI-55", "BI-57"),
    ),
]
