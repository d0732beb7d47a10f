// A conversation through the official client, which checks each event and their order. It prints what it ends up with.
const { HttpAgent } = require("@ag-ui/client");

const agent = new HttpAgent({ url: process.argv[2], threadId: "t", headers: { Authorization: "ann" } });
const reasons = [];

function say(content, subscriber) {
  agent.addMessage({ id: content, role: "user", content });
  return agent.runAgent({}, subscriber);
}

async function answer(payload) {
  reasons.push(...agent.pendingInterrupts.map((each) => each.reason));
  const resume = agent.pendingInterrupts.map((each) => ({ interruptId: each.id, status: "resolved", payload }));
  await agent.runAgent({ resume });
  return resume;
}

async function main() {
  await say("Refund");
  await answer(7);
  const resume = await answer({ approved: true });
  await agent.runAgent({ runId: "again", resume });

  await say("Pay", { onToolCallEndEvent: () => agent.abortRun() });
  await fetch(new URL("/open-the-bank", agent.url), { method: "POST" });
  await agent.runAgent({ abortController: new AbortController() });

  await say("Draft", { onTextMessageContentEvent: () => void fetch(new URL("/seen", agent.url), { method: "POST" }) });

  const reloaded = new HttpAgent({ url: agent.url, threadId: "t", headers: agent.headers });
  reloaded.addMessage({ id: "file", role: "user", content: [{ type: "image", source: { type: "url", value: "a.png" } }] });
  await reloaded.runAgent();
  const restored = reloaded.messages.map((each) => each.content);
  console.log(JSON.stringify({ reasons, restored, messages: agent.messages, open: agent.pendingInterrupts }));
}

main();
