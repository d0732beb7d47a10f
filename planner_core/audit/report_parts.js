"use strict";
// Recorded text reaches the page only through `el`, as text nodes and attribute values. Nothing here parses HTML.

const data = JSON.parse(document.getElementById("data").textContent);
const SHOWN_CHARS = 20000, SHOWN_ROWS = 300, DENSE_FROM = 60;
const UNSEEN = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\u{e0000}-\u{e007f}]/gu;
const TONES = {
  good: ["done", "ran", "approved", "answered"],
  bad: ["failed", "rejected", "stopped", "cancelled", "cut off"],
  wait: ["waiting", "needs approval", "needs input", "in doubt", "no outcome", "running",
    "settled", "settled as done", "settled as not made"],
  model: ["reused", "undone", "rehearsal", "struck"],
};

/** Control codes, and marks that would reorder or hide text, are shown as escapes. */
const visible = text => String(text).replace(UNSEEN, mark => `\\u{${mark.codePointAt(0).toString(16)}}`);
const tone = status => Object.keys(TONES).find(name => TONES[name].includes(status)) ?? "";
const count = number => number == null ? "unknown" : number.toLocaleString("en");
const cost = amount => amount == null ? "unknown" : amount.toFixed(4);
const moment = (time, length = 23) => `${new Date(time * 1000).toISOString().slice(0, length).replace("T", " ")} UTC`;
const most = (list, measure, least = 0) => list.reduce((top, item) => Math.max(top, measure(item)), least);

function duration(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
  const [size, unit] = units.find(([size]) => seconds >= size) ?? [0.001, "ms"];
  return `${+(seconds / size).toPrecision(3)} ${unit}`;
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
const pickable = (subject, pick, ...cells) =>
  Object.assign(el("tr", { tabindex: 0, on: { click: pick, keydown: event => event.key === "Enter" && pick() } }, cells), { subject });

/** A table of a long list, in pages. */
function pagedTable(headings, items, row) {
  const grid = table(headings, []);
  return paged(grid.tBodies[0], items, row, grid);
}

/** As in "3 done, 1 struck". */
function counted(statuses) {
  const counts = new Map();
  for (const status of statuses) counts.set(status, (counts.get(status) ?? 0) + 1);
  return [...counts].map(([status, number]) => `${count(number)} ${status}`).join(", ");
}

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

/** An image is shown, and a PDF is offered as a download. The bytes are in this page. */
function attachment({ attachment: id, name }) {
  const file = Object.hasOwn(data.files, id) && data.files[id];
  if (!file) return el("figure.soft", {}, `${name} (its bytes are not in the intact records)`);
  if (file.type.startsWith("image/")) {
    return el("figure", {}, el("img", { src: `data:${file.type};base64,${file.data}`, alt: name }), el("figcaption.soft", {}, name));
  }
  const download = String(name).replace(/(\.pdf)?$/i, ".pdf"); // never a name under which it could be run
  const href = file.url ??= URL.createObjectURL(new Blob([Uint8Array.from(atob(file.data), char => char.charCodeAt(0))], { type: file.type }));
  return el("figure", {}, el("a", { href, download }, `Download ${download}`));
}

const attachments = files => files.length > 0 && [el("h3", {}, "Attachments"), el("div.row", {}, files.map(attachment))];

/** How many entries there are of each title and status, as [title, status, entries]. */
function tally(entries) {
  const groups = new Map();
  for (const entry of entries) {
    const name = `${entry.status} ${entry.title}`;
    if (!groups.has(name)) groups.set(name, [entry.title, entry.status, []]);
    groups.get(name)[2].push(entry);
  }
  return [...groups.values()];
}
