// What was to be done, beside what was done: a graph of steps, a program, or a list of calls that a person saw.

function curve(points) {
  return points.map(([x, y], n) => {
    const [lastX, lastY] = points[n - 1] ?? [], middle = (lastX + x) / 2;
    return n ? `C${middle} ${lastY} ${middle} ${y} ${x} ${y}` : `M${x} ${y}`;
  }).join("");
}

/** Steps stand in columns by depth. In a large plan they are small squares, and a tall column folds. */
function drawGraph(view, plan) {
  const dense = plan.steps.length >= DENSE_FROM, layers = [];
  for (const step of plan.steps) (layers[step.depth] ??= []).push(step);
  const room = (view.graph.clientWidth - 8 + 36) / layers.length - 36;
  const [width, height, space, between, rows] = dense ? [12, 12, 3, 26, 20] : [Math.max(130, Math.min(230, room)), 46, 14, 36, DENSE_FROM];
  const tallest = Math.min(rows, most(layers, layer => layer.length)), places = new Map();
  let left = 0;
  for (const layer of layers) {
    const above = Math.floor((tallest - Math.min(rows, layer.length)) / 2);
    layer.forEach((step, n) => places.set(step.id, [left + Math.floor(n / rows) * (width + space), (above + n % rows) * (height + space)]));
    left += Math.ceil(layer.length / rows) * (width + space) - space + between;
  }
  const size = { width: left - between, height: tallest * (height + space) - space / 3 };
  view.edges = plan.steps.flatMap(step => step.inputs.filter(id => places.has(id)).map(id => {
    const [[x, y], [toX, toY]] = [places.get(id), places.get(step.id)];
    const [from, to] = [[x + width, y + height / 2], [toX, toY + height / 2]];
    const gutter = toY < y ? y - space / 2 : y + height + space / 2; // a long edge runs between the rows
    const via = toX - x - width > between + 1 ? [[x + width + between, gutter], [toX - between, gutter]] : [];
    return Object.assign(el("path", { d: curve([from, ...via, to]) }), { ends: [id, step.id] });
  }));
  view.nodes = plan.steps.map(step => {
    const [left, top] = places.get(step.id), how = (step.agent ?? step.tool ?? "model") + (step.loops ? " (each)" : "");
    const state = step.earlier ? "from an earlier plan" : step.status === "done" && step.task || step.status;
    const label = [el("b", {}, `${step.id} · ${how}`), el("span.soft", {}, state)];
    const attributes = { "data-tone": tone(step.status), title: `${step.text.slice(0, 300)} (${step.status})`, style: { left, top, width, height } };
    return Object.assign(el(step.earlier ? "button.node.earlier" : "button.node", { ...attributes, on: { click: () => view.pickStep(step) } }, !dense && label), { subject: step });
  });
  fill(view.graph, el(dense ? "div.canvas.dense" : "div.canvas", { style: size }, el("svg", size, view.edges), view.nodes));
}

function drawProgram(view, plan) {
  const steps = new Map(plan.steps.map(step => [step.id, step]));
  view.edges = [];
  view.nodes = plan.lines.map((line, at) => {
    const step = steps.get(line.step);
    const chips = tally(line.entries.map(seq => view.entries.get(seq))).map(([title, status, entries]) => {
      const click = () => entries.length === 1 ? view.pickEntry(entries[0]) : view.pickMany(`Line ${at + 1}: ${title}`, entries, line);
      return el("button.pill", { "data-tone": entries[0].kind === "model" ? "model" : tone(status), on: { click } },
        `${count(entries.length)} × ${title}`, status && status !== "done" && `: ${status}`);
    });
    const state = line.is_first && !["done", "no calls"].includes(step.status) &&
      el("button.pill", { "data-tone": tone(step.status), on: { click: () => view.pickStep(step) } }, step.status);
    const code = el(line.text.trimStart().startsWith("#") ? "code.soft" : "code", {}, line.text);
    return Object.assign(el("div.line", {}, el("span.soft", {}, `${at + 1}`), code, el("div.row", {}, chips, state)), { subject: line });
  });
  fill(view.graph, el("div.program", {}, view.nodes));
}

