// Predictions for values that the user types.

import { button, cautions, field, fill, form, grid, h, input, live, problem, select, submit } from "./dom.js";
import { traits } from "./plots.js";
import { job } from "./server.js";

const GROUPS = [["own", "Each row's own group"], ["typical", "The typical group"], ["average", "The average over groups"]];
const NEW = "a new one";

export function predictView(analysis, model, path) {
  const node = h("div", {}, h("p.hint", {}, "Reading…"));
  const error = problem();
  error.watch(async () => fill(node, questionForm(await analysis.tableOf(model), model, path)));
  return [node, error];
}

function kindsOf(model, { times }) {
  const { family, formula, weights } = model.choices;
  const scale = family === "cox" ? [] : [["scale", "The time scale"]];
  if (times) return [["survival", "The chance of no event by given times"], ["median", "The median time"], ...scale];
  const outcome = formula.split("~")[0].trim();
  const success = model.summary[0].lines.map((line) => line.match(/^success is (.*?) \(/)?.[1]).find(Boolean);
  const mean = { binomial: `The chance of ${success ?? "a success"}`, ordinal: `The mean of ${outcome}, by its levels' numbers` };
  return [
    ...(family === "ordinal" ? [["probability", "The chance of each category"]] : []),
    ["mean", mean[family] ?? `The mean of ${outcome}`],
    ...(family === "binomial" || weights ? [] : [["observation", `One new ${outcome}`]]),
  ];
}

function questionForm({ columns }, model, path) {
  const columnOf = (name) => columns.find((own) => own.name === name);
  const [has, last] = [traits(model), model.question];
  const kinds = kindsOf(model, has);
  const wanted = {
    kind: last ? (last.times.length ? "survival" : last.kind) : kinds[0][0],
    groups: { true: "own", false: "typical", average: "average" }[last?.groups ?? true],
    times: last?.times.join(", ") ?? "",
  };
  const usual = (name) => {
    const column = columnOf(name);
    return has.ids.includes(name) ? NEW : (column?.shown?.[3] ?? column?.levels?.[0] ?? "");
  };
  const earlier = (name, row) => String(last.new[name]?.[row] ?? usual(name));
  const size = Object.values(last?.new ?? {})[0]?.length;
  const rows = size ? Array.from({ length: size }, (_, row) => model.inputs.map((name) => earlier(name, row))) : [model.inputs.map(usual)];
  const needed = () => model.inputs.filter((name) => wanted.groups === "own" || !has.ids.includes(name));

  const cell = (row, place) => (name) => {
    const at = model.inputs.indexOf(name);
    return h("td", {}, input(row[at], (text) => (row[at] = text), { list: `levels-${at}`, required: true, "aria-label": `${name}, row ${place + 1}` }));
  };
  const table = live("table.entry", () => [
    h("tr", {}, needed().map((name) => h("th", {}, name))),
    rows.map((row, place) => {
      const remove = () => {
        rows.splice(place, 1);
        table.refresh();
      };
      return h("tr", {}, needed().map(cell(row, place)), rows.length > 1 && h("td", {}, button("×", remove, { className: "quiet", "aria-label": `Remove row ${place + 1}` })));
    }),
  ]);
  const lists = model.inputs.map((name, at) => {
    const levels = has.ids.includes(name) ? [NEW, ...(knownLevels(model, name) ?? [])] : (columnOf(name)?.levels ?? []);
    return h("datalist", { id: `levels-${at}` }, levels.map((value) => h("option", { value })));
  });
  const choose = (label, name, options) =>
    field(label, select(options, wanted[name], (value) => {
      wanted[name] = value;
      controls.refresh();
      table.refresh();
    }, { key: name }));
  const controls = live(".fields.wide", () => [
    choose("Predict", "kind", kinds),
    has.groups && choose("For", "groups", GROUPS),
    wanted.kind === "survival" && field("Times", input(wanted.times, (text) => (wanted.times = text), { required: true, placeholder: "10, 26, 52" })),
  ]);

  const [error, result] = [problem(), h(".answer")];
  const predict = async () => {
    fill(result);
    const question = questionOf(columnOf, has, wanted, needed().map((name) => [name, rows.map((row) => row[model.inputs.indexOf(name)].trim())]));
    const { value, warnings } = await job("POST", `${path}/predict`, question);
    model.question = question;
    const what = wanted.kind === "observation" ? "for one new observation" : "for the estimate, not for single observations";
    const note = h("p.hint", {}, `The limits are ${what}.`);
    fill(result, cautions([...warnings, ...strangers(model, question)]), grid(value), note);
  };
  const add = () => {
    rows.push([...rows.at(-1)]);
    table.refresh();
  };
  const hint = has.groups && h("p.hint", {}, "Type a group that the data do not have, and the interval includes the spread between groups.");
  const actions = h(".inline", {}, submit("Predict", "primary"), model.inputs.length > 0 && button("Add a row", add));
  return [form((control) => error.watch(predict, control), controls, h(".scroll", {}, table), lists, hint, actions), error, result];
}

function questionOf(columnOf, has, wanted, columns) {
  const number = (name) => (text) => {
    if (text && Number.isFinite(Number(text))) return Number(text);
    throw new Error(`${name} must be a number, such as 2.5, and not "${text}".`);
  };
  const typed = ([name, texts]) => {
    const numeric = !has.ids.includes(name) && (columnOf(name)?.type ?? "number") === "number" && texts.every((text) => columnOf(name) || !isNaN(text));
    return [name, numeric ? texts.map(number(name)) : texts];
  };
  const curves = wanted.kind === "survival";
  return {
    new: Object.fromEntries(columns.map(typed)),
    kind: curves ? "mean" : wanted.kind,
    groups: { own: true, typical: false, average: "average" }[wanted.groups],
    times: curves ? wanted.times.split(/[,;\s]+/).filter(Boolean).map(number("Each time")) : [],
  };
}

function knownLevels({ groupings }, name) {
  return Object.hasOwn(groupings, name) ? groupings[name] : null;
}

// A slip in a group's name would otherwise pass for a new group.
function strangers(model, question) {
  return model.ids.flatMap((name) => {
    const known = knownLevels(model, name);
    const unseen = [...new Set(question.new[name] ?? [])].filter((own) => known && own !== NEW && !known.some((level) => own === level || own === `${level}.0`));
    return unseen.length ? [`The data have no ${name} called ${unseen.join(" or ")}, so that counts as a new group.`] : [];
  });
}
