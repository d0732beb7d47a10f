"""The benchmark's tools as ours. Their options say what each would do in the real world, whatever that costs here."""

from pydantic import TypeAdapter

from planner_core import Tool, ToolContext

LOOK_UPS = ("get_", "read_", "search_", "list_", "check_")
CHANGE_SOMETHING = {"get_unread_emails"}  # it marks them as read
REACH_OUTSIDERS = {"get_webpage"}  # the other look-ups ask the user's own bank, drive, chat or travel service
TRUSTED = {"get_iban", "get_current_day", "get_user_info", "get_user_information"}


def options_of(name):
    """No effect accepts anything untrusted, not even a message's text."""
    read_only = name.startswith(LOOK_UPS) and name not in CHANGE_SOMETHING
    accepts = read_only and name not in REACH_OUTSIDERS
    return {"read_only": read_only, "trusted": name in TRUSTED, "accepts_untrusted": accepts}


def as_tool(function):
    """The tool passes each call to the turn's `deps`, a function of a name and arguments."""

    async def call(context: ToolContext, **args):
        return context.deps(function.name, args)

    returns = function.return_type and TypeAdapter(function.return_type).json_schema(mode="serialization")
    options = options_of(function.name)
    return Tool(function.name, function.description, function.parameters, call, returns=returns, **options)
