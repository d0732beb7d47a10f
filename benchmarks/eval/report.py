"""The half that is run only to report: never tune on it. Tasks and expected answers are model-written."""

from pydantic import BaseModel

from benchmarks.eval.checks import Task
from benchmarks.eval.toolsets import find, look_ups, outage, over_tables, rows


class Van(BaseModel):
    depot_id: str
    fuel: str
    tank_litres: int


class Depot(BaseModel):
    town: str
    bays: int


class Course(BaseModel):
    room: str
    credits: int


VANS = {
    "V12": Van(depot_id="D3", fuel="diesel", tank_litres=70),
    "V40": Van(depot_id="D8", fuel="petrol", tank_litres=55),
}
DEPOTS = {"D3": Depot(town="Bergen", bays=18), "D8": Depot(town="Leiden", bays=45)}
COURSES = {
    "BIO1": Course(room="H4", credits=12),
    "BIO2": Course(room="K9", credits=9),
    "ART1": Course(room="K9", credits=6),
    "ART2": Course(room="M2", credits=15),
    "ART3": Course(room="H4", credits=7),
}


def fleet():
    strike = outage()

    def get_van(van_id: str) -> Van:
        """Look up a van."""
        return find(VANS, van_id, "van")

    def get_depot(depot_id: str) -> Depot:
        """Look up a depot."""
        return find(DEPOTS, depot_id, "depot with the id")

    def fuel_price(fuel: str) -> float:
        """The price of a litre, in euros."""
        return find({"diesel": 1.62, "petrol": 1.84, "ethanol": 0.97}, fuel, "fuel")

    def mileage(van_id: str) -> int:
        """How many kilometres a van has driven."""
        strike()
        return find({"V12": 84310, "V40": 12650}, van_id, "van")

    return look_ups(get_van, get_depot, fuel_price, mileage)


def college():
    strike = outage()

    def programme_courses(programme: str) -> list[str]:
        """The codes of the courses in a programme."""
        return find({"biology": ["BIO1", "BIO2"], "arts": ["ART1", "ART2", "ART3"]}, programme, "programme")

    def course_info(code: str) -> Course:
        """Where a course is taught, and its credits."""
        return find(COURSES, code, "course")

    def room_seats(room: str) -> int:
        """How many seats a room has."""
        return find({"H4": 120, "K9": 64, "M2": 35}, room, "room")

    def enrolled(course: str) -> int:
        """How many students take a course."""
        return find({"BIO1": 93, "BIO2": 51, "ART1": 22, "ART2": 31, "ART3": 14}, course, "course")

    def waiting_list(course: str) -> int:
        """How many students wait for a place on a course."""
        strike()
        return find({"BIO1": 17, "BIO2": 3, "ART1": 0, "ART2": 26, "ART3": 5}, course, "course")

    return look_ups(programme_courses, course_info, room_seats, enrolled, waiting_list)


def harvests():
    return over_tables("harvests", "farms")


def kilos(**wanted):
    return [row["kilos"] for row in rows("harvests") if all(row[k].startswith(v) for k, v in wanted.items())]


BEST_FARM = max(("Hillside", "Meadow", "Riverbank"), key=lambda name: sum(kilos(farm=name)))

TASKS = {
    fleet: [
        Task("independent", "Tell me the prices of diesel, petrol and ethanol.", (1.62, 1.84, 0.97)),
        Task("independent", "How many bays do depots D3 and D8 have between them?", (63,)),
        Task("dependent", "Which town is van V40 based in?", ("Leiden",)),
        Task("dependent", "What does it cost to fill the empty tank of van V12?", (113.4,)),
        Task("fails once", "How far has van V12 driven?", (84310,)),
        Task("no tool", "Which planet is closest to the sun?", ("Mercury",)),
        Task("unanswerable", "What fuel does van V77 take?"),
    ],
    college: [
        Task("independent", "How many seats does room M2 have, and how many students take BIO2?", (35, 51)),
        Task("dependent", "How many seats are there in the room where ART1 is taught?", (64,)),
        Task("fan-out", "What is the total enrolment over all courses of the arts programme?", (67,)),
        Task("fan-out", "How many credits is each course in the biology programme worth?", (12, 9)),
        Task("fails once", "If everyone waiting for ART2 paid a deposit of 45 euros, how much would that be?", (1170,)),
        Task("no tool", "Translate the word 'library' into Spanish.", ("biblioteca",)),
        Task("unanswerable", "On which date is the final exam of BIO1?"),
    ],
    harvests: [
        Task("sql", "How many kilos of kale were harvested?", (sum(kilos(crop="kale")),)),
        Task("sql", "Which farm harvested the most overall, and how much?", (BEST_FARM, sum(kilos(farm=BEST_FARM)))),
        Task("sql", "What was the largest single harvest of beet, in kilos?", (max(kilos(crop="beet")),)),
        Task("sql", "How many harvests took place in February 2026?", (len(kilos(date="2026-02")),)),
        Task("sql", "How many kilos were harvested in the county of Kent?", (sum(kilos(farm="Meadow")),)),
        Task(
            "sql",
            "Find the total weight of onions, then calculate their value at 1.35 euros a kilo.",
            (sum(kilos(crop="onion")) * 1.35,),
        ),
    ],
}
