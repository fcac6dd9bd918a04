// Predictions for values that the user types.

import { button, cautions, field, fill, form, grid, h, input, live, problem, select, submit } from "./dom.js";
import { traits } from "./plots.js";
import { job } from "./server.js";

const GROUPS = [["own", "Each row's own group"], ["typical", "The typical group"], ["average", "The average over groups"]];
const NEW = "a new one";

export function predictView(analysis, model, path) {
  const node = h("div", {}, h("p.hint", {}, "Reading…"));
  const draw = () => fill(node, questionForm(analysis, model, path));
  analysis.read().then(draw, draw);
  return node;
}

function kindsOf({ choices }, { times }) {
  if (times) return [["survival", "The chance of no event by given times"], ["median", "The median time"]];
  const sized = choices.family === "binomial" || choices.weights;
  return [
    ["mean", choices.family === "binomial" ? "The chance of a success" : "The mean"],
    ...(sized ? [] : [["observation", "One new observation"]]),
    ...(choices.family === "ordinal" ? [["probability", "The chance of each category"]] : []),
  ];
}

function questionForm(analysis, model, path) {
  const [has, last] = [traits(model), model.question];
  const kinds = kindsOf(model, has);
  const wanted = {
    kind: last ? (last.times.length ? "survival" : last.kind) : kinds[0][0],
    groups: { true: "own", false: "typical", average: "average" }[last?.groups ?? true],
    times: last?.times.join(", ") ?? "",
  };
  const usual = (name) => {
    const column = analysis.column(name);
    return has.ids.includes(name) ? NEW : (column?.shown?.[3] ?? (column && analysis.levels(column)?.[0]) ?? "");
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
    const levels = [...(has.ids.includes(name) ? [NEW] : []), ...(analysis.column(name)?.levels ?? [])];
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
    const question = questionOf(analysis, has, wanted, needed().map((name) => [name, rows.map((row) => row[model.inputs.indexOf(name)].trim())]));
    const { value, warnings } = await job("POST", `${path}/predict`, question);
    model.question = question;
    const what = wanted.kind === "observation" ? "for one new observation" : "for the estimate, not for single observations";
    const note = h("p.hint", {}, `conf_low and conf_high are the 95% limits ${what}.`);
    fill(result, cautions([...warnings, ...strangers(analysis, has, question)]), grid(value), note);
  };
  const add = () => {
    rows.push([...rows.at(-1)]);
    table.refresh();
  };
  const hint = has.groups && h("p.hint", {}, "Type a group that the data do not have, and the interval includes the spread between groups.");
  const actions = h(".inline", {}, submit("Predict", "primary"), model.inputs.length > 0 && button("Add a row", add));
  return [form((control) => error.watch(predict, control), controls, h(".scroll", {}, table), lists, hint, actions), error, result];
}

function questionOf(analysis, has, wanted, columns) {
  const number = (name) => (text) => {
    if (text && Number.isFinite(Number(text))) return Number(text);
    throw new Error(`${name} must be a number, such as 2.5, and not "${text}".`);
  };
  const typed = ([name, texts]) => {
    const numeric = !has.ids.includes(name) && (analysis.column(name)?.type ?? "number") === "number" && texts.every((text) => analysis.column(name) || !isNaN(text));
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

// A slip in a group's name would otherwise pass for a new group.
function strangers(analysis, { ids }, question) {
  return ids.flatMap((name) => {
    const known = analysis.column(name)?.levels;
    const unseen = [...new Set(question.new[name] ?? [])].filter((own) => known && own !== NEW && !known.includes(own));
    return unseen.length ? [`The data have no ${name} called ${unseen.join(" or ")}, so that counts as a new group.`] : [];
  });
}
