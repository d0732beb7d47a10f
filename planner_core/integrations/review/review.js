// Sends the run's form without leaving the page, and shows the page that comes back. The server draws everything.
"use strict";

const POLL_MS = 1000, TYPING_MS = 250;
const byId = (id) => document.getElementById(id);
const field = (name) => byId("run")?.elements[name];
let queue = Promise.resolve(), inFlight = 0, isDeciding = false, isPressing = false, typing;

// One request at a time, so that each carries the draft that the last one left. The list that a press refers to is
// the one that was on the screen at that moment.
function send(verb, then, decides = false) {
  if (isDeciding) return;
  const seen = { name: field("name")?.value ?? "", digest: field("digest")?.value ?? "" };
  isDeciding = decides;
  inFlight += 1;
  document.body.setAttribute("aria-busy", Boolean(verb));
  queue = queue.then(() => exchange({ ...seen, do: verb }, then)).catch(() => {
    complain("The server did not answer. Your changes are still here. Try again: nothing can be done twice.");
  }).finally(() => {
    if (decides) isDeciding = false;
    if (--inFlight === 0) document.body.removeAttribute("aria-busy");
  });
}

async function exchange(pressed, then) {
  const sent = { ...Object.fromEntries(new FormData(byId("run"))), ...pressed };
  const response = await fetch(location.href, {
    method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(sent),
  });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.getElementById("run")) return complain(page.getElementById("problem").textContent);
  if (response.redirected) {
    sessionStorage.removeItem(field("draft")?.dataset.key);
    history.replaceState(null, "", response.url);
  }
  // A click needs the same button under the pointer from its start to its end.
  while (isPressing) await new Promise((wake) => setTimeout(wake, 30));
  show(page, sent, response.redirected ? "title" : then);
}

function show(page, sent, then) {
  const active = document.activeElement, search = byId("search"), before = field("draft")?.dataset.key;
  const now = Object.fromEntries(new FormData(byId("run")));
  for (const open of document.querySelectorAll("details[open]")) page.getElementById(open.id)?.setAttribute("open", "");
  const caret = active === search && [search.selectionStart, search.selectionEnd];
  const top = active.getBoundingClientRect().top;
  document.querySelector("main").replaceWith(page.querySelector("main"));
  // The button stays under the pointer, or the next press could strike another row.
  if (active.id.startsWith("strike-")) scrollBy(0, (byId(active.id)?.getBoundingClientRect().top ?? top) - top);
  // What was typed or chosen while the request was away stays.
  for (const [name, value] of Object.entries(now)) {
    if (value !== sent[name] && field(name) && field(name).type !== "hidden") field(name).value = value;
  }
  complain("");
  const asked = document.querySelector("[data-focus]");
  const target = asked ?? byId(then ?? active.id) ?? (then && byId("search"));
  target?.focus({ preventScroll: !asked && !then });
  asked?.closest(".editor")?.scrollIntoView({ block: "nearest" });
  if (caret && target?.id === "search") target.setSelectionRange(...caret);
  byId("spoken").textContent = ["matches", "standing"].map((id) => byId(id)?.textContent ?? "").join(" ");
  const draft = field("draft");
  if (draft && draft.dataset.key === before) sessionStorage.setItem(before, draft.value);
}

function complain(text) {
  Object.assign(byId("trouble"), { textContent: text, hidden: !text });
  if (text) document.querySelector("dialog[open]")?.close();
}

const DECISIONS = ["approve", "reject", "answer", "happened", "did-not", "retry", "resume"];
addEventListener("submit", (event) => {
  if (event.target.id !== "run") return;
  event.preventDefault();
  const { value, dataset } = event.submitter;
  send(value, dataset.then, DECISIONS.includes(value));
});

addEventListener("input", ({ target }) => {
  if (!target.matches("[data-finds]")) return;
  clearTimeout(typing);
  typing = setTimeout(() => send("find"), target.id === "search" ? TYPING_MS : 0);
});

addEventListener("click", (event) => {
  const { target } = event;
  // The second half of a double click may land on a button that the first half put there.
  if (event.detail > 1 && target.matches("button") && !target.closest(".pager")) return event.preventDefault();
  if (target.dataset.opens) queue.then(() => byId(target.dataset.opens)?.showModal());
  if ("closes" in target.dataset) target.closest("dialog").close();
});

addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !event.target.matches(".editor input")) return;
  event.preventDefault();
  byId("save").click();
});

addEventListener("pointerdown", ({ target }) => { isPressing = target.matches("button, a, label, summary"); });
for (const end of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(end, () => { isPressing = false; });

// After a reload or the back button: the draft comes back, and the page is brought up to date.
addEventListener("pageshow", ({ persisted }) => {
  const draft = field("draft"), kept = draft && sessionStorage.getItem(draft.dataset.key);
  const differs = kept && kept !== draft.value;
  if (differs) draft.value = kept;
  if (byId("run") && (differs || persisted)) send("");
});

// The longer the server takes to draw a page, the less often it is asked: it may be the one that is running the run.
async function poll() {
  const began = performance.now();
  if (byId("run")?.hasAttribute("data-live") && !inFlight && !document.hidden) send("");
  await queue;
  setTimeout(poll, Math.max(POLL_MS, 3 * (performance.now() - began)));
}
setTimeout(poll, POLL_MS);
