"use strict";
// Recorded text reaches the page only through `el`, as text nodes and attribute values. Nothing here parses HTML.

const data = JSON.parse(document.getElementById("data").textContent);
const SHOWN_CHARS = 20000, SHOWN_ROWS = 300, DENSE_FROM = 60;
const UNSEEN = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\u{e0000}-\u{e007f}]/gu;
const TONES = {
  good: ["done", "approved"],
  bad: ["failed", "rejected", "stopped", "cancelled", "cut off"],
  wait: ["waiting", "needs approval", "in doubt", "no outcome", "running", "begun"],
};

/** Control codes, and marks that would reorder or hide text, are shown as escapes. */
const visible = text => String(text).replace(UNSEEN, mark => `\\u{${mark.codePointAt(0).toString(16)}}`);
const tone = status => Object.keys(TONES).find(name => TONES[name].includes(status)) ?? "";
const count = number => number == null ? "unknown" : number.toLocaleString("en");
const cost = amount => amount == null ? "unknown" : amount.toFixed(4);
const most = (list, measure, least = 0) => list.reduce((top, item) => Math.max(top, measure(item)), least);

function duration(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
  const [size, unit] = units.find(([size]) => seconds >= size) ?? [0.001, "ms"];
  return `${+(seconds / size).toPrecision(3)} ${unit}`;
}

function curve(points) {
  return points.map(([x, y], n) => {
    const [lastX, lastY] = points[n - 1] ?? [], middle = (lastX + x) / 2;
    return n ? `C${middle} ${lastY} ${middle} ${y} ${x} ${y}` : `M${x} ${y}`;
  }).join("");
}

function el(name, { style, on, ...attributes } = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const isSvg = tag === "svg" || tag === "path";
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  node.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, visible(value));
  for (const [key, value] of Object.entries(style ?? {})) node.style[key] = typeof value === "number" ? `${value}px` : value;
  for (const [event, handler] of Object.entries(on ?? {})) node.addEventListener(event, handler);
  return fill(node, ...children);
}

function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) node.append(child instanceof Node ? child : visible(child));
  return node;
}

const pill = status => status && el("span.pill", { "data-tone": tone(status) }, status);
const card = (id, title, tools, ...body) =>
  el("section.card", { id }, el("div.row", {}, el("h2", {}, title), tools), body);
const table = (headings, rows) =>
  el("table", {}, el("thead", {}, el("tr", {}, headings.map(text => el("th", {}, text)))), el("tbody", {}, rows));

function block(label, text) {
  const pre = el("pre", {}, text.slice(0, SHOWN_CHARS));
  const showAll = () => fill(pre, text);
  if (text.length > SHOWN_CHARS) pre.append(el("button", { on: { click: showAll } }, `Show all ${count(text.length)} characters`));
  return el("div", {}, el("h3", {}, label), pre);
}

/** A disclosure whose content is made when it is first opened. */
function onDemand(summary, make) {
  const content = el("div");
  return el("details", { on: { toggle: () => content.firstChild || fill(content, make()) } }, el("summary", {}, summary), content);
}

/** Items in pages, so that a long list stays quick. */
function paged(holder, items, make, after) {
  let shown = 0;
  const more = el("button", { on: { click: add } });
  function add() {
    holder.append(...items.slice(shown, shown += SHOWN_ROWS).map(make));
    fill(more, `Show more (${count(items.length - shown)} left)`).hidden = shown >= items.length;
  }
  add();
  return [after ?? holder, more];
}

function verdict({ problem, seq, records, head, notes }) {
  const summary = problem
    ? [el("b", {}, "Verification failed. "), problem]
    : [el("b", {}, "Verified. "), `${count(records)} records form an unbroken chain. `, el("span.soft", {}, notes[0])];
  const facts = problem ? [`Record ${seq} and those after it cannot be relied on. Damaged ones are left out.`] : notes;
  return el("details.card", { id: "verdict", "data-tone": problem ? "bad" : "good" }, el("summary", {}, summary),
    el("ul", {}, facts.map(fact => el("li", {}, fact)), !problem && el("li", {}, "Head: ", el("span.mono", {}, head))));
}

