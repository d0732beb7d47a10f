"""The kinds of record, each with the type of its body. A body is a plain dict, so the types cost nothing."""

from __future__ import annotations

from typing import Any, Generic, Literal, NotRequired, TypeAlias, TypedDict, TypeVar, cast

from planner_core.core.arguments import Path
from planner_core.core.values import Json, Object

B = TypeVar("B")

MEMORY = "memory"  # in a model record's `after`: the conversation goes on from the last turn


class Kind(str, Generic[B]):
    """A kind's name. It tells the type checker what `journal.get(kind, key)` holds. The values are plain text."""


# The frame of a turn.

Attached: TypeAlias = dict[str, str | None]  # by hash, in base64; None if an earlier record has the bytes
Recorded: TypeAlias = dict[str, list[list[str | bool]]]  # for each argument, its sources: name, key, trusted


class Claimed(TypedDict):
    """The log in which an `identity` is claimed, and the number of the line that claims it."""

    log: str
    line: int


class Reversible(TypedDict):
    """An effect to be undone, and the worker that made it. It has no `output` if it is in doubt."""

    key: str
    tool: str
    args: Json
    output: NotRequired[Json]
    types: NotRequired[Json]
    agent: str | None
    left: NotRequired[str]  # why it is only named, and not undone
    undo_error: NotRequired[str]  # of an earlier undo, which may have acted all the same
    owner: NotRequired[str]  # these five are as in its intent
    asked: NotRequired[Json]
    generated: NotRequired[list[Path]]
    changes: NotRequired[Object]
    claim: NotRequired[Claimed]


class Teammate(TypedDict):
    """An agent of the team: the id of a blob that describes it, and the positions of those it can give work to."""

    manifest: str
    colleagues: list[int]
    disabled: NotRequired[bool]  # or it is not on offer in this section


class Start(TypedDict):
    """All that the caller gave, so that any process can run the turn again."""

    version: str
    thread_id: str
    user_id: str | None
    turn_id: str | None
    temporary: bool  # nobody can ask for this thread again, so it is dropped when the turn ends
    name: str
    input: str
    user_prompt: str
    variables: NotRequired[dict[str, str]]
    prompt: str
    instructions: str | None
    history: list[Object]
    plan: Object | None
    section: str | None
    options: Object
    limits: Object
    agent: str | None  # who had the conversation when the last turn ended
    way: NotRequired[list[str]]  # the agents through which it had come there
    team: NotRequired[list[Teammate]]  # the first is the agent that was asked
    has_deps: NotRequired[bool]  # so whoever goes on with the turn must bring some
    inputs: NotRequired[Object]  # a program's variables
    input_types: NotRequired[Object]  # by name, as the `types` of an outcome
    tools: NotRequired[list[str]]  # the only ones on offer
    attachments: NotRequired[list[Object]]
    attached: NotRequired[Attached]
    without_model: NotRequired[bool]  # a program runs alone, so there is no replanner
    lease: NotRequired[float]  # in seconds. Whoever runs the turn holds one, and `recover` watches for it to lapse
    undo: NotRequired[list[Reversible]]  # the turn does nothing but reverse these, at the wish of `by`
    by: NotRequired[str | None]
    unfinished: NotRequired[list[int]]  # as in `End`: the turn that it undoes, and those that this one had finished


class Claim(TypedDict, total=False):
    """A new runner takes the turn over. This uses up the number that the old runner's next append expects."""

    cancel: bool
    recovered: bool  # by `recover`, and not by a caller
    by: str | None


Checked: TypeAlias = Literal["changed", "withheld"]


class Lost(TypedDict):
    """A call in doubt that the turn which begins at record number `turn` has left behind."""

    turn: int
    key: str
    id: str
    tool: str
    args: Json
    reason: str
    time: float
    claim: NotRequired[Claimed]


class Settled(TypedDict):
    """A person's word on a call that was left behind."""

    turn: int
    key: str
    outcome: Outcome


class Paused(TypedDict):
    result: Object
    lost: NotRequired[list[Lost]]  # of this turn and of earlier ones
    checked: NotRequired[Checked]  # what `check_output` did to the response


class End(Paused):
    """Holds all that the next turn needs, so that it reads this record alone."""

    user_id: str | None
    memory: list[Object]
    blobs: list[str]
    files: NotRequired[dict[str, int]]  # for each attachment, the record that has its bytes
    unfinished: NotRequired[list[int]]  # a record of each turn that had effects, since the last that made them all
    variables: NotRequired[dict[str, list[Any]]]  # of the last program: the number of each one's record, and its hash


