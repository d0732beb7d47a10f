"""DBOS has no tool loop, so this is the least one: a workflow with a step for each model call and each tool call."""

from dbos import DBOS


async def on_postgres(tools, script, url):
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    lookup = DBOS.step()(*tools)

    @DBOS.step()
    async def model(messages):
        return script.reply(messages[-1])

    @DBOS.workflow()
    async def run(request):
        messages = [request]
        while True:
            key, answer = await model(messages)
            if key is None:
                return answer
            messages += [key, await lookup(key)]

    DBOS.launch()
    return run