class TurnView {
  constructor(turn, holder) {
    this.turn = turn;
    this.entries = new Map(turn.entries.map(entry => [entry.seq, entry]));
    this.picked = new Set();
    this.query = "";
    this.inspector = el("aside.card", { id: "inspector" });
    [this.graph, this.lanes, this.list] = [el("div.scroll"), el("div.scroll"), el("div.scroll")];
    const own = turn.plans.filter(plan => !plan.scope);
    const zoom = el("input", { type: "range", min: 0, max: 7, value: 0, on: { input: () => this.drawTimeline(2 ** zoom.value) } });
    const search = el("input", { type: "search", placeholder: "Filter: a tool, a status, any text", size: 30, "aria-label": "Filter" });
    search.addEventListener("input", () => { this.query = search.value.toLowerCase(); this.drawList(); this.mark(); });
    this.tabs = el("div.row");
    const legend = [["model", "model"], ["good", "tool"], ["bad", "failed"], ["wait", "person"]];
    fill(holder, el("div.layout", {}, el("main", {},
      this.summary(),
      turn.plans.length > 0 && card("plan", "Plan", this.tabs, this.graph),
      card("timeline", "Timeline", [legend.map(([name, text]) => el("span.pill", { "data-tone": name }, text)),
        el("label.row.soft", {}, "Zoom", zoom)], this.lanes),
      card("activity", "Activity", search, this.list),
      turn.usage && card("usage", "Usage", [], this.usage())), this.inspector));
    if (turn.plans.length) this.drawPlan(own.at(-1) ?? turn.plans[0]);
    this.drawTimeline(1);
    this.drawList();
    fill(this.inspector, el("h2", {}, "Details"), el("p.soft", {}, "Choose a step, a bar or a row to see its arguments, results and prompts."));
  }

  summary() {
    const { usage, entries, plans, start, end, ...turn } = this.turn;
    const of = kind => count(entries.filter(entry => entry.kind === kind).length);
    const figures = {
      elapsed: duration(Math.max(0, end - start)), plans: of("plan"), "tool calls": of("tool"), "model calls": of("model"),
      approvals: of("approval"), "tokens in": count(usage?.input_tokens), "tokens out": count(usage?.output_tokens), cost: cost(usage?.cost),
    };
    const about = [turn.name, turn.user_id && `for ${turn.user_id}`].filter(Boolean).join(" ");
    return card("summary", `Turn ${turn.number}`, [el("span.soft", {}, about && `${about}, `, turn.began), pill(turn.status.replace("_", " "))],
      el("div.exchange", {}, block("Request", turn.input ?? "(withheld)"), block("Response", turn.response ?? (usage ? "(none yet)" : "(withheld)"))),
      el("div.figures.row.soft", {}, Object.entries(figures).map(([label, value]) => el("div", {}, el("b", {}, value), label))));
  }

  /** Steps stand in columns by depth. In a large plan they are small squares, and a tall column folds. */
  drawPlan(plan) {
    this.plan = plan;
    const title = other => this.entries.get(other.seq).title;
    const choose = event => this.drawPlan(this.turn.plans[event.target.selectedIndex]);
    if (this.turn.plans.length <= 6) {
      fill(this.tabs, this.turn.plans.map(other => el("button",
        { "aria-pressed": other === plan, on: { click: () => this.pickEntry(this.entries.get(other.seq)) } }, title(other))));
    } else {
      if (!this.tabs.firstChild) fill(this.tabs, el("select", { "aria-label": "Plan", on: { change: choose } },
        this.turn.plans.map(other => el("option", {}, `${title(other)} ${other.scope}`))));
      this.tabs.firstChild.selectedIndex = this.turn.plans.indexOf(plan);
    }
    const dense = plan.steps.length >= DENSE_FROM, layers = [];
    for (const step of plan.steps) (layers[step.depth] ??= []).push(step);
    const room = (this.graph.clientWidth - 8 + 36) / layers.length - 36;
    const [width, height, space, between, rows] = dense ? [12, 12, 3, 26, 20] : [Math.max(130, Math.min(230, room)), 46, 14, 36, DENSE_FROM];
    const tallest = Math.min(rows, most(layers, layer => layer.length)), places = new Map();
    let left = 0;
    for (const layer of layers) {
      const above = Math.floor((tallest - Math.min(rows, layer.length)) / 2);
      layer.forEach((step, n) => places.set(step.id, [left + Math.floor(n / rows) * (width + space), (above + n % rows) * (height + space)]));
      left += Math.ceil(layer.length / rows) * (width + space) - space + between;
    }
    const size = { width: left - between, height: tallest * (height + space) - space / 3 };
    this.edges = plan.steps.flatMap(step => step.inputs.filter(id => places.has(id)).map(id => {
      const [[x, y], [toX, toY]] = [places.get(id), places.get(step.id)];
      const [from, to] = [[x + width, y + height / 2], [toX, toY + height / 2]];
      const gutter = toY < y ? y - space / 2 : y + height + space / 2; // a long edge runs between the rows
      const via = toX - x - width > between + 1 ? [[x + width + between, gutter], [toX - between, gutter]] : [];
      return Object.assign(el("path", { d: curve([from, ...via, to]) }), { ends: [id, step.id] });
    }));
    this.nodes = plan.steps.map(step => {
      const [left, top] = places.get(step.id), how = (step.agent ?? step.tool ?? "model") + (step.loops ? " (each)" : "");
      const state = step.earlier ? "from an earlier plan" : step.status === "done" && step.task || step.status;
      const label = [el("b", {}, `${step.id} · ${how}`), el("span.soft", {}, state)];
      const attributes = { "data-tone": tone(step.status), title: `${step.text.slice(0, 300)} (${step.status})`, style: { left, top, width, height } };
      return Object.assign(el(step.earlier ? "button.node.earlier" : "button.node", { ...attributes, on: { click: () => this.pickStep(step) } }, !dense && label), { subject: step });
    });
    fill(this.graph, el(dense ? "div.canvas.dense" : "div.canvas", { style: size }, el("svg", size, this.edges), this.nodes));
    this.mark();
  }