class Variable(TypedDict):
    """Data that a program ended with, for the next turn's."""

    value: Json
    types: Json
    sources: list[list[str | bool]]


TURN = cast(Kind[Start], "turn")
CLAIM = cast(Kind[Claim], "claim")
PAUSE = cast(Kind[Paused], "pause")
END = cast(Kind[End], "end")
SETTLED = cast(Kind[Settled], "settled")
VARIABLE = cast(Kind[Variable], "variable")

# Models.


class Blob(TypedDict):
    """A system prompt, a list of tools, a schema or an agent's manifest, stored once and then named by its id."""

    id: str
    value: Json


class ModelCall(TypedDict):
    """A reply. Its request is the conversation up to the record `after`, then the messages in `add`."""

    role: str
    model: str
    step: str | None
    after: str | None
    setup: NotRequired[dict[str, str]]  # the ids of blobs; left out if they are those of `after`
    tool_choice: NotRequired[Literal["required", "none"]]
    truncated: NotRequired[bool]
    own: NotRequired[str]  # with `setup`: a hash of the user's own part of it
    budget: NotRequired[int]  # the smaller budget at which the provider took the prompt
    request: NotRequired[str]  # a hash, by which a real run finds the reply that a rehearsal got
    of: NotRequired[str]  # no model was asked: the reply is that of the record at this key
    rehearsal: NotRequired[bool]
    cut: NotRequired[bool]  # whether an excerpt was shortened
    warnings: NotRequired[list[str]]
    shortened: NotRequired[dict[str, str]]  # by position, the new content of messages that were sent longer before
    add: list[Object]
    reply: Object
    usage: Object
    seconds: float


class Spent(TypedDict):
    """A model call that was charged for, and gave no reply that could be used."""

    role: str
    model: str
    step: str | None
    usage: Object
    refused: bool


class Faults(TypedDict):
    """Why a planner's reply was sent back."""

    faults: str
    reason: str


class Adopted(TypedDict):
    """The plan that is now in force for the planner at `scope`."""

    plan: Object
    scope: str
    replan: bool
    approval: bool
    earlier_rules: NotRequired[bool]  # only in upgraded records


BLOB = cast(Kind[Blob], "blob")
MODEL = cast(Kind[ModelCall], "model")
SPENT = cast(Kind[Spent], "spent")
FAULTS = cast(Kind[Faults], "faults")
PLAN = cast(Kind[Adopted], "plan")

# Tools.


class Proposal(TypedDict):
    """A call. `args` are the validated ones, with their defaults. It is part of several bodies."""

    tool: str
    args: Json
    asked: NotRequired[Json]  # what the plan or the model gave, if that differs
    generated: NotRequired[list[Path]]  # the values in `args` that a `default_factory` made
    means: NotRequired[Json]  # `args` with each Decimal and time in its plainest spelling, if that differs
    changes: NotRequired[Object]  # a person's edit
    owner: NotRequired[str]  # the agent whose tool it is, if another agent has a different tool of that name
    lane: NotRequired[str]  # the key of the work that it belongs to, if that may overlap other work
    read_only: NotRequired[bool]
    sources: NotRequired[Recorded]
    as_asked: NotRequired[bool]  # `args` were not validated first: only in upgraded records


class Listed(TypedDict):
    """An entry of an approved list: the key of its `ask`, and its position."""

    list: str
    entry: int


class Entry(Proposal):
    """A call in a list that a person is shown."""

    key: str
    item: NotRequired[str]  # the key of its item, in a batch
    unknown: NotRequired[dict[str, Object | None]]  # the `fields` of the result `of` an entry; None if it is computed
    untrusted: NotRequired[list[str]]
    needs_approval: NotRequired[bool]
    repeats: NotRequired[bool]  # it was made before, or may have been, and a person has said to make it again
    needs_a_person: NotRequired[bool]  # a gate holds it that is not the policy's own
    struck: NotRequired[bool]  # these two are not stored in the list, but come from its votes and its decision
    before: NotRequired[Object]  # the `args` before an edit


class Intent(Proposal):
    """The tool is about to start. `id` is the idempotency key that it is given."""

    idempotent: bool
    id: str
    keyed: NotRequired[bool]  # it is idempotent only while a service remembers that key
    line: NotRequired[int]  # of the program
    listed: NotRequired[Listed]
    claim: NotRequired[Claimed]
    undoes: NotRequired[str]  # the key of the call that it reverses
    rehearsal: NotRequired[bool]