/** Each call as the approver saw it, and what became of it: item by item, if an item has several. */
function previewCard(view, approval) {
  const ran = row => view.entries.get(row.ran), { rows, passed_over: passedOver, details } = approval;
  const isByItem = rows.some((row, at) => row.item !== null && row.item === rows[at - 1]?.item);
  const line = ([at, row, isFirst]) => {
    const entry = ran(row), pick = () => entry ? view.pickEntry(entry) : view.pick([row], `Call ${at + 1}`, row.status, block("As shown", row.call));
    const untrusted = row.untrusted.length > 0 && el("span.pill", { "data-tone": "wait" }, `untrusted: ${row.untrusted.join(", ")}`);
    const acts = [...row.changes, entry?.details.settled && `Was in doubt. ${entry.details.settled}`];
    const node = pickable(entry ?? row, pick, isByItem && el("td.item", { title: row.item ?? "" }, isFirst && row.item), el("td.soft", {}, count(at + 1)),
      el("td.call", {}, el("span.mono", {}, row.call.slice(0, 300), row.call.length > 300 && "…", " "), untrusted, acts.map(act => act && el("div.act", {}, act))),
      el("td", {}, pill(row.status)), el("td.mono.soft", {}, (entry?.details.error ?? entry?.details.result ?? "").slice(0, 200)));
    node.classList.toggle("same-item", isByItem && !isFirst);
    return node;
  };
  const holder = el("div.scroll");
  const draw = () => {
    const found = [...rows.entries()].filter(([, row]) => view.matches(row) || (ran(row) && view.matches(ran(row))));
    const marked = found.map(([at, row], n) => [at, row, row.item === null || row.item !== found[n - 1]?.[1].item]);
    fill(holder, pagedTable([...isByItem ? ["Item"] : [], "#", "As shown", "What became of it", "Result"], marked, line));
  };
  const verdict = el("button.link", { on: { click: () => view.pickEntry(approval) } }, approval.who
    ? `${approval.status} by ${approval.who}, ${moment(approval.end, 19)}` : ["not decided", details.decisions?.split("\n").at(-1)].filter(Boolean).join("; "));
  const without = passedOver.length > 0 && onDemand(`No call was listed for ${count(passedOver.length)} item${passedOver.length > 1 ? "s" : ""}`,
    () => paged(el("ul.scroll"), passedOver, ([label, error]) => el("li", {}, label, error && el("span.soft", {}, ` (the rehearsal failed: ${error})`))));
  const node = card(`preview-${approval.seq}`, "Preview", [el("span.soft", {}, `${counted(rows.map(row => row.status))}; `), verdict], holder, without,
    [details.requires && `The policy requires ${details.requires}.`, details.why, details.incomplete].map(text => text && el("p.soft", {}, text)));
  node.classList.add("preview");
  draw();
  return Object.assign(node, { draw });
}

/** What each person did, and the policy, in order. */
function actsCard(view) {
  const decided = view.turn.entries.filter(entry => entry.details.decisions || entry.details.settled);
  const row = act => {
    const entry = decided.findLast(each => each.key === act.key && each.start <= act.time);
    return pickable(entry ?? act, () => entry && view.pickEntry(entry),
      el("td.soft", {}, moment(act.time, 19)), el("td", {}, el("b", {}, act.who)), el("td.call", {}, act.what.slice(0, 500), act.what.length > 500 && "…"));
  };
  return card("acts", "Decisions", [], el("div.scroll", {}, pagedTable(["When", "Who", "What"], view.turn.acts, row)));
}

/** Every item of the turn's batches, those with no effect too. */
function itemsCard(view) {
  const { items } = view.turn, status = item => item.status.replace("_", " ");
  const row = item => {
    const calls = item.calls.map(seq => view.entries.get(seq));
    const chips = tally(calls).map(([title, state, alike]) => el("span.pill", { "data-tone": tone(state) },
      alike.length > 1 && `${count(alike.length)} × `, title, state !== "done" && `: ${state}`));
    return pickable({ text: `${item.label} ${item.error}`, status: status(item), entries: item.calls }, () => view.pickMany(item.label, calls),
      el("td.item", { title: item.label }, item.label), el("td", {}, pill(status(item))), el("td.call", {}, el("div.row", {}, chips, el("span.soft", {}, item.error?.slice(0, 300)))));
  };
  return card("items", "Items", el("span.soft", {}, counted(items.map(status))), el("div.scroll", {}, pagedTable(["Item", "Status", "Effects"], items, row)));
}