  /** Calls that overlap stand in different lanes. A pause is drawn at a fixed width, however long it was. */
  drawTimeline(zoom) {
    const { entries, start, end, pauses } = this.turn, LANE = 24, AXIS = 20;
    const total = Math.max(200, this.lanes.clientWidth - 10) * zoom, gap = Math.min(64, total / 3 / pauses.length);
    const working = pauses.reduce((sum, [from, to]) => sum - (to - from), end - start);
    const scale = (total - 4 - gap * pauses.length) / Math.max(working, 1e-6);
    const x = time => Math.max(0, pauses.reduce((at, [from, to]) => {
      const inside = Math.min(Math.max(time - from, 0), to - from);
      return at - inside * scale + inside / (to - from) * gap;
    }, (time - start) * scale));
    const calls = entries.filter(entry => ["model", "tool", "approval"].includes(entry.kind)).sort((a, b) => a.start - b.start);
    const busyUntil = [];
    this.bars = calls.map(entry => {
      let lane = busyUntil.findIndex(time => time <= entry.start);
      if (lane < 0) lane = busyUntil.length;
      busyUntil[lane] = entry.end;
      const style = { left: x(entry.start), width: x(entry.end) - x(entry.start), top: AXIS + lane * LANE };
      const colour = { model: "model", approval: "wait" }[entry.kind] ?? (tone(entry.status) || "good");
      const title = `${entry.title} ${entry.status} (${duration(entry.end - entry.start)})`;
      const bar = el("button.bar", { "data-tone": colour, title, style, on: { click: () => this.pickEntry(entry) } },
        style.width > 28 && (entry.kind === "approval" ? entry.status || entry.title : entry.title));
      return Object.assign(bar, { subject: entry });
    });
    const every = [1, 2, 5, 10].map(n => n * 10 ** Math.floor(Math.log10(90 / scale))).find(n => n * scale >= 90), ticks = [];
    [[start, start], ...pauses].forEach(([, from], n) => {
      const to = pauses[n]?.[0] ?? end;
      for (let time = from; x(Math.min(time, to)) + 56 < x(to); time += every) {
        ticks.push(el("span.tick", { style: { left: x(time) } }, time === start ? "0" : duration(time - start)));
      }
    });
    const gaps = pauses.map(([from, to]) => el("span.gap.tick", { title: `Paused for ${duration(to - from)}`, style: { left: x(from), width: gap } },
      gap > 50 && "paused"));
    let free = 0;
    const marks = this.turn.plans.filter(plan => !plan.scope).map(plan => {
      const entry = this.entries.get(plan.seq), left = x(entry.start), fits = left >= free && left + 44 < total;
      if (fits) free = left + 44;
      return el("span.mark", { style: { left } }, fits && el("span", {}, entry.title));
    });
    const style = { width: total, height: AXIS + busyUntil.length * LANE + 16 };
    fill(this.lanes, el("div.canvas", { style }, ticks, gaps, marks, this.bars));
    this.mark();
  }

  drawList() {
    const headings = table(["#", "At", "What", "By", "Status", "Took", "Key"], []);
    const row = entry => {
      const pick = () => this.pickEntry(entry), at = duration(Math.max(0, entry.start - this.turn.start));
      const cells = [`${entry.seq}`, at, entry.title, entry.who, pill(entry.status), entry.end > entry.start && duration(entry.end - entry.start)];
      return Object.assign(el("tr", { tabindex: 0, on: { click: pick, keydown: event => event.key === "Enter" && pick() } },
        cells.map(cell => el("td", {}, cell)), el("td.mono.soft", {}, entry.key)), { subject: entry });
    };
    const found = this.turn.entries.filter(entry => this.matches(entry));
    fill(this.list, found.length ? paged(headings.tBodies[0], found, row, headings) : el("p.soft", {}, "Nothing matches."));
  }

