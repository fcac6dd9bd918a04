// Three panels that change how the file is read: its options, stacking, and filters.

import { ask, chip, field, fill, form, h, input, live, problem, select, submit } from "./dom.js";
import { job } from "./server.js";

const WORKBOOK = /\.(xls[xmb]?|ods)$/i;
const TYPED = /\.(z?sav|por|dta|sas7bdat|xpt|parquet|pq)$/i;
const GUESS = ["", "Automatic"];
const SIGNS = [["==", "is"], ["!=", "is not"], [">=", "is at least"], ["<=", "is at most"], [">", "is above"], ["<", "is below"]];
const OPTIONS = {
  separator: ["Separator", [[",", "Comma"], [";", "Semicolon"], ["\t", "Tab"], ["|", "Bar"], [" ", "Spaces"]]],
  encoding: ["Encoding", [["utf-8", "UTF-8"], ["utf-16", "UTF-16"], ["cp1252", "Western"], ["gbk", "Chinese (GBK)"], ["shift_jis", "Japanese (Shift-JIS)"]]],
  decimal: ["Decimal mark", [[".", "Point"], [",", "Comma"]]],
  dates: ["Dates", [["dmy", "Day first"], ["mdy", "Month first"], ["ymd", "Year first"]]],
};

// `status` gives the words beside the title, and `draw` the content.
function panel(title, status, draw) {
  const [note, body] = [live("span.hint", status), live("div", draw)];
  const node = h("details", {}, h("summary", {}, title, note), body);
  node.refresh = () => [note, body].forEach((own) => own.refresh());
  return node;
}

export function without(object, key) {
  return Object.fromEntries(Object.entries(object).filter(([own]) => own !== key));
}

// For a change that takes columns away. What named them goes too, if the user agrees.
async function reshape(analysis, change, changes) {
  try {
    await change(changes);
  } catch (error) {
    const { types, keep, stack } = analysis.draft.reading;
    const stale = /has no column|Cannot stack/.test(error.message);
    const restacked = "stack" in changes(analysis.draft.reading);
    if (!stale || !(Object.keys(types).length || keep.length || (Object.keys(stack).length && !restacked))) throw error;
    const reason = h("p", {}, `${error.message} To go on, your types, filters${restacked ? "" : " and stacking"} must be cleared.`);
    if (await ask("Clear what no longer fits?", reason, "Clear them")) {
      await change((reading) => ({ types: {}, keep: [], stack: {}, ...changes(reading) }));
    }
  }
}

export function readingPanel(analysis, change) {
  const error = problem();
  const { fileName } = analysis;
  const set = (name) => (value) => error.watch(() => reshape(analysis, change, () => ({ [name]: value || null })).finally(() => node.refresh()));
  let sheets = [];
  if (WORKBOOK.test(fileName)) {
    job("GET", `${analysis.path}/sheets`).then(({ value }) => {
      sheets = value;
      node.refresh();
      node.open ||= sheets.length > 1;
    }, () => {});
  }
  const draw = () => {
    const { reading } = analysis.draft;
    if (TYPED.test(fileName)) return h("p.hint", {}, "This kind of file states its own types and missing values.");
    const choose = (name) => field(OPTIONS[name][0], select([GUESS, ...OPTIONS[name][1]], reading[name], set(name), { key: name }));
    const typed = (name, value, read, properties) =>
      h("input", { value: value ?? "", key: name, placeholder: "Automatic", onchange: (event) => set(name)(event.target.value && read(event.target.value)), ...properties });
    return [
      h(
        ".fields",
        {},
        sheets.length > 0 && field("Sheet", select([["", "The first with a table"], ...sheets], reading.sheet, set("sheet"), { key: "sheet" })),
        field("Names on line", typed("header", reading.header, Number, { type: "number", min: 1 })),
        (WORKBOOK.test(fileName) ? ["decimal", "dates"] : Object.keys(OPTIONS)).map(choose),
        field("Missing values", typed("missing", reading.missing?.join("; "), (text) => text.split(";").map((own) => own.trim())), "Such as NA; -99"),
      ),
      error,
    ];
  };
  const node = panel("Reading", () => analysis.draft.reading.sheet && `sheet ${analysis.draft.reading.sheet}`, draw);
  return node;
}