class Outcome(TypedDict, total=False):
    """`output` or `error`. With `by`, a person said so. With no intent before it, the tool never ran."""

    tool: str
    args: Json
    effect: bool  # with no intent: the tool is not read-only
    output: Json
    types: Json  # which parts of the output are values that JSON lacks
    error: str
    raised: list[str]  # the names of the exception's class and its bases
    refused: bool  # the tool says that nothing happened
    repeat: bool  # the ledger refused it
    struck: Listed
    loop: str  # the key of the tool loop that asked for a call that failed
    found: bool  # by the tool's `find`
    gave_up: bool  # the tool cancelled itself
    late: bool  # from a runner that had been taken over
    warnings: list[str]
    attached: Attached
    by: str | None


class Doubt(TypedDict):
    """The tool has ended, and did not say whether it acted. With `of`, nothing ran: it would repeat the work there."""

    reason: str
    cures: NotRequired[str]  # for a developer: how to settle it, and to be asked less
    of: NotRequired[str]
    tool: NotRequired[str]
    args: NotRequired[Json]
    asked: NotRequired[Json]
    undoes: NotRequired[str]


class Retry(TypedDict):
    """A person allows one more attempt at a call in doubt."""

    by: str | None


class Reuse(TypedDict):
    """Nothing ran: the result is that of the work at `of`. A step has `call`, in words, and a call has `tool`."""

    call: NotRequired[str]
    tool: NotRequired[str]
    args: NotRequired[Json]
    asked: NotRequired[Json]
    of: str
    retraces: NotRequired[bool]  # it is the next in the ledger's trail
    outcome: NotRequired[Outcome]  # if `of` is in another turn


INTENT = cast(Kind[Intent], "intent")
OUTCOME = cast(Kind[Outcome], "outcome")
DOUBT = cast(Kind[Doubt], "doubt")
RETRY = cast(Kind[Retry], "retry")
REUSE = cast(Kind[Reuse], "reuse")

# People.


Asked: TypeAlias = Literal["plan", "tool", "effects", "question"]


class Requirement(TypedDict):
    approvers: int
    not_requester: bool
    expires: float | None  # in seconds


class Ask(TypedDict):
    """What a person is shown. With `chat`, the user's next message may answer it."""

    kind: Asked
    shown: Object
    digest: str
    chat: bool
    require: NotRequired[Requirement]
    forbidden: NotRequired[str]  # by the policy, for this reason
    afresh: NotRequired[str]  # the key of the work that starts again under new keys, once this is approved or expires
    as_asked: NotRequired[bool]


class Said(TypedDict):
    """A message that came while the turn was paused, and decided nothing."""

    input: str
    turn_id: str | None


class Decision(TypedDict):
    """A person's answer to an `ask`, with their edits, or a question's `value`.

    As a `vote`, it is an approval that is not enough yet.
    """

    approved: bool
    by: str | None
    digest: str
    feedback: NotRequired[str | None]
    plan: NotRequired[Object]
    strike: NotRequired[list[int]]  # the positions of entries
    edits: NotRequired[dict[str, Object]]  # by position: the `changes`, and the `args` that result
    require: NotRequired[Requirement]  # what the policy says of the list as it is now
    policy: NotRequired[bool]  # the policy decided, and no person
    expired: NotRequired[bool]
    value: NotRequired[Json]
    input: NotRequired[str]
    turn_id: NotRequired[str | None]


ASK = cast(Kind[Ask], "ask")
MESSAGE = cast(Kind[Said], "message")
VOTE = cast(Kind[Decision], "vote")
DECISION = cast(Kind[Decision], "decision")

# Choices that a later run of the turn must make in the same way.


class Items(TypedDict):
    count: int


class Delegation(TypedDict):
    """An agent takes the task at this key. Its records go under that key."""

    agent: str
    tool: str | None
    options: Object
    limits: NotRequired[Object]  # its own
    lenient: NotRequired[bool]  # an apology counts as its result: only in upgraded records


class Handover(TypedDict):
    tool: str


class Value(TypedDict):
    value: Json
    types: NotRequired[Json]  # as of an outcome
    of: NotRequired[str]  # the key of the same question, which was answered before the plan started afresh


class Refusal(TypedDict):
    """The limit that refused the work at this key."""

    reason: str
    message: str
    worker: NotRequired[str]  # the key of the worker whose own limit it is


ITEMS = cast(Kind[Items], "items")
WORKER = cast(Kind[Delegation], "worker")
HANDOFF = cast(Kind[Handover], "handoff")
VALUE = cast(Kind[Value], "value")
REFUSAL = cast(Kind[Refusal], "refusal")