  usage() {
    const { usage } = this.turn, tokens = ["input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens"];
    const groups = ["role", "model", "step"].flatMap(aspect =>
      Object.entries(usage[`by_${aspect}`]).map(([name, part]) => [[el("span.soft", {}, `${aspect} `), name], part]));
    const rows = [[el("b", {}, "Total"), usage], ...groups].map(([name, part]) =>
      el("tr", {}, [name, count(part.calls), ...tokens.map(kind => count(part[kind])), cost(part.cost)].map(cell => el("td", {}, cell))));
    return el("div.scroll", {}, table(["", "Calls", "Tokens in", "Cached", "Cache writes", "Tokens out", "Reasoning", "Cost"], rows));
  }

  matches(subject) {
    if (!this.query) return true;
    if (subject.entries?.some(seq => this.matches(this.entries.get(seq)))) return true;
    const { title, who, status, key, text, details } = subject;
    subject.haystack ??= [title, who, status, key, text, ...Object.values(details ?? {})].join("\n").toLowerCase();
    return subject.haystack.includes(this.query);
  }

  /** Highlight what is picked, and fade what the filter leaves out. */
  mark() {
    for (const node of [...this.nodes ?? [], ...this.bars ?? [], ...this.list.querySelectorAll("tr[tabindex]")]) {
      node.classList.toggle("picked", this.picked.has(node.subject));
      node.classList.toggle("faded", !this.matches(node.subject));
    }
    const step = this.plan?.steps.find(step => this.picked.has(step));
    for (const edge of this.edges ?? []) edge.classList.toggle("picked", edge.ends.includes(step?.id));
  }

  pickStep(step) {
    const entries = step.entries.map(seq => this.entries.get(seq));
    const folded = entry => onDemand([el("b", {}, `${entry.title} `), pill(entry.status)], () => this.facts(entry));
    const error = !entries.some(entry => entry.details.error === step.error) && step.error;
    this.pick([step, ...entries], `Step ${step.id}`, step.status, block("As planned", step.text), error && block("Error", error),
      paged(el("div"), entries, entry => Object.assign(folded(entry), { open: entries.length <= 3 })));
  }

  pickEntry(entry) {
    const plan = this.turn.plans.find(plan => plan.seq === entry.seq);
    if (plan) this.drawPlan(plan);
    const steps = this.plan?.steps.filter(step => step.entries.includes(entry.seq)) ?? [];
    this.pick([entry, ...steps], entry.title, entry.status, this.facts(entry),
      plan && block("Steps", plan.steps.filter(step => !step.earlier).map(step => `[${step.status}] ${step.text}`).join("\n")));
  }

  pick(subjects, title, status, ...content) {
    this.picked = new Set(subjects);
    fill(this.inspector, el("div.row", {}, el("h2", {}, title), pill(status)), content).scrollTop = 0;
    this.mark();
  }

  facts(entry) {
    const time = new Date(entry.start * 1000).toISOString().replace("T", " ").replace("Z", " UTC");
    return [
      el("p.soft", {}, [entry.who && `By ${entry.who}`, entry.end > entry.start && duration(entry.end - entry.start)].filter(Boolean).join(", ")),
      el("p.mono.soft", {}, time, el("br"), `record ${entry.seq}`, entry.key && ` at ${entry.key}`),
      Object.entries(entry.details).map(([label, text]) => block(label, text)),
      entry.request && onDemand("Exact prompt", () => entry.request.map(part => block(...data.parts[part]))),
    ];
  }
}

const holder = el("div");
const turns = el("select", { "aria-label": "Turn", on: { change: showTurn } },
  data.turns.map(turn => el("option", {}, `Turn ${turn.number}: ${(turn.input ?? "(withheld)").slice(0, 60)}`)));

function showTurn() {
  if (data.turns.length) new TurnView(data.turns[turns.selectedIndex], holder);
}

document.title = visible(`Thread ${data.thread ?? "(unknown)"}`);
document.body.append(el("header.row", {}, el("h1", {}, document.title), data.turns.length > 1 && turns), verdict(data.verification), holder);
turns.selectedIndex = data.turns.length - 1;
showTurn();
