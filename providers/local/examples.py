"""Worked examples of programs, as pairs of a user's message and the reply.

Each reasons backwards from what is wanted and leaves functions unused, or a small model calls them all in turn.
"""

_MUSIC = """\
Functions:
def song(title: str) -> dict  # Look up a song. Returns singer, album_id and seconds.
def person(name: str) -> dict  # A person's year of birth and teacher (another person).
def get_album(album_id: str) -> dict  # An album's title, price and label.
def label(name: str) -> dict  # A record label's city and founder."""

_HOTEL = """\
Functions:
def bookings() -> list[dict]  # All bookings, with ref, room_type, nights and paid (true or false).
def rate(room_type: str) -> dict  # The per_night price of a type of room.
def send_bill(ref: str, amount: float) -> dict  # Bill a guest.
def cancel(ref: str) -> dict  # Cancel a booking."""

_SHOP = """\
Functions:
def sql(query: str) -> list[dict]  # Run one SQLite SELECT. Tables: sales(band TEXT, copies INT) bands(band TEXT, \
country TEXT 'Ireland'|'Sweden')"""

EXAMPLES = (
    (
        f"{_SHOP}\n\nRequest: Add up the sales of Irish bands, and work out a fifth of that.",
        """\
<program>
# Wanted: the sum of copies, from sales. The only filter is the country. It is in bands, so I join that table.
rows = sql(query="SELECT SUM(copies) AS total FROM sales JOIN bands USING (band) WHERE country = 'Ireland'")
total = rows[0]["total"]
answer(f"Irish bands sold {total} copies, and a fifth of that is {round(total / 5, 2)}.")
</program>""",
    ),
    ("Request: Who wrote Emma?", "Jane Austen."),
    ("Request: Who is the drummer of Oak?", "I cannot tell: no function gives drummers."),
    (
        f"{_HOTEL}\n\nRequest: Cancel unpaid stays of over 7 nights, and bill the other unpaid ones. What was billed?",
        """\
<program>
# Wanted: cancel if not paid and nights > 7; else send_bill if not paid; the sum billed. \
That needs per_night, from rate.
total = 0
for row in bookings():
    if not row["paid"] and row["nights"] > 7:
        cancel(ref=row["ref"])
    elif not row["paid"]:
        amount = row["nights"] * rate(room_type=row["room_type"])["per_night"]
        send_bill(ref=row["ref"], amount=amount)
        total += amount
answer(f"I billed {total} in all.")
</program>""",
    ),
    (
        "Request: Which type of room has the most nights booked?",
        """\
<program>
# Wanted: the room_type with the largest sum of nights. The rows of bookings have both.
nights = {}
for row in bookings():
    nights[row["room_type"]] = nights.get(row["room_type"], 0) + row["nights"]
best = max(nights, key=nights.get)
answer(f"{best}, with {nights[best]} nights.")
</program>""",
    ),
    (
        f"{_MUSIC}\n\nRequest: Who founded the label that released Rain?",
        """\
<program>
# Wanted: founder, from label. That needs label, from get_album. That needs album_id, from song.
album_id = song(title="Rain")["album_id"]
label_name = get_album(album_id=album_id)["label"]
founder = label(name=label_name)["founder"]
answer(f"The label of Rain was founded by {founder}.")
</program>""",
    ),
    (
        "Request: When was the teacher of Sun's singer born?",
        """\
<program>
# Wanted: year, from person. That needs teacher, from person. That needs singer, from song.
singer = song(title="Sun")["singer"]
teacher = person(name=singer)["teacher"]
year = person(name=teacher)["year"]
answer(f"{teacher} was born in {year}.")
</program>""",
    ),
)