export function stackPanel(analysis, change) {
  const error = problem();
  const stacks = () => Object.entries(analysis.draft.reading.stack);
  const draw = () => {
    const wanted = { columns: series(analysis) ?? "", occasion: stacks()[0]?.[1].match(/\{([^:}]+)/)[1] ?? "time", value: "value" };
    const box = (label, name, hint) => field(label, input(wanted[name], (text) => (wanted[name] = text.trim()), { key: name, required: true }), hint);
    const apply = () => {
      const { columns, occasion, value } = wanted;
      const pattern = columns.includes("*") ? columns.split("*").join(`{${occasion}}`) : `{${occasion}:${columns}}`;
      return reshape(analysis, change, ({ stack }) => ({ stack: { ...stack, [value]: pattern } }));
    };
    const undo = (name) => () => error.watch(() => reshape(analysis, change, ({ stack }) => ({ stack: without(stack, name) })));
    return [
      h("p.hint", {}, "A model needs a row for each measurement. This turns a column for each occasion into a row for each."),
      h(".chips", {}, stacks().map(([name, pattern]) => chip(`${name} from ${pattern}`, undo(name)))),
      form(
        (control) => error.watch(apply, control),
        h(".fields", {}, box("Columns to stack", "columns", "T.* or pre, post"), box("Call the occasions", "occasion"), box("Call the values", "value"), submit("Stack")),
      ),
      error,
    ];
  };
  const status = () => (stacks().length ? stacks().map(([name]) => name).join(", ") : series(analysis) && `${series(analysis)} may be wide`);
  return panel("Stack wide columns", status, draw);
}

// The pattern of the longest run of columns that differ only in a last number.
function series(analysis) {
  const sizes = new Map();
  for (const { name } of analysis.table?.columns ?? []) {
    const stem = name.match(/^(\D+)\d+$/)?.[1];
    if (stem) sizes.set(stem, (sizes.get(stem) ?? 0) + 1);
  }
  const [stem, size] = [...sizes].sort((a, b) => b[1] - a[1])[0] ?? [];
  return size > 2 ? `${stem}*` : null;
}

export function filterPanel(analysis, change) {
  const error = problem();
  const words = ([name, sign, value]) => `${name} ${SIGNS.find(([own]) => own === sign)[1]} ${value}`;
  const draw = () => {
    const { keep } = analysis.draft.reading;
    const undo = (place) => () => error.watch(() => change((now) => ({ keep: now.keep.filter((own) => own !== keep[place]) })));
    const names = analysis.table?.columns.map((own) => own.name) ?? [];
    const wanted = [names[0], "==", ""];
    const levels = h("datalist", { id: "filter-levels" });
    const pick = (name) => fill(levels, analysis.column((wanted[0] = name))?.levels?.map((value) => h("option", { value })));
    pick(names[0]);
    const controls = [
      field("Keep rows where", select(names, names[0], pick, { key: "column" })),
      field("Condition", select(SIGNS, "==", (sign) => (wanted[1] = sign), { key: "sign" })),
      field("Value", input("", (text) => (wanted[2] = text), { list: levels.id, required: true, key: "value" })),
    ];
    return [
      h(".chips", {}, keep.map((own, place) => chip(words(own), undo(place)))),
      form((control) => error.watch(() => change((now) => ({ keep: [...now.keep, [...wanted]] })), control), h(".fields", {}, controls, levels, submit("Filter"))),
      error,
    ];
  };
  return panel("Filter rows", () => analysis.draft.reading.keep.map(words).join("; "), draw);
}
