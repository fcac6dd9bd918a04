// The first step: see how the file was read, and set types and baselines.

import { ask, button, cautions, count, grid, h, input, live, problem, select } from "./dom.js";
import { filterPanel, readingPanel, stackPanel, without } from "./shaping.js";

const MOST_LISTED = 200;
const TYPES = { number: "Number", category: "Category", logical: "True or false", date: "Date", empty: "Empty" };

export function dataStep(analysis) {
  const error = problem();
  let loading = true;
  let search = "";
  // `changes` gives some new options, from the present ones.
  const change = async (changes) => {
    await analysis.read((reading) => ({ ...reading, ...changes(reading) }));
    error.textContent = "";
    for (const region of [about, columns, head, ...panels]) region.refresh();
  };
  const about = live(".about", () => {
    const { table } = analysis;
    const size = table && `${count(table.rows, "row")}, ${count(table.columns.length, "column")}`;
    const find = input(search, (text) => ((search = text.toLowerCase()), columns.refresh()), { type: "search", placeholder: "Find a column", "aria-label": "Find a column" });
    return [
      h("div", {}, h("h2", {}, analysis.fileName), h("p.hint", {}, size ?? (loading ? "Reading…" : "Not read"))),
      table?.columns.length > 15 && find,
      table && h("a.button.primary", { href: analysis.link("model") }, "Build the model"),
    ];
  });
  const columns = live("div", () => analysis.table && [cautions(analysis.warnings), columnTable(analysis, search, change, () => columns.refresh())]);
  const head = live("div", () => analysis.table && firstRows(analysis.table));
  const panels = [readingPanel, stackPanel, filterPanel].map((panel) => panel(analysis, change));
  error.watch(() => change(() => ({}))).then(() => {
    loading = false;
    about.refresh();
    if (!analysis.table) panels[0].open = true;
  });
  return h(".step", {}, about, error, h(".card.panels", {}, panels), columns, head);
}

function firstRows({ columns, head }) {
  const header = columns.slice(0, head[0]?.length).map((own) => own.name);
  return h(".card", {}, h("h3", {}, "The first rows"), grid({ header, rows: head, labels: header.length }));
}

function columnTable(analysis, search, change, refresh) {
  const found = analysis.table.columns.filter((own) => own.name.toLowerCase().includes(search));
  const header = ["Column", "Type", "Missing", "Distribution", "Values"].map((own) => h("th", {}, own));
  const rows = found.slice(0, MOST_LISTED).map((column) => {
    const error = problem();
    const retype = (type) => error.watch(() => change(({ types }) => ({ types: { ...types, [column.name]: type } })).catch((fault) => {
      choice.value = column.type;
      throw fault;
    }));
    const undo = () => change(({ types }) => ({ types: without(types, column.name) }));
    const stated = Object.hasOwn(analysis.draft.reading.types, column.name);
    const kinds = [...new Set([column.type, "number", "category"])].map((own) => [own, TYPES[own]]);
    const choice = select([...kinds, ...(stated ? [["", "As in the file"]] : [])], column.type, (type) => (type ? retype(type) : error.watch(undo)), { "aria-label": `Type of ${column.name}`, key: `type ${column.name}` });
    return h(
      "tr",
      {},
      h("th", { scope: "row" }, column.name),
      h("td", {}, choice),
      h(column.missing ? "td.gaps" : "td.hint", {}, column.missing.toLocaleString("en")),
      h("td", {}, histogram(column.bars)),
      h("td", {}, values(analysis, column, refresh), error),
    );
  });
  const more = found.length > MOST_LISTED && h("p.hint", {}, `These are the first ${MOST_LISTED} columns. Search for others.`);
  return h(".card", {}, h("table.columns", {}, h("thead", {}, h("tr", {}, header)), h("tbody", {}, rows)), more);
}

function histogram(bars) {
  const tallest = Math.max(...bars);
  const bar = (size) => h("i", { style: `height: ${size && Math.max(6, (100 * size) / tallest)}%` });
  return h(".bars", { "aria-hidden": "true" }, bars.map(bar));
}

function values(analysis, column, refresh) {
  if (column.shown) return `${column.shown[0]} to ${column.shown[2]}, median ${column.shown[1]}`;
  const levels = analysis.levels(column);
  if (!levels || levels.length < 2) return count(column.distinct, "level");
  const reorder = (order, whole = true) => {
    analysis.order(column, order, whole);
    refresh();
  };
  const baseline = (first) => reorder([first, ...levels.filter((own) => own !== first)], false);
  return h(
    ".inline",
    {},
    `${count(column.distinct, "level")}, baseline`,
    select(levels, levels[0], baseline, { "aria-label": `Baseline of ${column.name}`, key: `baseline ${column.name}` }),
    levels.length > 2 && levels.length <= 30 && orderButton(column, levels, reorder),
  );
}

export function orderButton(column, levels, done) {
  const open = async () => {
    const order = [...levels];
    const move = (place, by) => () => {
      order.splice(place + by, 0, ...order.splice(place, 1));
      list.refresh();
    };
    const arrow = (level, place, by, sign, word) =>
      button(sign, move(place, by), { "aria-label": `Move ${level} ${word}`, key: `${word} ${level}`, disabled: !(place + by in order) });
    const list = live("ol.order", () =>
      order.map((level, place) => h("li", {}, h("span", {}, level), arrow(level, place, -1, "↑", "up"), arrow(level, place, 1, "↓", "down"))),
    );
    const hint = h("p.hint", {}, "The first is the baseline, or for a rating the lowest.");
    if (await ask(`The order of ${column.name}`, [hint, list], "Use this order")) done(order);
  };
  return button("Order…", open, { className: "quiet", "aria-label": `Order the levels of ${column.name}`, key: `order ${column.name}` });
}
