// A turn as a page: its summary, plans, lists, timeline and activity, beside the details of whatever is picked.

function verdict({ problem, seq, records, head, notes, anchored }) {
  const unproven = " records agree with each other, but were checked against no signature and no head. Anyone who can write to the store " +
    "or the export could have made up all of this page, approvals and names included. ";
  const summary = problem ? [el("b", {}, "Verification failed. "), problem]
    : anchored ? [el("b", {}, "Verified. "), `${count(records)} records form an unbroken chain. `]
    : [el("b", {}, "Consistent, but not proven. "), count(records), unproven];
  const facts = problem ? [`Record ${seq} and those after it cannot be relied on. Damaged ones are left out.`] : notes;
  const first = !problem && !notes[0].startsWith("The records are not signed") && el("span.soft", {}, notes[0]);
  return el("details.card", { id: "verdict", "data-tone": problem ? "bad" : anchored ? "good" : "wait" }, el("summary", {}, summary, first),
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
    search.addEventListener("input", () => { this.query = search.value.toLowerCase(); this.drawList(); this.previews.forEach(each => each.draw()); this.mark(); });
    this.previews = turn.entries.filter(entry => entry.rows.length).map(entry => previewCard(this, entry));
    this.tabs = el("div.row");
    const legend = [["model", "model"], ["good", "tool"], ["bad", "failed"], ["wait", "person"]];
    fill(holder, el("div.layout", {}, el("main", {},
      this.summary(),
      turn.warnings.length > 0 && card("warnings", "Warnings", [], el("ul.scroll", {}, turn.warnings.map(text => el("li", {}, text)))),
      turn.acts.length > 0 && actsCard(this),
      turn.plans.length > 0 && card("plan", turn.plans[0].lines.length ? "Program" : "Plan", this.tabs, this.graph),
      this.previews.slice(0, 3),
      this.previews.length > 3 && el("div.card", {}, onDemand(`${count(this.previews.length - 3)} more previews`, () => this.previews.slice(3))),
      turn.items.some(item => item.status !== "done" || item.calls.length > 1) && itemsCard(this),
      card("timeline", "Timeline", [legend.map(([name, text]) => el("span.pill", { "data-tone": name }, text)),
        el("label.row.soft", {}, "Zoom", zoom)], this.lanes),
      card("activity", "Activity", search, this.list),
      card("usage", "Usage", [], this.usage())), this.inspector));
    if (turn.plans.length) this.drawPlan(own.at(-1) ?? turn.plans[0]);
    this.drawTimeline(1);
    this.drawList();
    fill(this.inspector, el("h2", {}, "Details"), el("p.soft", {}, "Choose a step, a bar or a row to see its arguments, results and prompts."));
  }

  summary() {
    const { usage, start, end, ...turn } = this.turn;
    const plural = noun => noun.replace(/^(tool call|model call|\w+)/, "$1s");
    const figures = {
      elapsed: duration(Math.max(0, end - start)),
      ...Object.fromEntries(Object.entries(turn.figures).map(([noun, number]) => [number === 1 ? noun : plural(noun), count(number)])),
      "tokens in": count(usage.input_tokens), "tokens out": count(usage.output_tokens), cost: cost(usage.cost),
    };
    const about = [turn.name, turn.user_id && `for ${turn.user_id}`, turn.undone_by && `at the wish of ${turn.undone_by}`].filter(Boolean).join(" ");
    return card("summary", `Turn ${turn.number}`, [el("span.soft", {}, about && `${about}, `, turn.began), pill(turn.status.replace("_", " "))],
      el("div.exchange", {}, block("Request", turn.input), block("Response", turn.response ?? "(none yet)")),
      turn.inputs && block("Inputs", turn.inputs), attachments(turn.files),
      el("div.figures.row.soft", {}, Object.entries(figures).map(([label, value]) => el("div", {}, el("b", {}, value), label))));
  }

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
    (plan.lines.length ? drawProgram : drawGraph)(this, plan);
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
    const calls = entries.filter(entry => ["model", "tool", "approval", "question"].includes(entry.kind)).sort((a, b) => a.start - b.start);
    const busyUntil = [];
    this.bars = calls.map(entry => {
      let lane = busyUntil.findIndex(time => time <= entry.start);
      if (lane < 0) lane = busyUntil.length;
      busyUntil[lane] = entry.end;
      const style = { left: x(entry.start), width: x(entry.end) - x(entry.start), top: AXIS + lane * LANE };
      const colour = { model: "model", approval: "wait", question: "wait" }[entry.kind] ?? (tone(entry.status) || "good");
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
    const row = entry => {
      const pick = () => this.pickEntry(entry), since = time => duration(Math.max(0, time - this.turn.start));
      const at = entry.details.asked && entry.who ? `asked ${since(entry.start)}, ${entry.status} ${since(entry.end)}` : since(entry.start);
      const cells = [`${entry.seq}`, at, entry.title, entry.who, pill(entry.status), entry.end > entry.start && duration(entry.end - entry.start)];
      return pickable(entry, pick, cells.map(cell => el("td", {}, cell)), el("td.mono.soft", {}, entry.key));
    };
    const found = this.turn.entries.filter(entry => this.matches(entry));
    fill(this.list, found.length ? pagedTable(["#", "At", "What", "By", "Status", "Took", "Key"], found, row) : el("p.soft", {}, "Nothing matches."));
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
    const { title, who, status, key, text, call, item, details } = subject;
    subject.haystack ??= [title, who, status, key, text, call, item, ...Object.values(details ?? {})].join("\n").toLowerCase();
    return subject.haystack.includes(this.query);
  }

  /** Highlight what is picked, and fade what the filter leaves out. */
  mark() {
    for (const node of [...this.nodes ?? [], ...this.bars ?? [], ...this.inspector.parentNode.querySelectorAll("tr[tabindex]")]) {
      node.classList.toggle("picked", this.picked.has(node.subject));
      node.classList.toggle("faded", !this.matches(node.subject));
    }
    const step = this.plan?.steps.find(step => this.picked.has(step));
    for (const edge of this.edges ?? []) edge.classList.toggle("picked", edge.ends.includes(step?.id));
  }

  folded(entries) {
    const one = entry => onDemand([el("b", {}, `${entry.title} `), pill(entry.status), el("div.mono.soft.brief", {}, entry.details.arguments?.slice(0, 200))],
      () => this.facts(entry));
    return paged(el("div"), entries, entry => Object.assign(one(entry), { open: entries.length <= 3 }));
  }

  pickStep(step) {
    const entries = step.entries.map(seq => this.entries.get(seq));
    const error = !entries.some(entry => entry.details.error === step.error) && step.error;
    this.pick([step, ...entries], `Step ${step.id}`, step.status, block("As planned", step.text), error && block("Error", error), this.folded(entries));
  }

  pickMany(title, entries, ...others) {
    this.pick([...entries, ...others], title, "", this.folded(entries));
  }

  pickEntry(entry) {
    const plan = this.turn.plans.find(plan => plan.seq === entry.seq);
    if (plan) this.drawPlan(plan);
    const places = [...this.plan?.steps ?? [], ...this.plan?.lines ?? []].filter(place => place.entries.includes(entry.seq));
    this.pick([entry, ...places], entry.title, entry.status, this.facts(entry),
      plan && block("Steps", plan.steps.filter(step => !step.earlier).map(step => `[${step.status}] ${step.text}`).join("\n")));
  }

  /** The entries that a source's key stands for. One that ends in * names a place in a program, or a tool. */
  entriesAt(key) {
    const isMany = key.endsWith("*"), place = isMany ? key.slice(0, -1) : key;
    this.sites ??= this.turn.entries.map(entry => [entry, `${entry.key}/`, `${entry.key.replace(/(?<=\d)[#~]\d+/g, "")}/`]);
    const within = `${place}/`;
    return this.sites.filter(([entry, own, site]) => (isMany ? site : own).startsWith(within) || (isMany && entry.title === place)).map(([entry]) => entry);
  }

  /** A link leads to entries of this turn, or to one of another turn. An input has no entry. */
  link([, text, seq, key]) {
    const found = key === null ? [this.entries.get(seq)].filter(Boolean) : this.entriesAt(key);
    const turn = found.length || key !== null ? -1 : data.turns.findIndex(turn => turn.entries.some(entry => entry.seq === seq));
    const click = () => turn >= 0 ? showTurn(turn, seq) : found.length === 1 ? this.pickEntry(found[0]) : this.pickMany(text, found);
    return found.length || turn >= 0 ? el("button.link", { on: { click } }, text) : el("span", {}, text);
  }

  pick(subjects, title, status, ...content) {
    this.picked = new Set(subjects);
    fill(this.inspector, el("div.row", {}, el("h2", {}, title), pill(status)), content).scrollTop = 0;
    this.mark();
  }

  facts(entry) {
    const isAsked = entry.details.asked, labels = [...new Set(entry.links.map(([label]) => label))];
    const who = entry.who === "not called" ? "Not called" : entry.who && `By ${entry.who}`;
    return [
      el("p.soft", {}, [who, entry.line && `line ${entry.line}`, entry.end > entry.start && `${isAsked ? "after " : ""}${duration(entry.end - entry.start)}`].filter(Boolean).join(", ")),
      el("p.mono.soft", {}, !isAsked && [moment(entry.start), el("br")], `record ${entry.seq}`, entry.key && ` at ${entry.key}`),
      Object.entries(entry.details).map(([label, text]) => block(label, text)),
      labels.map(label => el("div.links", {}, el("h3", {}, label), entry.links.filter(link => link[0] === label).map(link => this.link(link)))),
      attachments(entry.files),
      entry.request && onDemand("Exact prompt", () => entry.request.map(part => block(...data.parts[part]))),
    ];
  }
}

const holder = el("div");
const turns = el("select", { "aria-label": "Turn", on: { change: () => showTurn(turns.selectedIndex) } },
  data.turns.map(turn => el("option", {}, `Turn ${turn.number}: ${turn.input.slice(0, 60)}`)));

function showTurn(index, seq) {
  turns.selectedIndex = index;
  const view = new TurnView(data.turns[index], holder);
  if (seq !== undefined) view.pickEntry(view.entries.get(seq));
}

document.title = visible(`Thread ${data.thread ?? "(unknown)"}`);
document.body.append(el("header.row", {}, el("h1", {}, document.title), data.turns.length > 1 && turns), verdict(data.verification), holder);
if (data.turns.length) showTurn(data.turns.length - 1);
